import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';

import { execa } from 'execa';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';

import { ROOT, User } from '../support/cli.js';
import { copyNotes } from '../support/notes.js';
import { lacks } from '../support/programs.js';

describe('acle init', () => {
  it('writes an acle.yaml, and never over one', async () => {
    const user = new User();
    await user.must(['init', '--manifest', 'a b.json', '--', 'server', '8080', 'x: y']);
    const text = readFileSync(user.path('acle.yaml'), 'utf8');
    const command = ['server', '8080', 'x: y'];
    expect(parse(text)).toMatchObject({ format: 1, manifest: 'a b.json', command });
    expect(await user.json(['init'])).toMatchObject({ exitCode: 2, code: 'usage' });
    expect(readFileSync(user.path('acle.yaml'), 'utf8')).toBe(text);
  });

  it('makes no server in a folder that is in use', async () => {
    const user = new User();
    writeFileSync(user.path('index.js'), 'mine');
    expect((await user.json(['init', '--server', '.'])).message).toMatch(/not empty/);
    expect(readFileSync(user.path('index.js'), 'utf8')).toBe('mine');
  });
});

describe('acle manifest init --config', () => {
  it("updates the chosen server's manifest, from another folder", async () => {
    const user = new User();
    copyNotes(user);
    mkdirSync(user.path('etc'));
    const notes = { manifest: 'notes.json', cwd: '..', command: ['node', 'notes.mjs'] };
    const servers = { notes, pulled: { ...notes, manifest: 'com.example/notes@1.0.0' } };
    const config = { format: 1, unconfined: true, env: { NOTES_BANNER: 'New.' }, servers };
    writeFileSync(user.path('etc/acle.yaml'), JSON.stringify(config));
    const list = { definition: { name: 'list', inputSchema: { type: 'object' } }, risk: 'medium' };
    const old = { format: 1, name: 'com.example/notes', version: '3.0.0', tools: { list } };
    writeFileSync(user.path('etc/notes.json'), JSON.stringify(old));

    const update = ['manifest', 'init', '--update', '--config', 'etc/acle.yaml', '--server'];
    const { caveats } = await user.must([...update, 'notes']);
    expect(caveats).toEqual([expect.stringContaining('unconfined')]);
    expect(JSON.parse(readFileSync(user.path('etc/notes.json'), 'utf8'))).toMatchObject({
      version: '3.0.0',
      server: { env: ['NOTES_BANNER'] },
      tools: {
        list: { risk: 'medium', definition: { description: expect.stringMatching(/New/) } },
      },
    });
    expect((await user.json([...update, 'pulled'])).message).toMatch(/release.*--out/);
  });
});

describe('every command', () => {
  it('is on the first page of help', async () => {
    const { stdout } = await new User().run(['--help']);
    expect(stdout).toMatch(/USAGE.*TOPICS.*gate.*COMMANDS.*invoke/s);
    expect(stdout).not.toContain(process.platform);
  });

  it('has examples and --json', () => {
    const { commands } = JSON.parse(readFileSync(`${ROOT}/oclif.manifest.json`, 'utf8'));
    const lacking = Object.values(commands).filter((it) => !it.examples?.length || !it.flags.json);
    expect(Object.keys(commands)).toContain('gate:serve');
    expect(lacking.map(({ id }) => id)).toEqual([]);
  });
});

describe.skipIf(lacks('bash', 'zsh', 'fish'))('acle completion', () => {
  const user = new User();
  const script = async (shell: string) => (await user.run(['completion', shell])).stdout;

  it('completes commands and flags in bash', async () => {
    const asking = (...words: string[]) =>
      `COMP_WORDS=(acle ${words.join(' ')}); COMP_CWORD=${words.length}; _acle; echo "\${COMPREPLY[*]}"`;
    const lines = [asking('mani'), asking('lease', 'is'), asking('invoke', 'x', '--host-p')];
    const input = [await script('bash'), ...lines, asking('invoke', '--', '--ho')].join('\n');
    expect((await execa('bash', { input })).stdout).toBe('manifest\nissue\n--host-policy\n');
  });

  it('completes them in fish, and loads in zsh', async () => {
    const fish = `${await script('fish')}\ncomplete -C 'acle lease is'; complete -C 'acle invoke --host-p'`;
    const env = { HOME: user.cwd };
    expect((await execa('fish', ['-c', fish], { env })).stdout).toBe('issue\n--host-policy');
    const zsh = `${await script('zsh')}\nprint $_comps[acle]`;
    expect((await execa('zsh', ['-f'], { input: zsh, env })).stdout).toContain('_acle');
  });
});
