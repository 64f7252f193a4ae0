import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { beforeAll, describe, expect, it } from 'vitest';

import { scratch } from '../support/cli.js';
import { EditorUser } from '../support/editor.js';
import { loopback } from '../support/loopback.js';
import { Operator } from '../support/operator.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { pythonEnv } from '../support/tools.js';

const PAGE = '<html><body><h1>News</h1><p>All is well.</p></body></html>';
const RESOLVE = ['--resolve=docs.test=127.0.0.1', '--resolve=other.test=127.0.0.1'];

const website = () =>
  loopback(({ url }) =>
    url.pathname === '/robots.txt' ? [404] : [200, PAGE, { 'content-type': 'text/html' }],
  );

async function repository() {
  const path = scratch();
  const git = async (...args: string[]) => (await execa('git', args, { cwd: path })).stdout;
  writeFileSync(join(path, 'a.txt'), 'first\n');
  await git('init', '-q');
  await git('add', '.');
  await git('-c', 'user.name=Test', '-c', 'user.email=test@example.com', 'commit', '-qm', 'first');
  return { path, git, edit: () => appendFileSync(join(path, 'a.txt'), 'more\n') };
}

describe.skipIf(lacks(...SANDBOX, 'strace', 'python3', 'git'))('servers from PyPI', () => {
  // One home, so that the servers' environment is copied once.
  const author = new Operator();
  author.env.HOME = scratch();
  let bin: string;
  beforeAll(async () => {
    ({ bin } = await pythonEnv('mcp-server-git', 'mcp-server-time', 'mcp-server-fetch'));
  }, 900_000);

  async function learn(calls: object[], flags: string[]) {
    writeFileSync(author.path('calls.json'), JSON.stringify(calls));
    const outcome = await author.on('manifest', 'learn', 'm.json', '--calls=calls.json', ...flags);
    expect(outcome).toMatchObject({ exitCode: 0, saved: true });
    await author.sign();
  }

  it('learn holds mcp-server-fetch to the host that it was shown', async () => {
    const web = await website();
    const endpoint = (name: string) => `${name}.test:${new URL(web.url).port}`;
    const page = (name: string) => ({ url: `http://${endpoint(name)}/page` });
    const flags = [...RESOLVE, '--env=PATH=/nonexistent'];
    await author.draft([join(bin, 'mcp-server-fetch')]);
    const calls = [{ name: 'fetch', arguments: page('docs') }];
    await learn(calls, [...flags, '--allow', endpoint('docs')]);
    const learnt = { endpoints: [endpoint('docs')], reads: [], writes: [] };
    expect(author.manifest.tools.fetch).toMatchObject(learnt);

    const gate = await author.serve(...flags);
    expect((await gate.call('fetch', page('docs'))).text).toContain('All is well.');
    expect((await gate.call('fetch', page('other'))).code).toBe('egress_undeclared');
    expect(web.requests.filter(({ headers }) => headers.host !== endpoint('docs'))).toEqual([]);
    await gate.stop();
  });

  it('learn holds mcp-server-git to the repository that it was shown', async () => {
    const [shown, other] = [await repository(), await repository()];
    const callsOn = (path: string) =>
      Object.entries({
        git_status: {},
        git_add: { files: ['a.txt'] },
        git_commit: { message: 'next' },
      }).map(([name, given]) => ({ name, arguments: { repo_path: path, ...given } }));
    const commits = (it: typeof shown) => it.git('rev-list', '--count', 'HEAD');
    await author.draft([join(bin, 'mcp-server-git')], 'com.example/git');
    shown.edit();
    await learn(callsOn(shown.path), ['--allow', shown.path, '--paths-per-tool']);
    expect(author.manifest.tools).toMatchObject({
      git_status: { reads: [shown.path], writes: [] },
      git_commit: { writes: [join(shown.path, '.git')] },
      git_checkout: { reads: [], writes: [] },
    });

    const [gate, before] = [await author.serve(), Number(await commits(shown))];
    const texts = [];
    for (const it of [shown, other]) {
      it.edit();
      for (const call of callsOn(it.path))
        texts.push((await gate.call(call.name, call.arguments)).text);
    }
    expect([texts[0], texts[3]].map((text) => text?.includes('modified:'))).toEqual([true, false]);
    expect([await commits(shown), await commits(other)]).toEqual([`${before + 1}`, '1']);
    expect(await shown.git('status', '--short')).toBe('');
    await gate.stop();
  });

  it('wrap leaves mcp-server-fetch reading HTML', async () => {
    const [user, web] = [new EditorUser(), await website()];
    user.env.ACLE_HOME = author.home;
    // The page is on loopback, which this server fetches only when told to.
    const fetch = { command: join(bin, 'mcp-server-fetch'), args: ['--allow-private-ips'] };
    const path = user.saveServers({ fetch });
    await user.must(['wrap', '--server', 'fetch', '--endpoint', new URL(web.url).host]);
    const client = await user.start(path, 'fetch');
    expect(await client.call('fetch', { url: `${web.url}/page` })).toContain('All is well.');
  });
});
