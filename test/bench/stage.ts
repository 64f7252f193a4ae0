import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { type AddressInfo, connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import { PACKAGE_ROOT } from '../../src/core/platform/package.js';

const BIN = join(PACKAGE_ROOT, 'bin', 'run.js');
const MEGABYTE = 1024 * 1024;

export type Stage = ReturnType<typeof openStage>;

/** A folder with the echo server, its signed manifest and a home, and the processes run in it. */
export function openStage(bin = BIN) {
  const cwd = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'acle-bench-')));
  // Node reads extra certificates at every start, which would flatter each ratio to it.
  const env = { ...process.env, ACLE_HOME: join(cwd, 'home'), NODE_EXTRA_CA_CERTS: undefined };
  const [script, text] = [join(cwd, 'server', 'echo.mjs'), join(cwd, 'text')];
  fs.cpSync(new URL('echo.mjs', import.meta.url), script);
  fs.writeFileSync(text, ordinaryText());
  const server = [process.execPath, script, text];

  const acle = (...args: string[]) =>
    execFileSync(process.execPath, [bin, ...args], { cwd, env, stdio: 'pipe' });
  acle('manifest', 'init', '--name', 'com.example/echo', '--read', text, '--', ...server);
  const manifest = JSON.parse(fs.readFileSync(join(cwd, 'manifest.json'), 'utf8'));
  for (const name of Object.keys(manifest.tools)) {
    manifest.tools[name].risk = name === 'large' ? 'low' : name;
  }
  fs.writeFileSync(join(cwd, 'manifest.json'), JSON.stringify(manifest));
  acle('manifest', 'sign', 'manifest.json');

  const children: ChildProcess[] = [];
  function start([command, ...args]: string[], stderr: 'inherit' | 'ignore' = 'inherit') {
    const child = spawn(command!, args, { cwd, env, stdio: ['pipe', 'pipe', stderr] });
    children.push(child);
    return child;
  }
  async function close() {
    await Promise.all(children.map(stop));
    fs.rmSync(cwd, { recursive: true, force: true, maxRetries: 3 });
  }
  const onServer = (...words: string[]) => [
    ...[process.execPath, bin, ...words, '--manifest', 'manifest.json', '--'],
    ...server,
  ];
  const [gate, help] = [onServer('gate', 'serve'), [process.execPath, bin, '--help']];
  return { home: env.ACLE_HOME, server, onServer, gate, help, start, close };
}

export async function stop(child: ChildProcess) {
  if (child.exitCode === null && child.signalCode === null && child.kill())
    await once(child, 'exit');
}

/** Starts a peer that must be told its port. */
export async function startPeer(stage: Stage, command: (port: string, url: string) => string[]) {
  const probe = createServer().listen(0, '127.0.0.1');
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  const url = `http://127.0.0.1:${port}/mcp`;
  const child = stage.start([process.execPath, ...command(String(port), url)]);
  child.stdout.resume();
  for (let tries = 0; tries < 600; tries += 1) {
    const socket = connect(port, '127.0.0.1');
    const listening = await once(socket, 'connect').then(Boolean, () => false);
    socket.destroy();
    if (listening) return { url, pid: child.pid! };
    await sleep(50);
  }
  throw new Error(`${command('PORT', url)[0]} did not start.`);
}

export async function startGate(stage: Stage) {
  const child = stage.start(stage.gate);
  const [line] = await Promise.race([once(child.stdout, 'data'), once(child, 'exit')]);
  if (!Buffer.isBuffer(line)) throw new Error('The gate did not start.');
  return { url: line.toString().trim(), pid: child.pid!, child };
}

export function residentMb(pid: number) {
  const status = fs.readFileSync(`/proc/${pid}/status`, 'utf8');
  return Number(/^VmRSS:\s+(\d+)/m.exec(status)![1]) / 1024;
}

/** A megabyte of READMEs, since a repeated letter would be no work for the scan. */
function ordinaryText() {
  const packages = join(PACKAGE_ROOT, 'node_modules');
  const readmes = fs.readdirSync(packages).map((name) => join(packages, name, 'README.md'));
  const bytes = Buffer.concat(readmes.filter(fs.existsSync).map((path) => fs.readFileSync(path)));
  return bytes.subarray(0, MEGABYTE).toString();
}
