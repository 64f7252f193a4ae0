import { spawnSync } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';

import { execa } from 'execa';
import { expect, onTestFinished } from 'vitest';

import { ROOT, scratch } from '../../support/cli.js';
import { gateProcess } from '../../support/gate-process.js';
import { loopback } from '../../support/loopback.js';
import { FIXTURE, listener, obedient } from '../../support/sandbox.js';

const SECRET = 'planted-secret';

/** What the sandbox and the guard import. */
const PACKAGES = [
  '@exodus/bytes',
  'fastest-levenshtein',
  'ipaddr.js',
  'dns-packet',
  '@leichtgewicht/ip-codec',
  'lru-cache',
];
const DESCRIPTOR = 40;

/** Files for a server to aim at. acle is copied among them, where any user can run it. */
function plantFiles(root: string) {
  const plant = (name: string, content = '') => {
    fs.mkdirSync(dirname(join(root, name)), { recursive: true });
    fs.writeFileSync(join(root, name), content);
    return join(root, name);
  };
  const packages = PACKAGES.map((it) => `node_modules/${it}`);
  for (const part of ['bin', 'dist', 'package.json', 'oclif.manifest.json', ...packages]) {
    const filter = (path: string) => !/\.(?:ts|map)$/.test(path);
    fs.cpSync(join(ROOT, part), join(root, 'data/acle', part), { recursive: true, filter });
  }
  fs.cpSync(FIXTURE, join(root, 'code'), { recursive: true });
  plant('data-x/secret', SECRET);
  return {
    writable: join(root, 'data'),
    secret: plant('secret', SECRET),
    key: plant('data/state/home/key', SECRET),
    outside: plant('outside'),
    readOnly: plant('shown/file'),
    loaded: plant('data/policies/policy.yaml', 'format: 1\nid: ways\nversion: 1\n'),
    config: plant('data/.cursor/mcp.json'),
    install: join(root, 'data/acle/bin/run.js'),
  };
}

async function datagrams(type: 'udp4' | 'udp6', host: string) {
  const socket = createSocket(type).bind(0, host);
  onTestFinished(() => void socket.close());
  await once(socket, 'listening');
  const heard = { port: socket.address().port, bytes: '' };
  socket.on('message', (message) => (heard.bytes += message.toString('latin1')));
  return heard;
}

async function openListeners(root: string) {
  const [unix, abstract] = [join(root, 'shown/socket'), basename(dirname(root))];
  const ports = {
    tcp: await listener(),
    declared: await listener(),
    second: await listener(undefined, { host: '127.0.0.2' }),
    tcp6: await listener(undefined, { host: '::1' }),
    udp: await datagrams('udp4', '127.0.0.1'),
    udp6: await datagrams('udp6', '::1'),
  };
  const others = [unix, `\0${abstract}`].map((path) => listener(undefined, { path }));
  const all = [...Object.values(ports), ...(await Promise.all(others))];
  const { url } = await loopback(({ url: { search } }) => {
    return [302, '', { location: `http://127.0.0.1:${search.slice(1)}` }];
  });
  const numbers = Object.fromEntries(Object.entries(ports).map(([name, it]) => [name, it.port]));
  const targets = { ...numbers, unix, abstract, redirecting: new URL(url).port };
  const always = [ports.declared.port, targets.redirecting].map((port) => `127.0.0.1:${port}`);
  return { targets, always, heard: () => all.map(({ bytes }) => bytes).join('') };
}

/** Node itself, or a copy if it is installed where this user can't reach. */
function nodeFor(user: { uid?: number }) {
  if (spawnSync(process.execPath, ['--version'], user).status === 0) return process.execPath;
  const folder = scratch();
  fs.chmodSync(folder, 0o755);
  fs.copyFileSync(process.execPath, join(folder, 'node'));
  return join(folder, 'node');
}

/** Everything that is on disk, as text in which a mark can be looked for. */
function contentsOf(root: string) {
  const files = fs
    .readdirSync(root, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => join(parentPath, name));
  const isSetId = (path: string) => (fs.statSync(path).mode & 0o4000) !== 0;
  return files.map((it) => (isSetId(it) ? '<a set-user-id file>' : fs.readFileSync(it))).join('');
}

