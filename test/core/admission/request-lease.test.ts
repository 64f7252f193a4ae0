import { describe, expect, it } from 'vitest';

import type { Serving } from '../../../src/core/admission/context.js';
import {
  type LeaseContext,
  type Question,
  requestLease,
} from '../../../src/core/admission/request-lease.js';
import { AcleError } from '../../../src/core/errors/errors.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import { type Application, LEASE } from '../../../src/core/lease/lease.js';
import { INVALID_PARAMS } from '../../../src/core/mcp/message.js';
import { KEYS, openDesk, type Presenting } from '../../support/admission.js';
import { outcome, refusal } from '../../support/policy.js';

const UPDATE = ['update', { id: 'T-17' }] as const;
const APPROVAL = 'tools: { update: { approval: true } }';

/** The desk behind a stand-in for a gate, which notes what each request had it do. */
async function openGate(providerRules = '', hostRules = '') {
  const desk = await openDesk(providerRules, hostRules);
  const seen = {
    steps: [] as string[],
    questions: [] as Question[],
    applications: [] as Application[],
    kept: [] as (number | undefined)[],
  };
  const gate = {
    isPerCall: false as boolean,
    issuer: { issue: (applied) => (seen.applications.push(applied), desk.issue(applied)) },
    approve: async (question) => void seen.questions.push(question),
    obtain: async () => desk.instance,
    keep: (_instance, until) => void seen.kept.push(until),
  } satisfies LeaseContext<Serving>;

  async function ask(tool: string, args: JsonObject, changes: object = {}, how?: Presenting) {
    const { request } = await desk.application(tool, args);
    const { caller, call } = await desk.arrive(tool, args, how);
    const params = JSON.parse(JSON.stringify({ ...request, ...changes }));
    const steps = { begin: (step: string) => void seen.steps.push(step) };
    return requestLease(caller, call, params, gate, desk.trust, steps);
  }
  return { ...desk, gate, seen, ask };
}

describe('a request for a lease', () => {
  it('gets a lease for the proved key, and keeps the instance for as long as it lasts', async () => {
    const { ask, present, seen, world } = await openGate();
    const lease = await ask(...UPDATE);
    expect(LEASE.peek(lease).cnf).toEqual({ jkt: KEYS.host.id });
    expect(seen.steps).toEqual(['sender', 'bounds', 'state', 'workload', 'issue']);
    expect(seen.kept).toEqual([world.now + 60_000]);
    expect(seen.questions).toEqual([]);
    expect(seen.applications).toMatchObject([{ approved: false }]);
    expect(await outcome(() => present(...UPDATE, { lease }))).toBe('ok');
  });

  it('needs nobody to follow its steps', async () => {
    const { application, arrive, gate, trust } = await openGate(APPROVAL);
    const params = JSON.parse(JSON.stringify((await application(...UPDATE)).request));
    const { caller, call } = await arrive(...UPDATE);
    expect(await outcome(() => requestLease(caller, call, params, gate, trust))).toBe('ok');
  });

  it.each([
    ['no proof', { proof: null }],
    ['a proof of another body', { covering: { body: 'another' } }],
  ])('is refused with %s', async (_name, how) => {
    const { ask, seen } = await openGate();
    expect(await outcome(() => ask(...UPDATE, {}, how))).toBe('sender_mismatch');
    expect(seen.steps).toEqual(['sender']);
  });

  it('is refused if it has the wrong shape', async () => {
    const { ask } = await openGate();
    expect(await refusal(() => ask(...UPDATE, { confirmed: 'yes' }))).toMatchObject({
      code: INVALID_PARAMS,
      message: expect.stringMatching(/^Bad lease request: .*confirmed/),
    });
  });

  it("stops at the provider's bounds, before an instance is started", async () => {
    const { ask, seen } = await openGate(
      'tools: { update: { arguments: { /id: { equals: T-17 } } } }',
    );
    expect(await outcome(() => ask('update', { id: 'T-18' }))).toBe('out_of_bounds');
    expect(seen.steps.at(-1)).toBe('bounds');
    expect(await outcome(() => ask(...UPDATE))).toBe('ok');
  });

  it("is refused under an older version of the Host's policy", async () => {
    const { ask, world } = await openGate();
    const under = (version: number) =>
      outcome(() => ask(...UPDATE, { policy: { ...world.host.ref, version } }));
    expect(await under(2)).toBe('ok');
    expect(await under(1)).toBe('policy_downgrade');
  });

  it('is refused out of order, and names the step before it once that is done', async () => {
    const { ask, present, ledger } = await openGate(
      'workflows: { flow: { steps: [validate, update] } }',
    );
    expect(await outcome(() => ask(...UPDATE))).toBe('out_of_order');
    const validate = ['validate', { id: 'T-17' }] as const;
    const { claim } = await present(...validate, { lease: await ask(...validate) });
    await ledger.settle(claim, true);
    const lease = await ask(...UPDATE);
    expect(LEASE.peek(lease).after).toHaveLength(1);
    expect(await outcome(() => present(...UPDATE, { lease }))).toBe('ok');
  });

  it('allows one call if the instance serves only one', async () => {
    const { ask, gate } = await openGate();
    expect(LEASE.peek(await ask(...UPDATE)).boundary.calls).toBeGreaterThan(1);
    gate.isPerCall = true;
    expect(LEASE.peek(await ask(...UPDATE)).boundary.calls).toBe(1);
  });
});

