import { mkdirSync, mkdtempSync, realpathSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';

import { execa } from 'execa';

import { installOnce, uv } from '../support/tools.js';

export interface Entry {
  command: string;
  args: string[];
  env?: Record<string, string>;
}

const npx = (...args: string[]): Entry => ({ command: 'npx', args: ['-y', ...args] });
const uvx = (...args: string[]): Entry => ({ command: 'uvx', args });

/** Ten popular servers, as their own instructions have them in a client's configuration. */
export const serversFor = (project: string): Record<string, Entry> => ({
  filesystem: npx('@modelcontextprotocol/server-filesystem@2026.8.31', project),
  memory: npx('@modelcontextprotocol/server-memory@2026.8.31'),
  thinking: npx('@modelcontextprotocol/server-sequential-thinking@2026.8.31'),
  context7: npx('@upstash/context7-mcp@4.7.1'),
  notion: { ...npx('@notionhq/notion-mcp-server@2.5.2'), env: { NOTION_TOKEN: 'none' } },
  playwright: npx('@playwright/mcp@0.0.86', '--headless'),
  time: uvx('mcp-server-time==2026.10.19'),
  git: uvx('mcp-server-git==2026.10.19', '--repository', project),
  excel: uvx('excel-mcp-server==2.2.2', 'stdio'),
  duckdb: uvx('mcp-server-motherduck==1.1.0', '--db-path', ':memory:', '--read-write'),
});

/** A call for each server that can answer one with no network, browser or further grant. */
export const callsFor = (project: string): Record<string, [string, Record<string, unknown>]> => ({
  filesystem: ['read_text_file', { path: join(project, 'README.md') }],
  thinking: [
    'sequentialthinking',
    { thought: 'x', nextThoughtNeeded: false, thoughtNumber: 1, totalThoughts: 1 },
  ],
  time: ['get_current_time', { timezone: 'Europe/Paris' }],
  git: ['git_status', { repo_path: project }],
  duckdb: ['execute_query', { sql: 'select 1' }],
});

/** Runs a command in a new network that has nothing but loopback. */
export const OFFLINE = [
  ...['unshare', '--user', '--net', '--map-current-user', '--keep-caps'],
  ...[
    'sh',
    '-c',
    'ip link set lo up && exec setpriv --inh-caps=-all --ambient-caps=-all "$@"',
    '-',
  ],
];

/** Fills npm's and uv's caches once, and gives the variables that make both use nothing else. */
export async function cachedServers(): Promise<Record<string, string>> {
  const folders = [(await uv()).bin, dirname(process.execPath), '/usr/bin', process.env.PATH];
  const PATH = [...folders, '/usr/sbin', '/sbin'].join(delimiter);
  const settings = (cache: string) => ({
    ...Object.fromEntries(Object.entries(process.env).filter(([name]) => name.startsWith('UV_'))),
    PATH,
    npm_config_cache: join(cache, 'npm'),
    UV_CACHE_DIR: join(cache, 'uv'),
  });
  // These install what the entries would, and run none of it.
  const fetches = Object.values(serversFor('')).map(({ command, args }) =>
    command === 'npx'
      ? ['npx', '-y', '--ignore-scripts', '--no-audit', '--package', args[1], '--call', 'true']
      : ['uvx', '--from', args[0], 'python', '--version'],
  );
  // npm chooses dependencies that this Node can run.
  const cache = await installOnce(
    'desktop',
    [process.version, ...fetches.map(String)],
    async (folder) => {
      for (const [program, ...args] of fetches) {
        await execa(program, args, { cwd: tmpdir(), env: settings(folder) });
      }
    },
  );
  return {
    ...settings(cache),
    // npm's cache is keyed by the registry's address.
    npm_config_registry: (await execa('npm', ['config', 'get', 'registry'])).stdout,
    npm_config_offline: 'true',
    npm_config_update_notifier: 'false',
    UV_OFFLINE: '1',
  };
}

/** A user's home folder, with a git repository in `project`. */
export async function newUser() {
  const home = realpathSync(mkdtempSync(join(tmpdir(), 'acle-bench-')));
  const project = join(home, 'project');
  mkdirSync(project);
  writeFileSync(join(project, 'README.md'), '# A project\n');
  await execa('git', ['init', '-q'], { cwd: project });
  return { home, project };
}
