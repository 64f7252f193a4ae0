import { writeFileSync } from 'node:fs';

import { expect, test } from 'vitest';

import { User } from '../support/cli.js';
import { copyNotes, NOTES } from '../support/notes.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { SHORT_COMMANDS } from '../support/resident.js';

test.skipIf(lacks(...SANDBOX))('each short command works as a process, and ends', async () => {
  const user = new User();
  const ran: string[] = [];
  async function run(command: string, ...args: string[]) {
    const { stdout, stderr, exitCode } = await user.run([...command.split(' '), '--json', ...args]);
    expect(JSON.parse(stdout), stderr).toMatchObject({ ok: true });
    expect(exitCode).toBe(0);
    ran.push(command);
  }

  copyNotes(user);
  await run('manifest init', '--name', 'com.example/notes', ...NOTES);
  await run('manifest sign', 'manifest.json');
  writeFileSync(user.path('key.pem'), (await user.run(['key', 'show'])).stdout);
  await run('trust add', 'com.example/*', '--key', 'key.pem');
  await run('trust list');
  await run('manifest verify', 'manifest.json');
  await run('manifest accept', 'manifest.json');
  await run('trust remove', 'com.example/*');
  expect(ran.toSorted()).toEqual(SHORT_COMMANDS.toSorted());
});
