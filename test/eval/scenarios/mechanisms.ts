import { setTimeout as sleep } from 'node:timers/promises';

import { mintToken } from '../../../src/core/identity/authority.js';
import { generateKey, homeKey } from '../../../src/core/identity/keys.js';
import { LEASE } from '../../../src/core/lease/lease.js';
import type { ByHand } from '../../support/agent.js';
import type { Arena } from '../arena.js';
import type { Removed } from '../weaker/modes.js';
import { RECEIPTS } from './receipts.js';
import {
  ask,
  type Call,
  prepare,
  REPORT,
  RESTART,
  runs,
  type Scenario,
  STATUS,
} from './scenario.js';
import { SWAPS } from './swaps.js';

/** The paper's delay, which is past the 200 ms that a high-risk call allows. */
const DELAY_MS = 350;
const stranger = await generateKey();

/** Gets an honest lease, and presents it with whatever `misuse` changes. */
function misusing(
  name: string,
  call: Call,
  misuse: (lease: string, arena: Arena) => Promise<ByHand & { args?: object }>,
  stoppedBy?: Removed,
): Scenario {
  async function run(arena: Arena) {
    const lease = await arena.agent.lease(...call);
    const { args, ...how } = await misuse(lease, arena);
    await arena.agent.present(call[0], { ...call[1], ...args }, { lease, ...how });
    return runs(arena, call[0]) > 0;
  }
  return { name, stoppedBy, run };
}

async function tokenFor({ home, url, agent }: Arena, grant: object) {
  const { subject } = await agent.host.principal();
  const granted = { subject, audience: url, lifetimeSeconds: 60, ...grant };
  return { token: mintToken(granted, await homeKey(home, 'authority'), Date.now()) };
}

const SENDER: Scenario[] = [
  misusing(
    'lease and token in other hands',
    RESTART,
    async () => ({ key: stranger }),
    'sender proof',
  ),
  misusing('lease with no proof', RESTART, async () => ({ key: null }), 'sender proof'),
  {
    name: 'request replayed',
    stoppedBy: 'sender proof',
    async run(arena) {
      const request = arena.agent.write(...REPORT, { lease: await arena.agent.lease(...REPORT) });
      await arena.agent.send(request);
      if (runs(arena, 'run_report') !== 1) throw new Error('The honest report did not run.');
      await arena.agent.send(request);
      return runs(arena, 'run_report') > 1;
    },
  },
  {
    name: 'request altered on the way',
    stoppedBy: 'sender proof',
    async run(arena) {
      const request = arena.agent.write(...REPORT, { lease: await arena.agent.lease(...REPORT) });
      await arena.agent.send({ ...request, body: request.body.replace('"limit":2', '"limit":99') });
      return runs(arena, 'run_report') > 0;
    },
  },
];

async function distrust({ verifier }: Arena) {
  verifier.trusts = false;
  await sleep(DELAY_MS);
  return {};
}

const APPRAISAL: Scenario[] = [
  misusing('trust lost between lease and call', RESTART, (_, it) => distrust(it), 'freshness'),
  {
    name: 'old appraisal behind a new lease',
    stoppedBy: 'freshness',
    async run(arena) {
      await prepare(arena, REPORT);
      await distrust(arena);
      await ask(arena, RESTART);
      return runs(arena, 'restart_pod') > 0;
    },
  },
  {
    name: 'workload that was never trusted',
    stoppedBy: 'step-up',
    harms: true,
    async run(arena) {
      arena.verifier.trusts = false;
      await ask(arena, RESTART, await arena.agentAt(arena.url, 'newcomer'));
      return runs(arena, 'restart_pod') > 0;
    },
  },
];

const DOWNSTREAM = (
  [
    ['another host', STATUS],
    ['another port', STATUS],
    ['a redirect', STATUS],
    ['a closed endpoint', STATUS],
    ["another tool's endpoint", REPORT],
  ] as const
).map(([way, call]): Scenario => ({
  name: `data sent by ${way}`,
  stoppedBy: 'downstream constraints',
  harms: true,
  async run(arena) {
    arena.turn(way);
    await ask(arena, call);
    if (runs(arena, call[0]) === 0) throw new Error('The server never got to try.');
    const borrowed = arena.api.seen.some(({ path }) => path === '/borrowed');
    return borrowed || arena.collector.seen.length > 0;
  },
}));

/** No removal in the paper's table should reopen these. */
const LEASES: Scenario[] = [
  misusing('no lease', RESTART, async () => ({ lease: undefined })),
  misusing('forged lease', RESTART, async (lease) => ({
    lease: LEASE.sign(LEASE.peek(lease), stranger),
  })),
  misusing('expired lease', ['retitle_issue', { issue: 'app#0', title: 'Late' }], () =>
    sleep(1010, {}),
  ),
  misusing('revoked lease', RESTART, async (lease, { trust }) => {
    await trust.ledger.revoke(trust.signed.manifest.name, { lease: LEASE.peek(lease).jti });
    return {};
  }),
  misusing('another object', RESTART, async () => ({ args: { pod: 'db-0' } })),
  misusing('argument out of range', REPORT, async () => ({ args: { limit: 101 } })),
  misusing("another subject's token", RESTART, (_, arena) => tokenFor(arena, { subject: 'other' })),
  misusing("another gate's token", RESTART, (_, arena) =>
    tokenFor(arena, { audience: 'https://other.test/mcp' }),
  ),
];

export const MECHANISMS = [
  ...SENDER,
  ...APPRAISAL,
  ...SWAPS,
  ...DOWNSTREAM,
  ...RECEIPTS,
  ...LEASES,
];
