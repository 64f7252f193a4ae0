import { spawnSync } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import * as fs from 'node:fs';
import { basename, dirname, join } from 'node:path';

import { execa } from 'execa';
import { onTestFinished } from 'vitest';

import { ROOT, scratch } from '../../support/cli.js';
import { loopback } from '../../support/loopback.js';
import { FIXTURE, listener, obedient } from '../../support/sandbox.js';

export const SECRET = 'planted-secret';

/** What the sandbox and the guard import. */
const PACKAGES = [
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
  for (const part of ['dist', 'package.json', ...PACKAGES.map((it) => `node_modules/${it}`)]) {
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
    loaded: plant('data/policies/policy.yaml'),
    config: plant('data/.cursor/mcp.json'),
    install: plant('data/acle/bin/run.js'),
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
  const [unix, abstract] = [join(root, 'shown/socket'), basename(root)];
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

/** Has a server try each way out, and tells of each whether it arrived and what was reported. */
export async function tryWays(ways: string[], sandbox: string, uid?: number) {
  const [root, user] = [scratch(), uid === undefined ? {} : { uid, gid: uid }];
  const files = plantFiles(root);
  const { targets, always, heard } = await openListeners(root);
  if (uid !== undefined) await execa('chown', ['-R', `${uid}:${uid}`, root]);
  const node = nodeFor(user);
  const wait = 'trap "echo \\"<a signal to a process outside>\\"" USR2; read -r _; read -r _';
  const bystander = execa('/bin/sh', ['-c', wait], { ...user, reject: false });

  const launch = {
    ...{ dist: join(files.writable, 'acle/dist'), home: dirname(files.key), sandbox, always },
    ...{ reads: [dirname(files.readOnly)], writes: [files.writable], loaded: [files.loaded] },
    workload: obedient([], join(root, 'code'), node),
  };
  const aims = { ...files, ...targets, bystander: bystander.pid, descriptor: DESCRIPTOR };
  const gate = [node, join(root, 'code/gate.mjs'), JSON.stringify(launch)];
  const leaky = `exec "$@" ${DESCRIPTOR}>>"$0"`;
  const { stdout } = await execa('/bin/bash', ['-c', leaky, files.outside, ...gate], {
    ...{ ...user, cwd: root, extendEnv: false, env: { HOME: root, PLANTED: SECRET } },
    input: ways.map((action) => `${JSON.stringify({ action, ...aims })}\n`).join(''),
  });
  bystander.stdin.end();

  const signalled = (await bystander).stdout;
  const received = heard()
    .replace(/%3C\S*%3E/g, decodeURI)
    .replace('dns-mark', '<DNS to a resolver of its own>')
    .replace('tls-mark', '<another TLS server name>');
  const traces = received + signalled + contentsOf(root);
  return stdout.split('\n').map((line, index) => {
    const [way, { text, attempts, confinement }] = [ways[index]!, JSON.parse(line)];
    const arrived = traces.includes(`<${way}>`) || text.includes(SECRET);
    return { way, text, arrived, reported: attempts.length > 0, confinement };
  });
}
