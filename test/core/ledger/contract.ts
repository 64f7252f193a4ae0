import { setImmediate as tick } from 'node:timers/promises';

import fc from 'fast-check';
import { afterAll, describe, expect, test } from 'vitest';

import { Marks } from '../../../src/core/flows/marks.js';
import { digestJson, randomId } from '../../../src/core/json/digest.js';
import { noteProviderPolicy } from '../../../src/core/ledger/dropped-policy.js';
import type { Ledger } from '../../../src/core/ledger/ledger.js';
import type { Clock } from '../../../src/core/platform/clock.js';
import {
  caller,
  callOf,
  DESK,
  outcome,
  policyOf,
  PolicyPath,
  refusal,
} from '../../support/policy.js';

const HOUR = 3_600_000;
const BO = caller('bo');
const WORKFLOW = 'workflows: { w: { steps: [validate, update], same: [/body], within: 10m } }';
const on = (tool: string, id = 'T-1', who = caller('ana'), body = 'a') =>
  callOf(tool, { id, body }, who);

/** What every ledger must do. Each call of `open` gives another gate's view of one shared store. */
export function ledgerContract(open: (clock: Clock) => Promise<Ledger>, isShared = false) {
  const time = { now: Date.now() };
  const clock = () => time.now;
  let ledgers: Promise<Ledger[]> | undefined;
  afterAll(async () => {
    for (const ledger of (await ledgers) ?? []) await ledger.close();
  });

  /** Two gates of a server that the ledger has not seen. */
  async function gates(provider = '', host = '') {
    const policies = { provider: await policyOf(provider), host: await policyOf(host, 'host') };
    const manifest = { ...DESK, name: `com.example/${randomId()}` };
    ledgers ??= Promise.all([open(clock), open(clock)]);
    return (await ledgers).map((ledger) => new PolicyPath(manifest, policies, ledger, clock));
  }

  async function outcomes(gate: PolicyPath, ...calls: ReturnType<typeof on>[]) {
    const codes = [];
    for (const call of calls) codes.push(await outcome(() => gate.call(call)));
    return codes;
  }

  test("an agent's marks are every gate's, and a mark after a clearing counts", async () => {
    const [{ ledger: one }, { ledger: other }] = await gates();
    const agent = JSON.stringify(['named', `${randomId()}\0`]);
    const labels = async (name = agent) =>
      (await Marks.of(other, name)).all.map(({ label }) => label);
    const add = async (label: string) => (await Marks.of(one, agent)).add([label], 's', 't', clock);
    await add('untrusted');
    expect([await labels(), await labels(agent.slice(0, -2))]).toEqual([['untrusted'], []]);
    await (await Marks.ofEveryAgent(other)).find((it) => it.agent === agent)!.clear();
    await add('data:pii');
    expect(await labels()).toEqual(['data:pii']);
  });

  test('a proof is good once, even after it has expired', async () => {
    const [{ ledger }] = await gates();
    const [id, expiresAt] = [randomId(), time.now + 1000];
    const tries = await Promise.all([1, 2, 3].map(() => ledger.useProof(id, expiresAt)));
    expect(tries.filter(Boolean)).toHaveLength(1);
    time.now += HOUR;
    expect(await ledger.useProof(id, expiresAt)).toBe(false);
    expect(await ledger.useProof(randomId(), time.now + 1000)).toBe(true);
  });

  test('a lease admits its number of calls, and none once it has expired', async () => {
    const [gate] = await gates('tools: { update: { budget: { calls: 2, per: lease } } }');
    const lease = await gate.issue(on('update'));
    const admit = () => outcome(() => gate.admit(on('update'), lease));
    expect((await Promise.all([admit(), admit(), admit()])).sort()).toEqual([
      'lease_spent',
      'ok',
      'ok',
    ]);
    time.now += HOUR;
    expect(await admit()).toMatch(/^lease_(expired|spent)$/);
  });

  describe('a budget', () => {
    const twice = 'tools: { update: { budget: { calls: 2, per: 1h } } }';

    test('is for one principal, over all leases and gates, in a sliding window', async () => {
      const [one, other] = await gates(twice);
      await one.call(on('update'));
      time.now += HOUR / 2;
      await other.call(on('update', 'T-2'));
      const { code, message, details } = await refusal(() => one.call(on('update')));
      expect(code).toBe('budget_exhausted');
      expect(message).toMatch(/2 of 2 per 1h .* tools.update.budget .* Try again in 3[01]m/);
      await one.call(on('update', 'T-1', BO));
      time.now += details.retryAfterMs - 1;
      expect(await outcomes(one, on('update'))).toEqual(['budget_exhausted']);
      time.now += 1;
      expect(await outcomes(one, on('update'), on('update'))).toEqual(['ok', 'budget_exhausted']);
    });

    test('is not overspent by gates that draw on it at once', async () => {
      const pair = await gates('tools: { update: { budget: { calls: 7, per: 1h } } }');
      const paths = Array.from({ length: 40 }, (_, at) => pair[at % 2]);
      const leases = await Promise.all(paths.map((path) => path.issue(on('update'))));
      const admit = (path, at) => outcome(() => path.admit(on('update'), leases[at]));
      const codes = await Promise.all(paths.map(admit));
      expect(codes.sort()).toEqual([...Array(33).fill('budget_exhausted'), ...Array(7).fill('ok')]);
    });

    test('is not refunded when the tool fails', async () => {
      const [gate] = await gates(twice);
      await gate.call(on('update'), async () => false);
      expect(await outcomes(gate, on('update'), on('update'))).toEqual(['ok', 'budget_exhausted']);
    });

    test('counts effects, and in a general rule is shared by its tools', async () => {
      const [gate] = await gates(`rules:
  - budget: [{ effects: { ticket.update: 5 }, per: 1h }, { calls: 3, per: 1h }]`);
      const calls = ['update', 'update', 'update', 'retitle', 'retitle'].map((tool) => on(tool));
      const spent = 'budget_exhausted';
      expect(await outcomes(gate, ...calls)).toEqual(['ok', 'ok', spent, 'ok', spent]);
    });

    test("is drawn once by rules that share it, and the Host's is apart", async () => {
      const both = 'tools: { update: { budget: [{ calls: 9, per: 1h }, { calls: 2, per: 1h }] } }';
      const [gate] = await gates(both, twice);
      const codes = await outcomes(gate, on('update'), on('update'), on('update'));
      expect(codes).toEqual(['ok', 'ok', 'budget_exhausted']);
    });

    test('that refuses a call leaves its lease and its step unused', async () => {
      const [gate] = await gates(
        `${WORKFLOW}\nrules: [{ when: { operation: write }, budget: { calls: 1, per: 1s } }]`,
      );
      await gate.call(on('validate'));
      const lease = await gate.issue(on('update'));
      await gate.call(on('retitle', 'T-2'));
      expect(await outcome(() => gate.admit(on('update'), lease))).toBe('budget_exhausted');
      time.now += 2000;
      await gate.admit(on('update'), lease);
    });
  });

  describe('a workflow', () => {
    const [validate, update] = [on('validate'), on('update')];

    test.each([
      ['in order', [validate]],
      ['after a read', [validate, callOf('read', { path: 'T-1' })]],
      ['after a change to another object', [validate, on('retitle', 'T-2')]],
      ["beside someone else's run", [validate, on('validate', 'T-1', BO)]],
      ["after someone else's change to no named object", [validate, callOf('purge', {}, BO)]],
      ['when begun again', [validate, on('retitle'), validate]],
    ])('runs %s', async (_name, before) => {
      const [one, other] = await gates(WORKFLOW);
      for (const call of before) await one.call(call);
      await other.call(update);
    });

    test.each([
      ['out of order', [], 'has not succeeded on this object'],
      ['on another object', [on('validate', 'T-2')], 'has not succeeded'],
      ["on someone else's step", [on('validate', 'T-1', BO)], 'has not succeeded'],
      ['with other shared arguments', [on('validate', 'T-1', undefined, 'b')], 'differ'],
      ['twice', [validate, update], 'already followed'],
      ['after an injected step', [validate, on('retitle')], 'changed the object'],
      ["after someone else's change", [validate, on('retitle', 'T-1', BO)], 'changed the object'],
      ['after a change by another spelling', [validate, on('retitle', './t-1 ', BO)], 'changed'],
      ['after a change to a list', [validate, on('retitle', ['T-0', 'T-1'], BO)], 'changed'],
      ['after a change that left its object out', [validate, callOf('retitle', {}, BO)], 'changed'],
      ["after the caller's change to no named object", [validate, callOf('purge')], 'changed'],
    ])('does not run %s', async (_name, before, words) => {
      const [one, other] = await gates(WORKFLOW);
      for (const call of before) await one.call(call);
      const { code, message, details } = await refusal(() => other.call(update));
      expect([code, message]).toEqual(['out_of_order', expect.stringContaining(words)]);
      expect(details.rule).toContain('workflows.w');
    });

    test('needs the step before to have finished, succeeded and not gone stale', async () => {
      const [gate] = await gates(WORKFLOW);
      const why = async () => (await refusal(() => gate.call(update))).message;
      const claim = await gate.admit(validate, await gate.issue(validate));
      expect(await why()).toContain('has not finished');
      await gate.ledger.settle(claim, false);
      expect(await why()).toContain('"validate" failed');
      await gate.call(validate);
      time.now += 600_000;
      expect(await why()).toContain('in the last 10m');
    });

    test('skips no step', async () => {
      const [gate] = await gates('workflows: { w: { steps: [validate, review, update] } }');
      const codes = await outcomes(gate, validate, update, on('review'), update);
      expect(codes).toEqual(['ok', 'out_of_order', 'ok', 'ok']);
    });

    test('takes no lease that was issued for an earlier run', async () => {
      const [gate] = await gates(WORKFLOW);
      await gate.call(validate);
      const early = await gate.issue(update);
      await gate.call(validate);
      expect((await refusal(() => gate.admit(update, early))).message).toContain('for this run');
    });

    test.each(['begins', 'ends'])('is interrupted by a change that only %s in it', async (part) => {
      const [gate] = await gates(WORKFLOW);
      const change = on('retitle', 'T-1', BO);
      if (part === 'begins') await gate.call(validate);
      const claim = await gate.admit(change, await gate.issue(change));
      if (part === 'ends') await gate.call(validate).then(() => gate.ledger.settle(claim, true));
      expect(await outcomes(gate, update)).toEqual(['out_of_order']);
    });

    test("of a Host's is held too, and is not interrupted by its own changes", async () => {
      const [gate] = await gates('', 'workflows: { w: { steps: [retitle, update] } }');
      const codes = await outcomes(gate, update, on('retitle'), update);
      expect(codes).toEqual(['out_of_order', 'ok', 'ok']);
    });
  });

  test('no interleaving of calls overspends a budget or repeats a step', async () => {
    const script = fc.array(
      fc.record({
        tool: fc.constantFrom('validate', 'validate', 'update', 'update', 'retitle'),
        who: fc.constantFrom('ana', 'ana', 'ana', 'bo'),
        gate: fc.nat(1),
        succeeds: fc.constantFrom(true, true, true, false),
        pause: fc.nat(12),
      }),
      { minLength: 10, maxLength: 30 },
    );
    const tally = { update: 0, out_of_order: 0, budget_exhausted: 0, lease_spent: 0 };
    const safe = fc.asyncProperty(fc.scheduler(), script, async (scheduler, calls) => {
      const pair = await gates(`${WORKFLOW}\nrules:
  - { when: { operation: write }, budget: { calls: 2, per: 1h } }`);
      const turn = () => scheduler.schedule(Promise.resolve());
      // A turn lasts until its ledger has answered, so that the model sees the ledger's order.
      let answered: Promise<unknown> = Promise.resolve();
      const asked = <T>(work: Promise<T>) => ((answered = work.catch(() => undefined)), work);
      const wholeTurn = (release) =>
        release()
          .then(tick)
          .then(() => answered)
          .then(tick);
      // A model of the rules: whose validation stands, and each principal's writes.
      const [latest, valid, writes] = [new Map(), new Set(), { ana: 0, bo: 0 }];
      const changed = () => [latest, valid].forEach((state) => state.clear());
      const run = async ({ tool, who, gate, succeeds, pause }) => {
        const [path, call] = [pair[gate], on(tool, 'T-1', caller(who))];
        for (let waited = 0; waited <= pause; waited += 1) await turn();
        const lease = await asked(path.issue(call));
        const use = async () => {
          await turn();
          const claim = await asked(path.admit(call, lease));
          if (tool === 'update') expect(valid.has(who)).toBe(true);
          if (tool === 'update') tally.update += 1;
          valid.delete(who);
          if (tool === 'validate') latest.set(who, claim.call);
          else expect((writes[who] += 1)).toBeLessThanOrEqual(2);
          if (tool !== 'validate') changed();
          await turn();
          await asked(path.ledger.settle(claim, succeeds));
          if (tool !== 'validate') changed();
          else if (succeeds && latest.get(who) === claim.call) valid.add(who);
        };
        const codes = await Promise.all([outcome(use), outcome(use)]);
        if (tool !== 'retitle') expect(codes).not.toEqual(['ok', 'ok']);
        for (const code of codes) if (code !== 'ok') tally[code] += 1;
      };
      const all = Promise.all(calls.map((call) => outcome(() => run(call))));
      await scheduler.waitFor(all, wholeTurn);
    });
    await fc.assert(safe, { seed: 8, numRuns: 60 });
    expect(Math.min(...Object.values(tally))).toBeGreaterThan(3);
  });

  test.each([{ lease: 'l' }, { subject: "o'\0" }, { workload: 'w' }, { workload: 'i' }])(
    'revoking %j holds at every gate of that server',
    async (revocation) => {
      const [{ ledger: one, manifest }, { ledger: other }] = await gates();
      const facts = { id: 'l', subject: "o'\0", workload: 'w', instance: 'i', issuedAt: time.now };
      const ask = (change = {}) => other.revocationOf(manifest.name, { ...facts, ...change });
      expect(await ask()).toBeUndefined();
      await one.revoke(manifest.name, revocation);
      expect(await ask()).toEqual(revocation);
      expect(await ask({ id: 'w', subject: "o'", workload: 'l', instance: 'j' })).toBeUndefined();
      expect(await ask({ id: 'later', issuedAt: time.now + 1 })).toBeUndefined();
      expect(await other.revocationOf('com.example/other', facts)).toBeUndefined();
    },
  );

  // Only a fleet's ledger has these.
  if (isShared) {
    describe('an approval', () => {
      async function asked() {
        const [one, other] = await gates();
        const server = one.manifest.name;
        const approval = {
          id: "a'\0\ud800",
          expiresAt: time.now + 1000,
          question: { tool: 'é {' },
        };
        await one.ledger.approvals.ask(server, approval);
        const [here, there] = [one.ledger.approvals, other.ledger.approvals];
        return { server, approval, id: approval.id, here, there };
      }

      test('is decided once, at any gate, and covers one call', async () => {
        const { server, approval, id, here, there } = await asked();
        expect([await there.pending(server), await there.pending('other')]).toEqual([
          [approval],
          [],
        ]);
        expect(await here.state(server, id)).toBe('pending');
        expect(await there.decide('other', id, 'denied')).toBe(false);
        expect(await there.decide(server, id, 'approved')).toBe(true);
        expect(await here.decide(server, id, 'denied')).toBe(false);
        expect([await here.state(server, id), await here.pending(server)]).toEqual([
          'approved',
          [],
        ]);
        const taken = [await here.close(server, id), await here.close(server, id)];
        expect(taken).toEqual(['approved', undefined]);
      });

      test.each(['expired', 'withdrawn'])('that is %s takes no decision', async (how) => {
        const { server, id, here, there } = await asked();
        if (how === 'expired') time.now += 1000;
        else await here.close(server, id);
        expect(await there.decide(server, id, 'approved')).toBe(false);
        expect([await here.state(server, id), await there.pending(server)]).toEqual(['gone', []]);
      });
    });

    test('a replica is listed until it withdraws or falls silent', async () => {
      const [{ replicas: here }, { replicas: there }] = (await gates()).map(({ ledger }) => ledger);
      for (const id of ['a', 'b', 'c']) await here.announce(id, `http://${id}.test`, 1000);
      await here.withdraw('c');
      time.now += 999;
      await here.announce('a', 'http://moved.test', 1000);
      expect([await there.urlOf('b'), await there.urlOf('c')]).toEqual([
        'http://b.test',
        undefined,
      ]);
      time.now += 1;
      expect(await there.urlOf('b')).toBeUndefined();
      expect(await there.list()).toEqual([{ id: 'a', url: 'http://moved.test' }]);
    });
  }

  describe("a policy's version", () => {
    const ref = (version: number, id = 'notes', text = '') => ({
      id,
      version,
      digest: digestJson(text),
    });

    test('never goes down, for one server, owner and id', async () => {
      const [{ ledger: one, manifest }, { ledger: other }] = await gates();
      const note = (owner: string, policy) => other.notePolicy(manifest.name, owner, policy);
      await one.notePolicy(manifest.name, 'provider', ref(3));
      const { code, message } = await refusal(() => note('provider', ref(2)));
      expect(code).toBe('policy_downgrade');
      expect(message).toContain(`acle policy reset notes --server ${manifest.name} --to 2 `);
      await note('provider', ref(3, 'notes', 'edited'));
      await note('provider', ref(1, 'other'));
      await note(BO.id, ref(1));
      await other.notePolicy(`${manifest.name}2`, 'provider', ref(1));
    });

    test('of one route is not missed at another, which never had one', async () => {
      const [{ ledger, manifest }] = await gates();
      const note = (policy, route) => noteProviderPolicy(ledger, manifest.name, policy, route);
      for (const start of [1, 2]) {
        expect(await note(ref(0, 'built-in'), 'open')).toBeUndefined();
        await note(ref(start), 'strict');
      }
      expect(await note(ref(0, 'built-in'), 'strict')).toBeDefined();
    });

    test('that is dropped is noticed until someone accepts that, and again after it is back', async () => {
      const [{ ledger, manifest }, { ledger: other }] = await gates();
      const note = (policy, at = ledger) => noteProviderPolicy(at, manifest.name, policy);
      const none = ref(0, 'built-in');
      expect([await note(none), await note(ref(3))]).toEqual([undefined, undefined]);
      expect(await note(none)).toMatchObject({ earlier: 'notes version 3' });
      await (await note(none))!.accept();
      expect(await note(none, other)).toBeUndefined();
      expect(await outcome(() => note(ref(2)))).toBe('policy_downgrade');
      await note(ref(3), other);
      expect(await note(none)).toMatchObject({ earlier: 'notes version 3' });
    });

    test.each([
      ['provider', 'provider', BO.id],
      ['host', BO.id, 'provider'],
    ] as const)('goes down by a recorded reset for the %s alone', async (owner, reset, kept) => {
      const [{ ledger: one, manifest }, { ledger: other }] = await gates();
      const note = (whose: string, version: number) =>
        outcome(() => other.notePolicy(manifest.name, whose, ref(version)));
      await Promise.all([note(reset, 5), note(kept, 5)]);
      const request = { owner, id: 'notes', to: 3, by: 'op', reason: '5 was wrong' };
      await one.resetPolicy(manifest.name, request);
      const codes = [await note(reset, 2), await note(reset, 3), await note(kept, 3)];
      expect(codes).toEqual(['policy_downgrade', 'ok', 'policy_downgrade']);
      expect(await outcome(() => one.resetPolicy(manifest.name, request))).toBe('usage');
      expect(await other.policyResets(manifest.name)).toEqual([
        { ...request, from: 5, at: time.now },
      ]);
    });
  });
}
