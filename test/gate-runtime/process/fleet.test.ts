import { connect } from 'node:tls';

import { afterAll, beforeAll, describe, expect, test } from 'vitest';

import { Hop } from '../../../gate-runtime/fleet/hop.js';
import { Admin } from '../../../gate-runtime/process/admin/client.js';
import { homeKey } from '../../../src/core/identity/keys.js';
import type { Json } from '../../../src/core/json/json.js';
import { ownRequest } from '../../../src/core/mcp/acle-meta.js';
import { defaultProfile, paramsFor } from '../../../src/core/mcp/revision.js';
import { Home } from '../../../src/core/storage/home.js';
import { overviewOf } from '../../../src/ui/watch-view.js';
import { type Client, Deployment, policy, until } from '../../support/deployment.js';
import { type Fleet, startFleet } from '../../support/fleet.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { fleetTrial } from '../../support/trials.js';

const BUDGET = 4;
const tools = { deploy: { budget: { calls: BUDGET, per: '1h' } } };
const rules = [{ when: { subject: 'intern' }, approval: true }];

describe.skipIf(lacks('redis-server', 'nginx', ...SANDBOX))('three gates behind nginx', () => {
  let at: Deployment;
  let fleet: Fleet;
  const write = (index: number, version: number) =>
    at.write(`policy-${index}.yaml`, policy(version, { tools, rules }));
  /** A client whose every request lands on one replica. */
  const clientAt = (index: number, subject?: string, revision?: string) =>
    at.client(fleet.url, subject, revision, fleet.gates[index]!.url);
  const everywhere = (subject?: string) =>
    Promise.all([clientAt(0, subject), clientAt(1, subject), clientAt(2, subject)]);
  const readiness = async (index: number) =>
    (await fetch(new URL('/readyz', fleet.gates[index]!.url))).json();

  beforeAll(async () => {
    at = await Deployment.open();
    const settings = [0, 1, 2].map((index) => ({ policy: write(index, 1), shareInstances: true }));
    fleet = await startFleet(at, 3, settings);
  });
  afterAll(async () => {
    await fleet?.close();
    await at?.close();
  });

  test("a lease runs once, at its owner, whichever replicas it's shown to", async () => {
    const clients = await everywhere();
    const lease = await clients[0].lease('run', { job: 'once' });
    const calls = [clients[1], clients[2]].map((one) => one.call('run', { job: 'once' }, lease));
    expect((await Promise.all(calls)).map(({ code }) => code).sort()).toEqual([
      'lease_spent',
      'ok',
    ]);
    expect(await at.audit({ event: 'call' }, fleet.gates[0]!.home)).toHaveLength(1);
    expect(at.ran()).toEqual(['once']);
  });

  test('a revocation at one replica holds at all on the next call', async () => {
    const clients = await everywhere('bo');
    const leases = await Promise.all(clients.map((client) => client.lease('note', { job: 'n' })));
    const codes = () =>
      Promise.all(
        clients.map(async (one, n) => (await one.call('note', { job: 'n' }, leases[n])).code),
      );
    expect(await codes()).toEqual(['ok', 'ok', 'ok']);
    await at.must(
      ['lease', 'revoke', '--subject', 'bo', '--gate', fleet.url],
      fleet.gates[2]!.home,
    );
    expect(await codes()).toEqual(['lease_revoked', 'lease_revoked', 'lease_revoked']);
  });

  test('a session and a round of input find their replica', async () => {
    const { link } = await at.client(fleet.url);
    const greeting = { protocolVersion: link.revision, capabilities: {}, clientInfo: {} };
    await link.request(ownRequest('initialize', greeting));
    const { session } = link;
    for (let n = 0; n < 4; n += 1) await link.request(ownRequest('ping', {}));
    expect([link.session, session]).toEqual([session, expect.stringContaining('.')]);

    const [here, there] = [0, 1].map((index) => clientAt(index, 'ana', '2026-07-28'));
    // A Host goes on only with its own rounds, so these go straight to the gates.
    const ask = async (client: Client, requestState?: Json) => {
      const params = { name: 'ask', arguments: {}, requestState };
      return client.link.request(
        ownRequest('tools/call', paramsFor(defaultProfile(['2026-07-28']), params)),
      );
    };
    const { requestState } = (await ask(await here!)).result!;
    const stolen = await ask(await clientAt(1, 'bo', '2026-07-28'), requestState);
    expect(stolen.error).toMatchObject({ data: { code: 'out_of_bounds' } });
    expect((await ask(await there!, requestState)).result).toMatchObject({
      content: [{ text: 'answered' }],
    });
  });

  test('any replica approves, and Redis never sees the arguments', async () => {
    const call = (await clientAt(0, 'intern')).call('run', { job: 'confidential' });
    const admin = await Admin.open(await Home.open(fleet.gates[1]!.home));
    const waiting = await until(async () => (await admin.pending())[0]);
    expect(waiting).toMatchObject({ subject: 'intern', arguments: { job: 'confidential' } });
    const [board] = (await fleet.redis.command('KEYS', '*approvals*')) as string[];
    const stored = JSON.stringify(await fleet.redis.command('HGETALL', board!));
    expect([stored.includes(waiting.id), stored.includes('confidential')]).toEqual([true, false]);
    await admin.decide(waiting, 'approved').finally(() => admin.close());
    expect((await call).code).toBe('ok');
  });

  test("the hop answers only to the fleet's key", async () => {
    const { replicas } = await at.must(['ledger', 'status', '--ledger', fleet.redis.url]);
    expect(replicas).toHaveLength(3);
    const [{ id, url }] = replicas;
    const home = await Home.open(at.home);
    const out = { on() {}, writeHead() {}, write: () => true, end() {} };
    const send = async (role: 'gate' | 'host') => {
      const hop = new Hop(await homeKey(home, role), id, url);
      const request = { method: 'GET', path: '/mcp', headers: {}, body: undefined };
      return hop.forward(request, out as never).finally(() => hop.close());
    };
    expect(await send('gate')).toBe(true);
    await expect(send('host')).rejects.toMatchObject({ details: { ran: false } });
    const plain = connect({ port: Number(new URL(url).port), host: '127.0.0.1' });
    await expect(new Promise((_, no) => plain.on('error', no))).rejects.toThrow(/handshake/);
  });

  test('a replica that is behind on policy denies, until its file has caught up', async () => {
    const [, current, behind] = await everywhere();
    for (const index of [0, 1]) write(index, 2);
    await fleet.gates[0]!.reload();
    expect((await current.call('run', { job: 'current' })).code).toBe('ok');
    expect(await behind.call('run', { job: 'behind' })).toMatchObject({ code: 'policy_downgrade' });
    expect((await behind.call('peek')).code).toBe('policy_downgrade');
    expect(await readiness(2)).toEqual({ ok: false, failing: ['policy'] });
    write(2, 2);
    expect((await behind.call('run', { job: 'caught up' })).code).toBe('ok');
  });

  test('a draining replica finishes a forwarded call, and takes no new one', async () => {
    const [other, , leaving] = await everywhere();
    const slow = { job: 'slow', until: 'drained' };
    const [first, second] = [await leaving.lease('run', slow), await leaving.lease('run', {})];
    const call = other.call('run', slow, first);
    await until(() => at.ran().includes('slow'));
    const stopped = fleet.gates[2]!.stop();
    await until(() => fleet.gates[2]!.log().includes('Draining'));
    expect(await other.call('run', {}, second)).toMatchObject({
      code: 'workload_mismatch',
      ran: false,
    });
    at.release('drained');
    expect([(await call).code, await stopped]).toEqual(['ok', 0]);
    await fleet.restart(2);
  });

  test('under load, with a gate killed and Redis restarted empty', async () => {
    const found = await fleetTrial(at, fleet, 90);
    expect(found.acknowledged).toBeGreaterThanOrEqual(90);
    expect(found.codes['lease_spent']).toBeGreaterThan(45);
    expect(found.servingChains).toBeGreaterThanOrEqual(3);
    expect(found.deploys).toSatisfy((count: number) => count > 0 && count <= BUDGET);
    const none = { ranTwice: 0, unreceipted: 0, ranUnlogged: 0, acknowledgedUnlogged: 0 };
    expect(found).toMatchObject({ ...none, faults: [] });
  });

  test('without Redis, calls that need it are denied, and then service resumes', async () => {
    const client = await clientAt(0);
    await until(async () => (await client.call('run', { job: 'before' })).code === 'ok');
    const running = client.call('run', { job: 'across', until: 'outage' });
    await until(() => at.ran().includes('across'));
    await fleet.redis.kill();
    const denied = { code: 'unreachable', ran: false, message: expect.stringContaining('ledger') };
    expect(await client.call('run', { job: 'during' })).toMatchObject(denied);
    expect((await client.call('peek')).code).toBe('ok');
    await until(async () => String((await readiness(0)).failing) === 'ledger');
    expect(fleet.gates[0]!.log()).toMatch(/Denied "run" .*unreachable\. The ledger/);
    at.release('outage');
    expect(await running).toMatchObject({ code: 'ok', receipt: { outcome: 'ok' } });
    await expect(at.must(['approve', '--list'], fleet.gates[0]!.home)).rejects.toThrow(/ledger/);
    const admin = await Admin.open(await Home.open(fleet.gates[0]!.home));
    expect(await overviewOf(admin, 1)).toMatchObject({ gates: 1, waiting: null });

    await fleet.redis.restart();
    await until(async () => (await client.call('run', { job: 'after' })).code === 'ok');
    expect(await overviewOf(admin, 1).finally(() => admin.close())).toMatchObject({ waiting: 0 });
    expect(at.ran()).not.toContain('during');
    expect((await client.call('deploy', { job: 'held' })).code).toBe('budget_exhausted');
    const reset = ['ledger', 'reset', '--ledger', fleet.redis.url, '--reason', 'a test'];
    await at.must(reset, fleet.gates[1]!.home);
    expect((await client.call('deploy', { job: 'afresh' })).code).toBe('ok');
  });
});
