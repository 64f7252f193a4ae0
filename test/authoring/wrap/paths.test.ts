import { join } from 'node:path';

import { afterEach, describe, expect, it, vi } from 'vitest';

import { namedEndpoints } from '../../../src/authoring/wrap/endpoints.js';
import { normaliseEndpoint } from '../../../src/core/manifest/endpoint.js';
import { namedPaths, placesOf } from '../../../src/authoring/wrap/paths.js';
import type { Server } from '../../../src/authoring/wrap/server.js';
import { Home } from '../../../src/core/storage/home.js';
import { Site } from '../../support/workloads.js';

afterEach(() => vi.unstubAllEnvs());

/** Each word is an argument, or a variable if it is written NAME=VALUE in capitals. */
function serverWith(words: string[], folder = '/'): Server {
  const word = (value: string) => ({ typed: value, value });
  const isVariable = (it: string) => /^[A-Z_]+=/.test(it);
  const env = words.filter(isVariable).map((it) => it.split(/=(.*)/s));
  return {
    command: ['server', ...words.filter((it) => !isVariable(it))].map(word),
    env: new Map(env.map(([name, value]) => [name!, word(value!)])),
    ...{ folder, inherited: [], standIns: [], cwd: undefined, envFile: undefined },
  };
}

describe('the paths that an entry names', () => {
  const site = new Site({
    ...{ 'me/.ssh/id': '', 'me/.config/fx.log': '', 'me/.config/fx.db': '', 'me/todo.txt': '' },
    ...{ 'me/app/fx.log': '', 'me/app/fx.db': '', 'me/dotfiles/bashrc': '', link: '-> me' },
    ...{ 'me/keys': '-> .ssh', 'me/top': '-> /', 'me/.bashrc': '-> dotfiles/bashrc' },
  });
  const account = site.path('me');

  async function granted(line: string) {
    vi.stubEnv('HOME', account);
    const home = await Home.open(site.homeFolder);
    const server = serverWith(line.replaceAll('~', account).split(' '), join(account, 'app'));
    return [...placesOf(namedPaths(server, true, [], home), server, home).values()]
      .flat()
      .map(({ path, missing }) => [path.replace(account, '~'), missing ?? []].flat().join(' '));
  }

  it.each([
    ['BASE_PATH=/', []],
    ['~/top', []],
    ['XDG_CONFIG_HOME=~/.config', []],
    ['XDG_DATA_HOME=~/.local/share', []],
    ['XDG_CONFIG_HOME=~/app', ['~/app']],
    ['OUTPUT_PATH=/api/v1', []],
    ['~', ['~/app', '~/todo.txt']],
    ['..', ['~/app', '~/todo.txt']],
    ['~/..', ['~/app', '~/todo.txt']],
    ['--log-file ~/.config/fx.log', ['~/.config/fx.log']],
    ['~/app/fx.log', ['~/app/fx.log']],
    ['LOG_PATH=~/app/new.jsonl', ['~/app/new.jsonl file']],
    ['--db ~/.config/fx.db', ['~/.config/fx.db']],
    ['--output-dir ~/app/.shots', ['~/app/.shots folder']],
    ['--output-dir shots/new', ['~/app/shots/new folder']],
    ['--cache=~/app/cache', ['~/app/cache folder']],
    ['LOG_DIR=~/app/logs', ['~/app/logs folder']],
    ['--db ~/app/new/fx.db', ['~/app/new folder']],
    ['--db ~/app/fx.db', ['~/app']],
    ['~/app', ['~/app']],
    ['--config ~/app/.fxrc', []],
  ])('%s gives %j', async (line, expected) => {
    expect(await granted(line)).toEqual(expected);
  });

  it('knows the home by a link to it', async () => {
    const expected = ['app', 'todo.txt'].map((name) => site.path('link', name));
    expect(await granted(site.path('link'))).toEqual(expected);
  });
});

describe('the endpoints that an entry names', () => {
  it.each([
    [['URL=http://localhost:3000/api'], ['localhost:3000']],
    [['--url=http://[::1]:3000'], ['[::1]:3000']],
    [['postgresql+psycopg://me:p@ss@127.0.0.1/db'], ['127.0.0.1:5432']],
    [['BROKERS=10.0.0.1:9092,10.0.0.2:9092'], ['10.0.0.1:9092', '10.0.0.2:9092']],
    [['DB_HOST=localhost', 'DB_PORT=3307', 'WEB_PORT=80'], ['localhost:3307']],
    [['--host', '127.0.0.1', '--port', '6379'], ['127.0.0.1:6379']],
    [['DSN=host=localhost port=5433 user=me'], ['localhost:5433']],
    [['PGHOST=localhost'], ['localhost:5432']],
    [['OLLAMA_HOST=0.0.0.0:11434'], ['127.0.0.1:11434']],
    [['--port', '3000'], []],
    [['HTTPS_PROXY=http://127.0.0.1:3128', 'NO_PROXY=localhost:80'], []],
    [['--registry', 'http://localhost:4873'], []],
    [['REDIRECT_URI=http://localhost:8080/callback'], []],
    [['http://169.254.169.254/', 'http://[fe80::1]/', 'HOST=168.63.129.16', 'PORT=80'], []],
    [
      ['https://example.com/mcp', 'http://localhost.example.com'],
      ['example.com:443', 'localhost.example.com:80'],
    ],
    [
      ['DB=postgres://me:pass@db.example.com/app', 'CACHE=cache.example.com:6380'],
      ['cache.example.com:6380', 'db.example.com:5432'],
    ],
    [
      ['JIRA_HOST=acme.example.com', 'server.js', 'me@example.com', 'fx@1.2.3'],
      ['acme.example.com:443'],
    ],
    [['--arg=--proxy-server=http://proxy.example.com:3128', 'VIA=socks5://example.com:1080'], []],
    [
      [
        '--from',
        'https://example.com/fx',
        'git+https://example.com/fx',
        'https://example.com/fx.tgz',
      ],
      [],
    ],
    [['UV_INDEX_URL=https://example.com', '--blocked-origins', 'https://example.com'], []],
    [['http://localhost:99999', '1.2.3', 'DB_HOST=localhost', 'DB_PORT=x'], []],
  ])('%j are %j', (words, expected) => {
    expect(namedEndpoints(serverWith(words))).toEqual(expected);
  });

  it('are well formed, whatever the words', () => {
    const parts = ['http://', 'localhost', ':', '80', '[', '::1', ']', '@', '/', ' ', '*', '.'];
    parts.push('127.0.0.1', '8.8.8.8', 'host=', 'port=', ',', 'constructor://');
    let seed = 1;
    const next = () => parts[(seed = (seed * 48_271) % 2_147_483_647) % parts.length];
    const words = Array.from({ length: 5000 }, () => Array.from({ length: 5 }, next).join(''));
    const found = words.flatMap((word) => namedEndpoints(serverWith([word])));
    expect(found).not.toEqual([]);
    for (const it of found) expect([normaliseEndpoint(it), it.includes('*')]).toEqual([it, false]);
  });
});