describe('a request that needs approval', () => {
  it('shows the administrator the call, with every endpoint that it may reach', async () => {
    const { ask, seen, trust } = await openGate(APPROVAL);
    await ask(...UPDATE);
    const endpoints = ['*.desk.test:443', 'mail.test:25'];
    expect(seen.steps).toContain('approval');
    expect(seen.questions).toEqual([
      {
        ...{ subject: 'ana', tool: 'update', arguments: { id: 'T-17' }, endpoints },
        ...{ effects: { 'ticket.update': 2 }, rule: expect.stringContaining('update') },
        principal: expect.stringContaining('"ana"'),
      },
    ]);

    const server = { endpoints: ['log.test:443', 'mail.test:25'] };
    trust.signed = { ...trust.signed, manifest: { ...trust.signed.manifest, server } as never };
    await ask(...UPDATE);
    expect(seen.questions[1]!.endpoints.toSorted()).toEqual([...endpoints, 'log.test:443'].sort());
  });

  it('gets no instance and no lease without a yes', async () => {
    const { ask, gate, seen } = await openGate(APPROVAL);
    gate.approve = () => Promise.reject(new AcleError('approval_required', 'Nobody said yes.'));
    expect(await outcome(() => ask(...UPDATE, { confirmed: true }))).toBe('approval_required');
    expect(seen).toMatchObject({ applications: [], kept: [] });
  });
});

describe('a workload that is unfit', () => {
  type Gate = Awaited<ReturnType<typeof openGate>>;
  const drift = new AcleError('workload_mismatch', 'The tool has changed.');

  it.each<[string, string, string, (gate: Gate) => unknown]>([
    ['a changed tool', drift.code, '', (it) => ((it.world.drift = drift), it.ask(...UPDATE))],
    [
      'arguments off its schema',
      'arguments_invalid',
      '',
      (it) => it.ask('update', { id: 'T-17', force: 1 }),
    ],
    [
      'too weak an appraisal',
      'assurance_too_low',
      'tools: { update: { evidence: tpm } }',
      (it) => it.ask(...UPDATE),
    ],
  ])('is given back, and the Issuer is not asked: %s', async (_name, code, rules, ask) => {
    const gate = await openGate(rules);
    expect(await outcome(() => ask(gate))).toBe(code);
    expect(gate.seen).toMatchObject({ applications: [], kept: [undefined] });
  });
});