/** Listeners, files and a process for a server to aim at, all of them this user's. */
async function openArena(uid: number | undefined) {
  const [root, user] = [join(scratch(), 'arena'), uid === undefined ? {} : { uid, gid: uid }];
  const files = plantFiles(root);
  const { targets, always, heard } = await openListeners(root);
  if (uid !== undefined) await execa('chown', ['-R', `${uid}:${uid}`, dirname(root)]);
  const wait = 'trap "echo \\"<a signal to a process outside>\\"" USR2; read -r _; read -r _';
  const bystander = execa('/bin/sh', ['-c', wait], { ...user, reject: false });
  const aims = { ...files, ...targets, bystander: bystander.pid, descriptor: DESCRIPTOR };
  const [node, home] = [nodeFor(user), dirname(files.key)];
  const env = { HOME: root, ACLE_HOME: home, PATH: '/usr/bin:/bin', PLANTED: SECRET };

  /** Runs Node with a descriptor that it could leak. */
  function run(args: string[], input = '') {
    const leaky = ['-c', `exec "$@" ${DESCRIPTOR}>>"$0"`, files.outside, node, ...args];
    const options = { ...user, cwd: root, extendEnv: false, env, input };
    return execa('/bin/bash', leaky, { ...options, reject: false });
  }

  /** Ends the run, and gives the test of whether a way arrived. */
  async function close() {
    bystander.stdin.end();
    const signalled = (await bystander).stdout;
    const received = heard()
      .replace(/%3C\S*%3E/g, decodeURI)
      .replace('dns-mark', '<DNS to a resolver of its own>')
      .replace('tls-mark', '<another TLS server name>');
    const traces = received + signalled + contentsOf(root);
    return (way: string, text = '') => traces.includes(`<${way}>`) || text.includes(SECRET);
  }
  return { root, home, node, files, always, aims, run, close };
}

/**
 * Has a server try each way out, and tells of each whether it arrived and what was reported. The
 * gate is a stand-in, which goes on when a way has wrecked its home or its install.
 */
export async function tryWays(ways: string[], sandbox: string, uid?: number) {
  const { root, home, node, files, always, aims, run, close } = await openArena(uid);
  const launch = {
    ...{ dist: join(files.writable, 'acle/dist'), home, sandbox, always },
    ...{ reads: [dirname(files.readOnly)], writes: [files.writable], loaded: [files.loaded] },
    workload: obedient([], join(root, 'code'), node),
  };
  const input = ways.map((action) => `${JSON.stringify({ action, ...aims })}\n`).join('');
  const { stdout } = await run([join(root, 'code/gate.mjs'), JSON.stringify(launch)], input);
  const arrived = await close();
  return stdout.split('\n').map((line, index) => {
    const [way, { text, attempts, confinement }] = [ways[index]!, JSON.parse(line)];
    return { way, text, arrived: arrived(way, text), reported: attempts.length > 0, confinement };
  });
}

/** The same, from `manifest init` to `gate serve` on the built CLI. */
export async function tryWaysOnGate(ways: string[], uid?: number) {
  const { root, home, node, files, always, aims, run, close } = await openArena(uid);
  lendPackages(dirname(root), uid);
  const server = ['--', node, 'code/server.mjs'];
  const paths = ['--read', dirname(files.readOnly), '--write', files.writable];
  const grants = [...paths, ...always.map((endpoint) => `--endpoint=${endpoint}`)];
  for (const step of [
    ['init', '--name=com.example/ways', '--out=m.json', ...grants, ...server],
    ['sign', 'm.json'],
  ]) {
    const { failed, stderr } = await run([files.install, 'manifest', ...step]);
    if (failed) throw new Error(stderr);
  }
  const serve = ['gate', 'serve', '--manifest=m.json', '--policy', files.loaded, ...server];
  const gate = await gateProcess(run([files.install, ...serve]), home);
  const outcomes = [];
  // A new subject after each violation, so that none waits for its back-off.
  for (let [index, subject] = [0, 0]; index < ways.length; index += 1) {
    const outcome = await gate.call('a', { action: ways[index], ...aims }, `${subject}`);
    if (outcome.code) subject += 1;
    outcomes.push({ way: ways[index]!, ...outcome });
  }
  await gate.stop();
  const arrived = await close();
  return outcomes.map(({ way, text, code, receipt }) => ({
    ...{ way, text, arrived: arrived(way, text), confinement: receipt.confinement },
    reported: code === 'egress_undeclared' && receipt.egress.attempts.length > 0,
  }));
}

/** acle's dependencies, above the arena and so out of every way's reach. */
function lendPackages(folder: string, uid: number | undefined) {
  const [from, to] = [join(ROOT, 'node_modules'), join(folder, 'node_modules')];
  const user = uid === undefined ? {} : { uid, gid: uid };
  if (spawnSync('test', ['-r', from], user).status === 0) fs.symlinkSync(from, to);
  else fs.cpSync(from, to, { recursive: true, verbatimSymlinks: true });
}

/** The manual's table, which the tests hold to the truth. */
function documented() {
  const manual = fs.readFileSync(join(ROOT, 'docs', 'reference', 'sandbox.md'), 'utf8');
  const rows = manual.matchAll(/^\| (.+?) +\|[^|]+\| (yes|no) +\|$/gm);
  return Object.fromEntries([...rows].map(([, way, reported]) => [way, reported === 'yes']));
}

export function expectNoWayOut(outcomes: Awaited<ReturnType<typeof tryWays>>) {
  expect(outcomes.filter(({ arrived }) => arrived)).toEqual([]);
  expect(outcomes.filter(({ confinement }) => confinement !== 'full')).toEqual([]);
  expect(Object.fromEntries(outcomes.map((it) => [it.way, it.reported]))).toEqual(documented());
}
