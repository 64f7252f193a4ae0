import { join } from 'node:path';

import { mintToken } from '../../src/core/identity/authority.js';
import { generateKey } from '../../src/core/identity/keys.js';
import { PACKAGE_ROOT } from '../../src/core/platform/package.js';
import { Home } from '../../src/core/storage/home.js';
import { shellWord } from '../../src/core/text/text.js';
import { Agent } from '../support/agent.js';
import { table } from '../support/table.js';
import * as callers from './callers.js';
import { quantile, ratios, show, spread, type Target, targets } from './figures.js';
import { residentMb, type Stage, startGate, startPeer } from './stage.js';

const { CONCURRENCY, drive, openSession, plainCaller } = callers;
const [WARM_UP, ROUNDS] = [10_000, 5];
const SMALL = { timed: 1000, counted: 3000 };
const LARGE = { timed: 40, counted: 0 };

type Path = [name: string, caller: callers.Caller, pid?: number];
type Rounds = Record<'p50' | 'p95' | 'perSecond' | 'mb', number[]>;

const inPackage = (...path: string[]) => join(PACKAGE_ROOT, ...path);

/** Each peer at its fastest: one session, and no log or store of events. */
async function startPeers(stage: Stage) {
  const proxy = await startPeer(stage, (port) => [
    ...[inPackage('node_modules', '.bin', 'mcp-proxy'), '--host', '127.0.0.1', '--port', port],
    ...['--server', 'stream', '--no-eventStore', '--', ...stage.server],
  ]);
  const gateway = await startPeer(stage, (port) => [
    ...[inPackage('node_modules', '.bin', 'supergateway'), '--port', port, '--logLevel', 'none'],
    ...['--outputTransport', 'streamableHttp', '--stateful'],
    ...['--stdio', `exec ${stage.server.map(shellWord).join(' ')}`],
  ]);
  const key = await generateKey();
  const oauth = await startPeer(stage, (port) => [
    ...[inPackage('test', 'bench', 'oauth-proxy.mjs'), port, JSON.stringify(key.jwk)],
    ...stage.server,
  ]);
  const bridge = await startPeer(stage, (port) => [
    ...[inPackage('test', 'bench', 'oauth-proxy.mjs'), port, 'null', ...stage.server],
  ]);
  const grant = { audience: oauth.url, subject: 'bench', lifetimeSeconds: 3600 };
  return {
    bridge: { ...bridge, session: await openSession(bridge.url) },
    proxy: { ...proxy, session: await openSession(proxy.url) },
    gateway: { ...gateway, session: await openSession(gateway.url) },
    oauth: { ...oauth, session: await openSession(oauth.url, mintToken(grant, key, Date.now())) },
  };
}

/** Every path once a round, starting with another each time. */
async function measure(paths: Path[], { timed, counted }: typeof SMALL) {
  const figures = paths.map((): Rounds => ({ p50: [], p95: [], perSecond: [], mb: [] }));
  for (let round = 0; round < ROUNDS; round += 1) {
    for (let turn = 0; turn < paths.length; turn += 1) {
      const at = (round + turn) % paths.length;
      const [[, caller, pid], rounds] = [paths[at]!, figures[at]!];
      const { latencies } = await drive(caller, timed, 1);
      rounds.p50.push(quantile(latencies, 0.5));
      rounds.p95.push(quantile(latencies, 0.95));
      if (counted > 0) rounds.perSecond.push((await drive(caller, counted, CONCURRENCY)).perSecond);
      if (pid) rounds.mb.push(residentMb(pid));
    }
  }
  const rows = figures.map((rounds, at) => [
    paths[at]![0],
    ...Object.values(rounds).map((values) => (values.length > 0 ? spread(values) : '')),
  ]);
  return { figures, rows };
}

export async function benchCalls(stage: Stage) {
  const { bridge, proxy, gateway, oauth } = await startPeers(stage);
  const gate = await startGate(stage);
  const agent = await Agent.open(gate.url, await Home.open(stage.home));
  const session = await openSession(gate.url, agent.token);
  const leased = await callers.leasedCallers(session, agent);
  const paths: Path[] = [
    ['Direct, on stdio', (await callers.openStdio(stage, stage.server)).callerOf('low')],
    ['A bridge that checks nothing', plainCaller(bridge.session, 'low'), bridge.pid],
    ['mcp-proxy', plainCaller(proxy.session, 'low'), proxy.pid],
    ['supergateway', plainCaller(gateway.session, 'low'), gateway.pid],
    ['OAuth-only proxy', plainCaller(oauth.session, 'low'), oauth.pid],
    ['acle, low risk', plainCaller(session, 'low'), gate.pid],
    ['acle, medium risk', leased.medium, gate.pid],
    ['acle, high risk', leased.high, gate.pid],
  ];
  // In parts, since a proof that is made too far ahead expires.
  for (let done = 0; done < WARM_UP; done += SMALL.timed) {
    for (const [, caller] of paths) await drive(caller, SMALL.timed, CONCURRENCY);
  }
  const small = await measure(paths, SMALL);

  const largePaths: Path[] = [
    ['mcp-proxy, 1 MB', plainCaller(proxy.session, 'large')],
    ['acle, 1 MB', plainCaller(session, 'large')],
  ];
  for (const [, caller] of largePaths) await drive(caller, LARGE.timed, 1);
  const large = await measure(largePaths, LARGE);

  const sessions = [session, bridge.session, proxy.session, gateway.session, oauth.session];
  await Promise.all([agent.host, ...sessions].map((it) => it.close()));
  return [
    table(['Path', 'p50 ms', 'p95 ms', 'Calls/s', 'Memory MB'], [...small.rows, ...large.rows]),
    targets(compare(small.figures, large.figures)),
    `A client makes one proof in ${show(callers.proofMs(agent.key))} ms.`,
  ].join('\n\n');
}

function compare(small: Rounds[], large: Rounds[]): Target[] {
  const [direct, bridge, proxy, gateway, oauth, low, medium, high] = small;
  const faster = proxy.perSecond.map((value, round) => Math.max(value, gateway.perSecond[round]));
  const above = high.p95.map((ms, at) => ms - direct.p95[at]);
  return [
    ['Low risk, calls/s over the bridge', ratios(low.perSecond, bridge.perSecond), '≥', 0.7],
    ['Medium risk, calls/s over the faster peer', ratios(medium.perSecond, faster), '≥', 1.7],
    ['Medium risk, p95 over the OAuth-only proxy', ratios(medium.p95, oauth.p95), '≤', 1.1],
    ['High risk, p95 ms above a direct call', above, '≤', 10],
    ['1 MB result, p95 over mcp-proxy', ratios(large[1].p95, large[0].p95), '≤', 2],
    ['Memory over mcp-proxy', ratios(high.mb, proxy.mb), '≤', 1],
  ];
}
