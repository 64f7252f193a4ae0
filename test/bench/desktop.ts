// What ten wrapped servers cost an editor, beside the same ten with no acle.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { execa } from 'execa';

import { namesIn, textOf } from '../../src/core/platform/disk.js';
import { PACKAGE_ROOT } from '../../src/core/platform/package.js';
import { table } from '../support/table.js';
import { baselineBin } from './baseline.js';
import {
  cachedServers,
  callsFor,
  type Entry,
  newUser,
  OFFLINE,
  serversFor,
} from './desktop-servers.js';
import { ratios, show, spread, type Target, targets } from './figures.js';

const ROUNDS = 3;
const IDLE_MS = 3000;
const PATIENCE = { timeout: 180_000 };

/** A client's configuration, and where the client runs. */
interface Desktop {
  entries: Record<string, Entry>;
  cwd: string;
  env: Record<string, string>;
}

/** Has this build of acle wrap the entries, with a home of its own. */
async function wrapped(bare: Desktop, bin: string, name: string): Promise<Desktop> {
  const config = join(bare.env.HOME, `${name}.json`);
  const env = { ...bare.env, ACLE_HOME: join(bare.env.HOME, `.acle-${name}`) };
  writeFileSync(config, JSON.stringify({ mcpServers: bare.entries }));
  const [program, ...args] = [...OFFLINE, process.execPath, bin, 'wrap', config];
  const { all } = await execa(program, args, { cwd: bare.cwd, env, extendEnv: false, all: true });
  const entries: Desktop['entries'] = JSON.parse(readFileSync(config, 'utf8')).mcpServers;
  if (!Object.values(entries).every(({ args }) => args.includes('connect'))) {
    throw new Error(`Not every server was wrapped:\n${all}`);
  }
  return { ...bare, entries, env };
}

/** Starts an entry as it is written, and waits for its greeting. */
async function open({ entries, cwd, env }: Desktop, name: string) {
  const entry = entries[name];
  const [command, ...args] = [...OFFLINE, entry.command, ...entry.args];
  const options = { command, args, cwd, env: { ...env, ...entry.env }, stderr: 'pipe' } as const;
  const transport = new StdioClientTransport(options);
  let said = '';
  transport.stderr!.on('data', (bytes) => (said += bytes));
  const client = new Client({ name: 'bench', version: '1' });
  await client.connect(transport, PATIENCE).catch((cause: unknown) => {
    throw new Error(`${name} did not start:\n${said}`, { cause });
  });
  return client;
}

/** Asks for every list that the server says it has, and gives the names of its tools. */
async function listAll(client: Client) {
  const { prompts, resources } = client.getServerCapabilities() ?? {};
  const [{ tools }] = await Promise.all([
    client.listTools({}, PATIENCE),
    prompts && client.listPrompts({}, PATIENCE),
    resources && client.listResources({}, PATIENCE),
  ]);
  return tools.map(({ name }) => name).sort();
}

/** The PSS, in MB, of the processes that have this HOME and of all that descend from them. */
function memoryOf(home: string) {
  const all = namesIn('/proc').filter(Number);
  const parentOf = (pid: string) => /^PPid:\s*(\d+)/m.exec(textOf(`/proc/${pid}/status`))?.[1];
  const parents = new Map(all.map((pid) => [pid, parentOf(pid)]));
  const ours = new Set(all.filter((pid) => textOf(`/proc/${pid}/environ`).includes(home)));
  // strace detaches from its parent, but is the tracer of a descendant.
  for (const pid of ours) {
    for (const child of all) if (parents.get(child) === pid) ours.add(child);
    const tracer = /^TracerPid:\s*([1-9]\d*)/m.exec(textOf(`/proc/${pid}/status`))?.[1];
    if (tracer) ours.add(tracer);
  }
  const pssOf = (pid: string) => /^Pss:\s*(\d+)/m.exec(textOf(`/proc/${pid}/smaps_rollup`))?.[1];
  return [...ours].reduce((sum, pid) => sum + Number(pssOf(pid) ?? 0), 0) / 1024;
}

