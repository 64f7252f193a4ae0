import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';

import { mintToken } from '../../src/core/identity/authority.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { PACKAGE_ROOT } from '../../src/core/platform/package.js';
import { Home } from '../../src/core/storage/home.js';
import { stop } from './stage.js';

const BIN = join(PACKAGE_ROOT, 'bin', 'run.js');
const GREEDY = fileURLToPath(new URL('greedy.mjs', import.meta.url));

export type Bulk = ReturnType<typeof openBulk>;
export type BulkGate = Awaited<ReturnType<Bulk['serve']>>;

/** A folder and a home in which gates serve the bulk server. */
function openBulk() {
  const cwd = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'acle-bench-')));
  const env = { ...process.env, ACLE_HOME: join(cwd, 'home') };
  fs.cpSync(
    new URL('../support/servers/bulk.mjs', import.meta.url),
    join(cwd, 'server', 'bulk.mjs'),
  );
  const children: ChildProcess[] = [];
  const acle = (...args: string[]) =>
    execFileSync(process.execPath, [BIN, ...args], {
      cwd,
      env,
      stdio: 'pipe',
      maxBuffer: 2 ** 30,
    }).toString();
  const write = (name: string, content: object) => {
    fs.writeFileSync(join(cwd, name), JSON.stringify({ format: 1, ...content }));
    return name;
  };
  const start = (...args: string[]) => {
    const child = spawn(process.execPath, args, { cwd, env, stdio: ['ignore', 'pipe', 'pipe'] });
    children.push(child);
    return child;
  };

  /** What `acle.yaml` says of a server with so many more tools. */
  function server(tools = 0) {
    const [manifest, command] = [`${tools}.json`, ['node', 'server/bulk.mjs', String(tools)]];
    if (!fs.existsSync(join(cwd, manifest))) {
      acle(
        'manifest',
        'init',
        '--name',
        `com.example/bulk${tools}`,
        '--out',
        manifest,
        '--',
        ...command,
      );
      acle('manifest', 'sign', manifest);
    }
    return { manifest, command };
  }

  async function serve(settings: object) {
    const child = start(BIN, 'gate', 'serve', '--config', write('acle.yaml', settings));
    const log = createInterface(child.stderr);
    const said: string[] = [];
    log.on('line', (line) => said.push(line) > 20 && said.shift());
    const [line] = await Promise.race([once(child.stdout, 'data'), once(child, 'close')]);
    if (!Buffer.isBuffer(line)) throw new Error(`The gate did not start: ${said.join('\n')}`);
    const url = `${line}`.trim().split('\n').at(-1)!;
    const key = await homeKey(await Home.open(env.ACLE_HOME), 'authority');
    const token = (subject: string) =>
      mintToken({ audience: url, subject, lifetimeSeconds: 86_400 }, key, Date.now());

    /** Starts a greedy caller. `answers` counts how its messages ended. */
    async function greedy(kinds: string, pauseMs = 0, subject = 'greedy') {
      const sender = start(GREEDY, url, token(subject), kinds, String(pauseMs));
      const [lines, answers] = [createInterface(sender.stdout), new Array<string>()];
      await once(lines, 'line');
      lines.on('line', (answer) => answers.push(answer));
      return { answers, stop: () => stop(sender) };
    }
    const reload = () =>
      new Promise<void>((resolve, reject) => {
        const hear = (text: string) => {
          if (!/Reloaded|reload failed/.test(text)) return;
          log.off('line', hear);
          if (text.includes('Reloaded')) resolve();
          else reject(new Error(said.join('\n')));
        };
        log.on('line', hear);
        child.kill('SIGHUP');
      });
    return { url, pid: child.pid!, token, greedy, reload, stop: () => stop(child) };
  }

  async function close() {
    await Promise.all(children.map(stop));
    execFileSync('chmod', ['-R', 'u+w', cwd]);
    fs.rmSync(cwd, { recursive: true, force: true, maxRetries: 3 });
  }
  return { home: env.ACLE_HOME, acle, write, server, serve, close };
}

export const withBulk = (bench: (bulk: Bulk) => Promise<string>) => () => {
  const bulk = openBulk();
  return bench(bulk).finally(bulk.close);
};
