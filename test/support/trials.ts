import { setTimeout as sleep } from 'node:timers/promises';

import { auditFolder } from '../../gate-runtime/audit/files.js';
import { digestKey, keyedDigest } from '../../gate-runtime/audit/keyed.js';
import { verifyAudit } from '../../gate-runtime/audit/verify.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { keySet } from '../../src/core/identity/jws.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { type ReceiptClaims, requestDigest } from '../../src/core/receipt/receipt.js';
import { Home } from '../../src/core/storage/home.js';
import { type Client, type Deployment, until } from './deployment.js';
import type { Fleet } from './fleet.js';

/* Load with faults. Tests run these small and benchmarks in full. Each gives what it counted. */

const CALLERS = 8;

/** Verifies each home's log, and that it holds the very entries that the receipts name. */
async function checkLogs(at: Deployment, homes: string[], receipts: ReceiptClaims[]) {
  const gateKey = await homeKey(await Home.open(at.home), 'gate');
  const keys = keySet(gateKey);
  const [faults, calls] = [[] as string[], [] as Awaited<ReturnType<Deployment['audit']>>];
  for (const home of homes) {
    const rows = await at.audit({}, home);
    const chains = new Set(rows.map(({ chain }) => chain));
    const witnesses = receipts
      .filter(({ audit }) => chains.has(audit.chain))
      .map(({ audit, jti }) => ({ ...audit, source: `the receipt of ${jti}` }));
    const folder = auditFolder(await Home.open(home));
    faults.push(...(await verifyAudit(folder, { keys, witnesses })).faults);
    for (const row of rows) if (row.event === 'call') calls.push(row);
  }
  const logged = new Map(calls.map(({ call, request }) => [String(call), request]));
  const callOf = new Map(receipts.map(({ request, jti }) => [request, jti]));
  const receipted = new Set(callOf.values());
  const unreceipted = [...logged.keys()].filter((call) => !receipted.has(call));
  const done = new Set(calls.flatMap(({ call, outcome }) => (outcome === 'ok' ? [call] : [])));
  const isLogged = (job: string) => {
    const request = requestDigest(job.split('-')[0]!, { job });
    return (callOf.has(request) ? [callOf.get(request)!] : unreceipted).some(
      (call) => logged.get(call) === keyedDigest(digestKey(gateKey, call), request),
    );
  };
  return {
    faults,
    unknown: calls.filter(({ outcome }) => outcome === 'unknown').length,
    ranUnlogged: at.ran().filter((job) => /^(run|deploy)-/.test(job) && !isLogged(job)).length,
    acknowledgedUnlogged: receipts.filter(({ jti }) => !done.has(jti)).length,
  };
}

/**
 * High-risk calls through the load balancer until `calls` are acknowledged, each lease presented
 * twice at once. A third of the way a gate is killed, and at two thirds Redis restarts empty. Every
 * tenth call is a `deploy`, for the policy to put a budget on.
 */
export async function fleetTrial(at: Deployment, fleet: Fleet, calls: number) {
  const receipts: ReceiptClaims[] = [];
  const codes: Record<string, number> = {};
  let [jobs, leases, twice, unreceipted] = [0, 0, 0, 0];
  const count = (code: string) => (codes[code] = (codes[code] ?? 0) + 1);
  const work = async (client: Client) => {
    for (let tries = 0; receipts.length < calls && tries < calls * 5 + 500; tries += 1) {
      const tool = (jobs += 1) % 10 === 0 ? 'deploy' : 'run';
      const args = { job: `${tool}-${jobs}` };
      const lease = await client.lease(tool, args).catch(async (error: unknown) => {
        if (!(error instanceof AcleError)) throw error;
        count(`no lease: ${error.code}`);
        if (error.code === 'unreachable') await sleep(100);
      });
      if (lease === undefined) continue;
      leases += 1;
      const both = await Promise.all([0, 1].map(() => client.call(tool, args, lease)));
      for (const { code } of both) count(code);
      const acknowledged = both.filter(({ code }) => code === 'ok');
      if (acknowledged.length > 1) twice += 1;
      for (const { receipt } of acknowledged) {
        if (receipt) receipts.push(receipt);
        else unreceipted += 1;
      }
    }
  };
  const reached = async (share: number) => {
    while (working && receipts.length < calls * share) await sleep(5);
  };
  const clients = [];
  for (let n = 0; n < CALLERS; n += 1) clients.push(await at.client(fleet.url, 'load'));
  let working = true;
  const load = Promise.all(clients.map(work)).finally(() => (working = false));
  await reached(1 / 3);
  await fleet.gates[1]!.stop('SIGKILL');
  const restarted = fleet.restart(1);
  await reached(2 / 3);
  await restarted.then(() => fleet.redis.restart());
  await load;

  const ran = at.ran().filter((job) => /^(run|deploy)-/.test(job));
  const homes = fleet.gates.map(({ home }) => home);
  return {
    leases,
    acknowledged: receipts.length,
    ran: ran.length,
    ranTwice: ran.length - new Set(ran).size + twice,
    deploys: ran.filter((job) => job.startsWith('deploy')).length,
    unreceipted,
    servingChains: new Set(receipts.map(({ audit }) => audit.chain)).size,
    ...(await checkLogs(at, homes, receipts)),
    codes,
  };
}

/** Kills one gate under load `kills` times, each at a random point, and checks its log after each. */
export async function killTrial(at: Deployment, kills: number) {
  const receipts: ReceiptClaims[] = [];
  const checks = [];
  let jobs = 0;
  for (let round = 0; round < kills; round += 1) {
    const gate = await at.serve();
    const [client, before] = [await at.client(gate.url), receipts.length];
    let alive = true;
    const work = async () => {
      for (let n = 0; alive && n < 10_000; n += 1) {
        const { receipt } = await client.call('run', { job: `run-${(jobs += 1)}` });
        if (receipt) receipts.push(receipt);
      }
    };
    const load = Promise.all(Array.from({ length: CALLERS }, work));
    await until(() => receipts.length > before);
    await sleep(Math.random() * 400);
    await gate.stop('SIGKILL');
    alive = false;
    await load;
    checks.push(await checkLogs(at, [at.home], receipts));
  }
  const failed = checks.filter(
    ({ faults, ranUnlogged, acknowledgedUnlogged }) =>
      faults.length + ranUnlogged + acknowledgedUnlogged > 0,
  );
  const { unknown = 0 } = checks.at(-1) ?? {};
  return { kills, ran: at.ran().length, acknowledged: receipts.length, unknown, failed };
}