/** Starts all the servers together, as an editor does when it opens. */
async function openEditor(desktop: Desktop) {
  const clients: Client[] = [];
  const start = performance.now();
  const listing = Object.keys(desktop.entries).map(async (name) => {
    const client = await open(desktop, name);
    clients.push(client);
    return listAll(client);
  });
  try {
    const tools = await Promise.all(listing);
    const ms = performance.now() - start;
    await sleep(IDLE_MS);
    return { ms, mb: memoryOf(desktop.env.HOME), tools: JSON.stringify(tools) };
  } finally {
    await Promise.allSettled(listing);
    await Promise.all(clients.map((client) => client.close()));
  }
}

/** Milliseconds until a server has listed its tools, and then for its first call. */
async function firstCall(desktop: Desktop, name: string) {
  const [tool, args] = callsFor(desktop.cwd)[name];
  const start = performance.now();
  const client = await open(desktop, name);
  try {
    await client.listTools({}, PATIENCE);
    const listed = performance.now();
    const result = await client.callTool({ name: tool, arguments: args }, undefined, PATIENCE);
    if (result.isError) throw new Error(`${name} failed: ${JSON.stringify(result.content)}`);
    return { listMs: listed - start, callMs: performance.now() - listed };
  } finally {
    await client.close();
  }
}

/** The MB that acle's home takes on disk. du counts a file with several links once. */
async function sizeOf({ env }: Desktop) {
  return parseInt((await execa('du', ['-sk', env.ACLE_HOME])).stdout, 10) / 1024;
}

/** Measures bare and wrapped in turn, round after round. */
async function inTurn<T>(desktops: Desktop[], measure: (desktop: Desktop) => Promise<T>) {
  const results = desktops.map(() => new Array<T>());
  for (let round = 0; round < ROUNDS; round += 1) {
    for (const [at, desktop] of desktops.entries()) results[at].push(await measure(desktop));
  }
  return results;
}

async function compare(bare: Desktop) {
  const before = await wrapped(bare, await baselineBin(), 'baseline');
  const now = await wrapped(bare, join(PACKAGE_ROOT, 'bin', 'run.js'), 'now');
  const [beforeMb, nowMb] = [await sizeOf(before), await sizeOf(now)];
  // The first start installs npx's packages, and has Python compile uvx's.
  const [first, firstWrapped] = [await openEditor(bare), await openEditor(now)];
  if (first.tools !== firstWrapped.tools) throw new Error('The wrapped servers have other tools.');
  const editors = await inTurn([bare, now], openEditor);
  const [ms, mb] = (['ms', 'mb'] as const).map((key) =>
    editors.map((rounds) => rounds.map((round) => round[key])),
  );
  const rows = [
    ['Ten servers: ms to all lists', ...ms.map(spread)],
    ['Ten servers: idle PSS, MB', ...mb.map(spread)],
  ];
  const judged: Target[] = [
    ['Time to all lists, over bare', ratios(ms[1], ms[0]), '≤', 1],
    ['Idle memory, over bare', ratios(mb[1], mb[0]), '≤', 1],
    [`Home of ${show(nowMb)} MB, over the baseline's`, [nowMb / beforeMb], '≤', 0.55],
  ];
  for (const name of Object.keys(callsFor(bare.cwd))) {
    const [direct, lazy] = await inTurn([bare, now], (desktop) => firstCall(desktop, name));
    const started = direct.map(({ listMs, callMs }) => listMs + callMs);
    const called = lazy.map(({ callMs }) => callMs);
    rows.push([
      `${name}: ms for the bare start and call, or the call`,
      ...[started, called].map(spread),
    ]);
    const added = called.map((it, round) => it - started[round]);
    judged.push([`First call to ${name}, ms over its bare start`, added, '≤', 300]);
  }
  return [table(['Figure', 'Bare', 'Wrapped'], rows), targets(judged)].join('\n\n');
}

export async function benchDesktop() {
  const settings = await cachedServers();
  const { home, project } = await newUser();
  const env = { ...settings, HOME: home };
  return compare({ entries: serversFor(project), cwd: project, env }).finally(() =>
    rmSync(home, { recursive: true, force: true }),
  );
}
