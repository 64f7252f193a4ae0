import { once } from 'node:events';
import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

import { execa } from 'execa';

import { auditFolder } from '../../gate-runtime/audit/files.js';
import { type Filter, history } from '../../gate-runtime/audit/history.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { silentLog } from '../../src/core/errors/log.js';
import { openHost } from '../../src/core/host/open.js';
import { homeKey, ROLES } from '../../src/core/identity/keys.js';
import type { JsonObject } from '../../src/core/json/json.js';
import type { Lease } from '../../src/core/lease/lease.js';
import { ownRequest } from '../../src/core/mcp/acle-meta.js';
import { Exchange } from '../../src/core/mcp/conversation.js';
import { defaultProfile, paramsFor } from '../../src/core/mcp/revision.js';
import { Home } from '../../src/core/storage/home.js';

/* Gates as an operator runs them: the built CLI in front of the jobs server. Benchmarks use it too. */
import { runResident } from './resident.js';

export const BIN = fileURLToPath(new URL('../../bin/run.js', import.meta.url));
const JOBS = fileURLToPath(new URL('servers/jobs.mjs', import.meta.url));
const RISKS = { run: 'high', deploy: 'high', note: 'medium', peek: 'low', ask: 'low' };

/** Waits for something that another process does. The limit only catches a hang. */
export async function until<T>(found: () => T | Promise<T>, what = String(found)) {
  for (const end = Date.now() + 60_000; Date.now() < end; await sleep(25)) {
    const value = await found();
    if (value) return value;
  }
  throw new Error(`Never happened: ${what}`);
}

export function policy(version: number, rest: object = {}) {
  return { format: 1, id: 'jobs', version, ...rest };
}

export type GateProcess = Awaited<ReturnType<Deployment['serve']>>;
export type Client = Awaited<ReturnType<Deployment['client']>>;

