import { readdirSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';

import { describe, expect, it } from 'vitest';

import type { CallFiles } from '../../../gate-runtime/sandbox/call-files.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import { Home } from '../../../src/core/storage/home.js';
import { scratch } from '../../support/cli.js';
import { EditorUser } from '../../support/editor.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { launched } from '../../support/sandbox.js';
import { Site } from '../../support/workloads.js';

const finished = async (files: CallFiles, result: JsonObject) =>
  (await files.finish({ result }, 'a.b/c')).result!;

/** Runs a script as one call, and gives the texts of the copies that its result then names. */
async function copiesAfter(script: string, args: JsonObject, said = 'Done.') {
  const home = await Home.open(scratch());
  const { server, act } = await launched({ home });
  const files = server.filesOf!(args);
  await act('shell', { script });
  const result = await finished(files, { content: [{ type: 'text', text: said }] });
  await server.stop();
  const note = (result['content'] as { text: string }[])[1]?.text ?? '';
  expect(readdirSync(home.root).includes('saved')).toBe(note !== '');
  return [...note.matchAll(/kept at "(.+?)"/g)].map(([, path]) => readFileSync(path!, 'utf8'));
}

describe.skipIf(lacks(...SANDBOX))("a file in the sandbox's private folders", () => {
  it.each([
    ['an argument', '/tmp/a b.txt', { file: '/tmp/a b.txt' }, undefined],
    ['an argument, as a folder', '/tmp/out/1/a.txt', { to: { folder: '/tmp/out/' } }, undefined],
    ['an argument, without its folder or type', '/tmp/x/shot.png', { name: 'shot' }, undefined],
    ['an argument, from ~', `${homedir()}/.cache/a`, { file: '~/.cache/a' }, undefined],
    ['the result', '/dev/shm/a.txt', {}, 'Saved to /dev/shm/a.txt.'],
    ['the result, by its name alone', '/tmp/x/r-1.csv', {}, 'Exported r-1.csv.'],
    ['the result, by a name with a space', '/tmp/r 1.csv', {}, 'Exported r 1.csv'],
    ['the result, as a URL', '/tmp/a b', {}, 'See file:///tmp/a%20b'],
  ])('outlives the server if it is named by %s', async (_, path, args, said) => {
    const script = `mkdir -p "$(dirname '${path}')"; printf report > '${path}'; echo > /tmp/work`;
    expect(await copiesAfter(script, args, said)).toEqual(['report']);
  });

  it('is found among any number of scratch files', async () => {
    const script = 'cd /tmp; seq 5000 | xargs touch; mkdir z; printf report > z/a';
    expect(await copiesAfter(script, {}, 'Saved to /tmp/z/a')).toEqual(['report']);
  });

  it('is kept when a later call names it, and again when a later call changes it', async () => {
    const { server, act } = await launched();
    await act('shell', { script: 'printf one > /tmp/job; sleep 0.05' });
    const named = await finished(server.filesOf!({}), { structuredContent: { at: '/tmp/job' } });
    const copy = /kept at \\"(.+?)\\"/.exec(JSON.stringify(named))![1]!;
    expect(readFileSync(copy, 'utf8')).toBe('one');
    const files = server.filesOf!({});
    await act('shell', { script: 'printf two > /tmp/job' });
    await server.stop();
    await finished(files, {});
    expect(readFileSync(copy, 'utf8')).toBe('two');
  });

  it.each(['Writing /tmp/late.csv', 'Writing late.csv'])(
    'is kept if it is written after the answer: %s',
    async (text) => {
      const { server, act, warnings } = await launched();
      await finished(server.filesOf!({}), { content: [{ type: 'text', text }] });
      await act('shell', { script: 'printf late > /tmp/late.csv; echo > /tmp/other.csv' });
      await server.stop();
      const copies = [...warnings.join().matchAll(/kept at "(.+?)"/g)];
      expect(copies.map(([, path]) => readFileSync(path!, 'utf8'))).toEqual(['late']);
      expect(JSON.stringify(await finished(server.filesOf!({}), {}))).toContain(copies[0]![1]);
    },
  );

  it('is named by invoke on stderr, apart from the output of the tool', async () => {
    const user = new EditorUser();
    const command = ['--', 'node', user.server];
    await user.must(['manifest', 'init', '--name', 'a.b/c', '--out', 'm.json', ...command]);
    await user.must(['manifest', 'sign', 'm.json']);
    const args = JSON.stringify({ path: '/tmp/a.txt', text: 'a' });
    const { stdout, stderr } = await user.run([
      'invoke',
      'write',
      '--args',
      args,
      '--manifest',
      'm.json',
      ...command,
    ]);
    expect(stdout.trim()).toBe('written');
    expect(stderr).toMatch(/a\.txt" is kept at/);
  });

  it('is left alone if the call does not name it', async () => {
    const script = 'echo > /tmp/work; echo > ~/.cache/index';
    expect(await copiesAfter(script, { text: 'hi' }, 'See /tmp, or /tmp/work.txt')).toEqual([]);
  });

  it("is not copied if it is a link to one of the host's", async () => {
    const site = new Site({ secret: 'secret' });
    const script = `ln -s ${site.path('secret')} /tmp/a; ln -s ${site.cwd} /tmp/b`;
    expect(
      await copiesAfter(`${script}; sleep 0.1`, { files: ['/tmp/a', '/tmp/b/secret'] }),
    ).toEqual([]);
  });

  it('fails the call if there is no room for a copy', async () => {
    const saving = copiesAfter('truncate -s 2G /tmp/big', { file: '/tmp/big' });
    await expect(saving).rejects.toMatchObject({ code: 'limit_exceeded' });
  });
});
