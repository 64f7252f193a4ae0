import { mkdirSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';

import { execa } from 'execa';
import { describe, expect, it } from 'vitest';

import { User } from '../support/cli.js';
import { loopback } from '../support/loopback.js';
import { type Calls, gated, LAUNCHES, sdkClient, survey } from '../support/peers.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { npmPackages, pythonEnv, uv } from '../support/tools.js';

const fromPyPI = () => pythonEnv('mcp-server-git', 'mcp-server-time', 'mcp-server-fetch');
const fromNpm = () => npmPackages('@playwright/mcp', '@notionhq/notion-mcp-server');
const CONVERT: Calls = [
  ['convert_time', { source_timezone: 'UTC', time: '12:00', target_timezone: 'Asia/Tokyo' }],
];

async function expectSame(user: User, command: string[], calls: Calls, declared?: string[]) {
  const see = async (argv: string[]) => {
    const client = await sdkClient('1', user, argv);
    return survey(client, calls).finally(() => client.close());
  };
  const direct = await see(command);
  expect(direct.tools.length).toBeGreaterThan(1);
  expect(direct.results.filter(({ isError }) => isError)).toEqual([]);
  const connect = await gated(user, ['--', ...command], declared);
  for (let launch = 0; launch < LAUNCHES; launch += 1) expect(await see(connect)).toEqual(direct);
}

describe.skipIf(lacks('python3', 'git', ...SANDBOX))('through acle', { timeout: 900_000 }, () => {
  it('mcp-server-git is the same', async () => {
    const user = new User();
    const repo_path = user.path('repo');
    const git = execa({ cwd: repo_path });
    mkdirSync(repo_path);
    writeFileSync(join(repo_path, 'a.txt'), 'one\n');
    await git`git init -q`;
    await git`git add a.txt`;
    await git`git -c user.name=test -c user.email=test@acle.test commit -qm one --no-gpg-sign`;
    writeFileSync(join(repo_path, 'a.txt'), 'two\n');
    const calls: Calls = [
      ['git_add', { repo_path, files: ['a.txt'] }],
      ['git_diff_staged', { repo_path }],
      ['git_reset', { repo_path }],
      ['git_status', { repo_path }],
      ['git_log', { repo_path, start_timestamp: null }],
    ];
    const command = [join((await fromPyPI()).bin, 'mcp-server-git'), '--repository', repo_path];
    await expectSame(user, command, calls, ['--write', repo_path]);
  });

  it('mcp-server-time is the same', async () => {
    await expectSame(new User(), [join((await fromPyPI()).bin, 'mcp-server-time')], CONVERT);
  });

  it.each(['playwright-mcp', 'notion-mcp-server'])('%s lists the same', async (name) => {
    await expectSame(new User(), [join((await fromNpm()).bin, name)], []);
  });

  it.each<[string, Calls]>([
    ['npx -y @modelcontextprotocol/server-memory', [['read_graph', {}]]],
    ['uvx mcp-server-time', CONVERT],
  ])('%s works from a cold cache, and again with no network', async (line, calls) => {
    const user = new User();
    const coldCaches = (at: string) => ({ npm_config_cache: at, UV_CACHE_DIR: at });
    user.env.PATH = (await uv()).bin + delimiter + process.env.PATH;
    Object.assign(user.env, coldCaches(user.path('first')));
    const connect = await gated(user, ['--', ...line.split(' ')]);

    const { url, requests } = await loopback(() => [404]);
    const nowhere = { npm_config_registry: url, UV_INDEX_URL: url, PIP_INDEX_URL: url };
    Object.assign(user.env, nowhere, coldCaches(user.path('second')));
    const onlyLoopback = ['unshare', '-Urn', 'sh', '-c', 'ip link set lo up && exec "$@"', '-'];
    for (const argv of [connect, [...onlyLoopback, ...connect]]) {
      const { results } = await survey(await sdkClient('1', user, argv), calls);
      expect(JSON.stringify(results)).toMatch(/"entities":\[\]|T21:00:00\+09:00/);
    }
    expect(requests).toEqual([]);
  });
});