export class Deployment {
  readonly folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'acle-test-')));
  readonly home = this.path('homes', 'first');
  /** What `acle.yaml` says of the jobs server. */
  readonly server = {
    manifest: 'jobs.json',
    command: ['node', 'server/jobs.mjs'],
    env: { JOBS: this.path('jobs') },
  };
  readonly #closers: (() => unknown)[] = [];
  #files = 0;

  /** Drafts and signs `jobs.json`. `download` may reach `endpoints`. */
  static async open(endpoints: string[] = []) {
    const made = new Deployment();
    for (const name of ['jobs', 'server']) fs.mkdirSync(made.path(name));
    fs.writeFileSync(made.path('jobs', 'ran'), '');
    fs.copyFileSync(JOBS, made.path('server', 'jobs.mjs'));
    const home = await Home.open(made.home);
    for (const role of ROLES) await homeKey(home, role);
    const grants = ['--write', made.path('jobs'), '--env', `JOBS=${made.path('jobs')}`];
    const naming = ['--name', 'com.example/jobs', '--out', 'jobs.json'];
    await made.must(['manifest', 'init', ...naming, ...grants, '--', ...made.server.command]);
    await made.sign((manifest) => {
      for (const [tool, risk] of Object.entries(RISKS)) manifest.tools[tool].risk = risk;
      for (const tool of ['peek', 'ask']) manifest.tools[tool].operation = 'read';
      manifest.tools.download.endpoints = endpoints;
    });
    return made;
  }

  path(...segments: string[]) {
    return join(this.folder, ...segments);
  }

  /** JSON is YAML too. */
  write(name: string, content: object | string) {
    const text = typeof content === 'string' ? content : JSON.stringify(content, null, 2);
    fs.writeFileSync(this.path(name), text);
    return name;
  }

  async sign(change: (manifest: ReturnType<typeof JSON.parse>) => void) {
    const manifest = JSON.parse(fs.readFileSync(this.path('jobs.json'), 'utf8'));
    change(manifest);
    await this.must(['manifest', 'sign', this.write('jobs.json', manifest)]);
  }

  /** Another replica's home: the same keys, and nothing else. */
  newHome() {
    const home = this.path('homes', String((this.#files += 1)));
    fs.mkdirSync(home, { mode: 0o700 });
    fs.cpSync(join(this.home, 'keys'), join(home, 'keys'), { recursive: true });
    fs.chmodSync(join(home, 'keys'), 0o700);
    return home;
  }

  /** `wrapper` is a command line that runs acle's. */
  run(args: string[], home = this.home, wrapper: string[] = []) {
    const [program = '', ...words] = [...wrapper, process.execPath, BIN, ...args];
    const child = execa(program, words, {
      cwd: this.folder,
      env: { ACLE_HOME: home },
      reject: false,
    });
    this.#closers.push(() => child.kill('SIGKILL') && child);
    return child;
  }

  async must(args: string[], home = this.home) {
    const at = args.includes('--') ? args.indexOf('--') : args.length;
    const words = args.toSpliced(at, 0, '--json');
    const shared = runResident(words, this.folder, { ACLE_HOME: home });
    const { stdout, stderr, exitCode } = await (shared ?? this.run(words, home));
    if (exitCode !== 0) throw new Error(`acle ${args.join(' ')}: ${stdout}${stderr}`);
    return JSON.parse(stdout);
  }

  /** Starts `acle gate serve` on these settings of `acle.yaml`, by default for the jobs server. */
  async serve(
    settings: object = {},
    home = this.home,
    wrapper: string[] = [],
    flags: string[] = [],
  ) {
    const config = `acle-${(this.#files += 1)}.yaml`;
    const configure = (given: object) =>
      this.write(config, { format: 1, ...('servers' in given ? {} : this.server), ...given });
    const child = this.run(
      ['gate', 'serve', '--json', '--config', configure(settings), ...flags],
      home,
      wrapper,
    );
    let log = '';
    child.stderr.on('data', (chunk) => (log += chunk));
    const [line] = await once(child.stdout, 'data');
    const ready: { url: string; urls: string[]; admin: string; metrics: string } = JSON.parse(line);
    if (ready.url === undefined) throw new Error(`${line}${log}`);
    return {
      ...ready,
      home,
      config,
      process: { pid: child.pid, ended: child.then(({ exitCode }) => exitCode) },
      log: () => log,
      signal: (name: NodeJS.Signals) => process.kill(child.pid!, name),
      /** Sends SIGHUP, and gives what the gate then logs. */
      async reload(changed?: object) {
        if (changed) configure({ ...settings, ...changed });
        const from = log.length;
        process.kill(child.pid!, 'SIGHUP');
        await until(() => /Reloaded|reload failed/.test(log.slice(from)));
        return log.slice(from);
      },
      async stop(signal: NodeJS.Signals = 'SIGTERM') {
        if (child.exitCode === null && child.signalCode === null) process.kill(child.pid!, signal);
        return (await child).exitCode;
      },
    };
  }

  /** A Host in this process. `via` is the replica that a load balancer would choose each time. */
  async client(url: string, subject = 'ana', revision?: string, via?: string) {
    const home = await Home.open(this.home);
    const host = await openHost({ url: new URL(url), home, log: silentLog, identity: { subject } });
    this.#closers.push(() => host.close());
    const profile = defaultProfile(revision ? [revision] : []);
    const link = host.link(profile.revision);
    if (via !== undefined) {
      const http = link['client']['http'];
      const send = http.send.bind(http);
      http.send = ({ headers, ...request }) =>
        send({ ...request, url: new URL(via), headers: { ...headers, host: request.url.host } });
    }
    const caller = () => ({ link, exchange: new Exchange(() => undefined) });
    const paramsOf = (name: string, args: JsonObject) =>
      paramsFor(profile, { name, arguments: args });
    return {
      link,
      lease: (tool: string, args: JsonObject) => host.lease(paramsOf(tool, args), caller()),
      /** A denial comes back as `{ code, ran, message }`. */
      async call(tool: string, args: JsonObject = {}, lease?: Lease, more: JsonObject = {}) {
        const request = ownRequest('tools/call', { ...paramsOf(tool, args), ...more });
        try {
          const sending = lease
            ? host.callUnder(lease, request, caller())
            : host.call(request, caller());
          const { answer, receipt } = await sending;
          const result: ReturnType<typeof JSON.parse> = answer.result;
          const code = answer.error ? 'tool_error' : 'ok';
          return {
            code,
            ran: true,
            result,
            text: result?.content?.[0].text,
            receipt,
          };
        } catch (error) {
          if (!(error instanceof AcleError)) throw error;
          return { code: error.code, ran: error.details['ran'], message: error.message };
        }
      },
    };
  }

  /** The jobs that the server began, in order. */
  ran() {
    return fs.readFileSync(this.path('jobs', 'ran'), 'utf8').split('\n').slice(0, -1);
  }

  /** Lets the jobs that wait `until` this name go on. */
  release(name: string) {
    fs.writeFileSync(this.path('jobs', name), '');
  }

  async audit(filter: Filter = {}, home = this.home) {
    const rows = [];
    for await (const row of history(auditFolder(await Home.open(home)), filter)) rows.push(row);
    return rows;
  }

  async close() {
    for (const close of this.#closers.splice(0).reverse()) await close();
    await execa('chmod', ['-R', 'u+w', this.folder], { reject: false });
    fs.rmSync(this.folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
