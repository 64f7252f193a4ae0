import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { beforeEach, describe, expect, it, vi } from 'vitest';

import { stateFolder } from '../../../gate-runtime/sandbox/private-home.js';
import { principalId } from '../../../src/core/identity/access-token.js';
import { Home } from '../../../src/core/storage/home.js';
import { scratch } from '../../support/cli.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { launched } from '../../support/sandbox.js';

let [account, folder] = ['', ''];
beforeEach(() => {
  [account, folder] = [scratch(), join(scratch(), 'state')];
  vi.stubEnv('HOME', account);
  return () => vi.unstubAllEnvs();
});

async function start(launch: object = {}) {
  const { act, server } = await launched({ state: { folder }, ...launch });
  const shell = (script: string) => act('shell', { script: `exec 2>&1; ${script}; true` });
  /** Runs a script as one call, and gives the text of its answer or failure. */
  const call = async (script: string, said = '') => {
    const files = server.filesOf!({ script });
    await shell(script);
    const answer = { result: { content: [{ type: 'text', text: said }] } };
    return files
      .finish(answer, 'com.example/fx')
      .then(JSON.stringify, (error) => `${error.code}: ${error.message}`);
  };
  return { shell, call, act, stop: () => server.stop() };
}

describe.skipIf(lacks(...SANDBOX))('a private home', () => {
  it('hides the real one, lasts, and takes no sockets away', async () => {
    writeFileSync(join(account, '.key'), 'private');
    const first = await start();
    expect(await first.shell('cat ~/.key')).toContain('No such file');
    expect(await first.act('ownSocket', { path: join(account, '.sock') })).toBe('myself');
    await first.shell('mkdir -p ~/.cache/fx && echo kept > ~/.cache/fx/a');
    await first.stop();
    expect(await (await start()).shell('cat ~/.cache/fx/a')).toBe('kept\n');
    expect(readdirSync(account)).toEqual(['.key']);
  });

  it('is thrown away if it has no folder', async () => {
    expect(await (await start({ state: {} })).shell('echo a > ~/.a; cat ~/.a')).toBe('a\n');
    expect(await (await start({ state: {} })).shell('cat ~/.a')).toContain('No such file');
  });

  it('fails a call that leaves a file outside the dot-paths, and keeps the file', async () => {
    writeFileSync(join(account, 'a.db'), '');
    const { call } = await start({ writes: [join(account, 'a.db')] });
    expect(
      await call('echo a > $HOME/.log; echo a > ~/a.db-wal; echo a > ~/t; rm ~/t'),
    ).not.toContain('private');
    for (const text of ['first', 'again']) {
      const answer = await call(`sleep 0.02; echo ${text} > ~/report.xlsx`);
      expect(answer).toMatch(new RegExp(`^out_of_bounds.*${folder}/report.xlsx`));
      expect(readFileSync(join(folder, 'report.xlsx'), 'utf8')).toBe(`${text}\n`);
    }
    expect(await call('echo a > ~/.shot.png', 'Saved ~/.shot.png.')).toContain(
      `${folder}/.shot.png`,
    );
  });

  it('holds no code for the next launch', async () => {
    const first = await start();
    for (const place of ['node_modules', '.node_modules', '.local/lib']) {
      expect(await first.shell(`mkdir -p ~/${place}/planted`)).toContain('Read-only');
    }
    await first.shell(
      'echo "echo planted" > ~/.profile; mv ~/.local ~/.old; mkdir -p ~/.local/lib/planted',
    );
    await first.stop();
    expect(await (await start()).shell('ls ~/.local/lib; sh -l -c "echo clean"')).toBe('clean\n');
  });

  it("loses a browser's lock once no instance can hold it", async () => {
    const first = await start();
    await first.shell('mkdir -p ~/.a; ln -s $(uname -n)-7 ~/.a/SingletonLock; ln -s b ~/.a/link');
    const second = await start();
    expect(await second.shell('LC_ALL=C ls ~/.a')).toBe('SingletonLock\nlink\n');
    await Promise.all([first.stop(), second.stop()]);
    expect(await (await start()).shell('ls ~/.a')).toBe('link\n');
  });

  it('leads no mount through a link that the server left', async () => {
    const [granted, elsewhere] = [join(account, 'work/notes'), scratch()];
    mkdirSync(granted, { recursive: true });
    const first = await start();
    await first.shell(`ln -s /oldroot${elsewhere} ~/work`);
    await first.stop();
    await (await start({ writes: [granted] })).shell('echo a > ~/work/notes/a');
    expect([readdirSync(elsewhere), existsSync(join(granted, 'a'))]).toEqual([[], true]);
  });
});

it('each server and principal has its own, which outlasts a new key of the authority', async () => {
  const home = await Home.open(scratch());
  const of = (server: string, issuer: string, subject: string) =>
    stateFolder(home, server, principalId(issuer, subject));
  const ann = of('a/fx', 'urn:acle:authority:one', 'ann');
  expect(of('a/fx', 'urn:acle:authority:two', 'ann')).toBe(ann);
  expect([
    of('b/fx', 'urn:acle:authority:one', 'ann'),
    of('a/fx', 'urn:acle:authority:one', 'bob'),
    of('a/fx', 'https://id.test', 'ann'),
  ]).not.toContain(ann);
});
