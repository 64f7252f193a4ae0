import { describe, expect, it } from 'vitest';

import { readmit } from '../../../src/core/admission/admit.js';
import { AcleError } from '../../../src/core/errors/errors.js';
import { digestJson } from '../../../src/core/json/digest.js';
import { LEASE } from '../../../src/core/lease/lease.js';
import { KEYS, openDesk, type Presenting, reissued } from '../../support/admission.js';
import { outcome, refusal } from '../../support/policy.js';

const READ = ['read', { path: '/a' }] as const;
const UPDATE = ['update', { id: 'T-17' }] as const;
const DRIFT = new AcleError('tool_drifted', 'It changed.');

describe('4. the workload', () => {
  it('is the instance that the lease names, alive and unchanged', async () => {
    const { world, present, lease: issue } = await openDesk();
    const lease = await issue(...UPDATE);
    const use = () => present(...UPDATE, { lease });
    await use();
    world.alive = false;
    expect((await refusal(use)).message).toMatch(/has ended.*Ask for a new lease/);
    Object.assign(world, { alive: true, unchanged: false });
    expect((await refusal(use)).message).toMatch(/not the process that was launched/);
    expect(await outcome(() => present(...READ))).toBe('workload_mismatch');
  });

  it('is looked at again after a slow appraisal', async () => {
    const { world, instance, present } = await openDesk();
    const appraise = instance.appraisal;
    instance.appraisal = (...args) => appraise(...args).finally(() => (world.unchanged = false));
    expect(await outcome(() => present(...READ))).toBe('workload_mismatch');
  });

  it.each([
    ['low', READ, 60_000],
    ['medium', UPDATE, 5000],
    ['high', ['purge', {}] as const, 200],
  ])('of a %s-risk call is appraised anew past its age', async (risk, [tool, args], ageMs) => {
    const { world, present, lease: issue, appraiser } = await openDesk();
    const issued = async () => (risk === 'low' ? undefined : issue(tool, args));
    const [first, second] = [await issued(), await issued()];
    const { digest } = await appraiser.fresh(0, 0);
    world.now += ageMs / 2;
    expect((await present(tool, args, { lease: first })).appraisal.digest).toBe(digest);
    world.now += ageMs / 2 + 1;
    expect((await present(tool, args, { lease: second })).appraisal.digest).not.toBe(digest);
    expect(world.appraisals).toBe(2);
  });

  it("is in the lease's state", async () => {
    const { world, present, lease: issue } = await openDesk();
    const lease = await issue(...UPDATE);
    world.claims = { ...world.claims, launch: digestJson('another') };
    world.now += 5001;
    expect(await refusal(() => present(...UPDATE, { lease }))).toMatchObject({
      code: 'workload_mismatch',
      message: expect.stringMatching(/state is not the one/),
    });
  });

  it.each(['evidence: tpm', 'confinement: full'])('meets a demand for %s', async (term) => {
    const { world, present } = await openDesk(`tools: { read: { ${term} } }`);
    world.claims.confinement = 'partial';
    await present('validate', { id: 'T-17' });
    expect(await refusal(() => present(...READ))).toMatchObject({
      code: 'assurance_too_low',
      message: expect.stringMatching(/Policy demands.*Rule: .*provider\.yaml:4/),
      details: { rule: expect.stringContaining('provider.yaml:4') },
    });
  });

  it('costs one appraisal for many calls at once', async () => {
    const { world, present } = await openDesk();
    await Promise.all(Array.from({ length: 100 }, () => present(...READ)));
    expect(world.appraisals).toBe(1);
  });
});

describe('5. discovery', () => {
  it('holds the lease, the caller and the live tool to the signed manifest', async () => {
    const { world, trust, present, lease: issue } = await openDesk();
    const [lease, other] = [await issue(...UPDATE), digestJson('another')];
    const use = (how: Presenting) => outcome(() => present(...UPDATE, { lease, ...how }));
    expect(await use({ manifest: trust.signed.digest })).toBe('ok');
    expect(await use({ manifest: other })).toBe('manifest_changed');
    expect(await use({ lease: reissued(lease, { manifest: other }) })).toBe('lease_invalid');
    world.drift = DRIFT;
    expect(await use({})).toBe('tool_drifted');
  });
});

describe('6. bounds', () => {
  const AMOUNT = 'tools: { update: { arguments: { /amount: { max: 100 } } } }';
  const paying = (amount: unknown) => ['update', { id: 'T-17', amount }] as const;

  it("keep a lease to its tool and object, and the call to the tool's schema", async () => {
    const { present, lease: issue } = await openDesk();
    const how = { lease: await issue(...UPDATE) };
    expect(await outcome(() => present(...paying(5), how))).toBe('ok');
    expect(await outcome(() => present('retitle', UPDATE[1], how))).toBe('out_of_bounds');
    expect(await outcome(() => present('update', { id: 'T-18' }, how))).toBe('out_of_bounds');
    expect(await outcome(() => present(...paying('five'), how))).toBe('arguments_invalid');
  });

  it.each([
    ['provider', [AMOUNT, '']],
    ['Host', ['', AMOUNT]],
  ])("of the %s's policy hold for every use of a lease", async (_owner, rules) => {
    const { present, lease: issue } = await openDesk(...rules);
    const how = { lease: await issue(...paying(1)) };
    expect(await outcome(() => present(...paying(100), how))).toBe('ok');
    expect(await outcome(() => present(...paying(101), how))).toBe('out_of_bounds');
  });

  it('hold for a call with no lease', async () => {
    const { present } = await openDesk('tools: { read: { arguments: { /path: { under: /a } } } }');
    expect(await outcome(() => present('read', { path: '/a/b' }))).toBe('ok');
    expect(await outcome(() => present('read', { path: '/ab' }))).toBe('out_of_bounds');
  });

  it.each([
    ['risk: high', 'lease_required'],
    ['approval: true', 'lease_required'],
    ['freshness: 1s', 'lease_required'],
    ['evidence: tpm', 'assurance_too_low'],
    ['arguments: { /body: { maxLength: 1 } }', 'lease_required'],
  ])(
    'with "%s" for large amounts are not dodged by a lease for a small one',
    async (term, code) => {
      const rule = `{ ${term}, unless: { arguments: { /amount: { max: 100 } } } }`;
      const { present, lease: issue } = await openDesk(`tools: { update: ${rule} }`);
      const how = { lease: await issue(...paying(1)) };
      expect(await outcome(() => present(...paying(100), how))).toBe('ok');
      expect(await outcome(() => present(...paying(101), how))).toBe(code);
    },
  );

  it('are not widened by a lease that a separate Issuer made too wide', async () => {
    const rules = `tools: { review: { risk: medium }, update: { approval: true } }
workflows: { flow: { steps: [validate, retitle] } }`;
    const { present, lease: issue } = await openDesk(rules);
    const weakened = async (tool: string, changes: object) => {
      const lease = await issue(tool, UPDATE[1], { approved: true });
      const boundary = { ...LEASE.peek(lease).boundary, ...changes };
      return outcome(() => present(tool, UPDATE[1], { lease: reissued(lease, { boundary }) }));
    };
    expect(await weakened('review', {})).toBe('ok');
    expect(await weakened('review', { risk: 'low' })).toBe('lease_required');
    expect(await weakened('update', {})).toBe('ok');
    expect(await weakened('update', { exact: undefined })).toBe('lease_required');
    expect(await weakened('update', { approval: {} })).toBe('lease_required');
    expect(await weakened('retitle', { steps: [] })).toBe('lease_required');
  });
});

describe('7. state', () => {
  it('lets one of 50 uses of a high-risk lease through', async () => {
    const { present, lease: issue } = await openDesk();
    const how = { lease: await issue('purge', {}) };
    const uses = Array.from({ length: 50 }, () => outcome(() => present('purge', {}, how)));
    expect((await Promise.all(uses)).sort()).toEqual([...Array(49).fill('lease_spent'), 'ok']);
  });

  it.each([
    ['full', 'ok'],
    ['none', 'budget_exhausted'],
  ])('leaves an effect for its request to charge only if that is seen: %s', async (level, code) => {
    const desk = await openDesk('', 'tools: { update: { budget: { calls: 1, per: 1h } } }');
    Object.assign(desk.world.claims, { confinement: level });
    const issued = await desk.lease(...UPDATE);
    const { boundary } = LEASE.peek(issued);
    const charges = boundary.charges.map((charge) => ({ ...charge, effect: 'ticket.update' }));
    const how = { lease: reissued(issued, { boundary: { ...boundary, charges } }) };
    await desk.present(...UPDATE, how);
    expect(await outcome(() => desk.present(...UPDATE, how))).toBe(code);
  });

  it('is untouched by a call that an earlier step refused', async () => {
    const rules = 'tools: { update: { risk: high, budget: { calls: 1, per: 1h } } }';
    const { present, lease: issue, world } = await openDesk(rules);
    const [lease, second] = [await issue(...UPDATE), await issue(...UPDATE)];
    await refusal(() => present(...UPDATE, { lease, key: KEYS.stranger }));
    await refusal(() => present('update', { id: 'T-17', body: 'x' }, { lease }));
    world.drift = DRIFT;
    await refusal(() => present(...UPDATE, { lease }));
    world.drift = undefined;
    const { claim } = await present(...UPDATE, { lease });
    expect(claim.lease).toMatchObject({ id: LEASE.peek(lease).jti, expiresAt: world.now + 30_000 });
    expect(await outcome(() => present(...UPDATE, { lease: second }))).toBe('budget_exhausted');
  });
});

describe('a later request of an admitted call', () => {
  async function admitted() {
    const desk = await openDesk();
    const lease = await desk.lease('purge', {});
    const first = await desk.present('purge', {}, { lease });
    const goOn = (how: Presenting = {}) =>
      outcome(async () => {
        const { caller, call } = await desk.arrive('purge', {}, { lease, ...how });
        await readmit(caller, call, first, desk.trust);
      });
    return { ...desk, goOn };
  }

  it('stays under its lease, spent and expired as that may be', async () => {
    const { goOn, world, lease } = await admitted();
    world.now += 31_000;
    expect(await goOn()).toBe('ok');
    expect(await goOn({ lease: undefined })).toBe('lease_required');
    expect(await goOn({ lease: await lease('purge', {}) })).toBe('lease_invalid');
    expect(await goOn({ key: KEYS.stranger })).toBe('sender_mismatch');
  });

  it('ends with a drift, a changed workload or a revocation', async () => {
    const { goOn, world, ledger } = await admitted();
    world.drift = DRIFT;
    expect(await goOn()).toBe('tool_drifted');
    world.unchanged = false;
    expect(await goOn()).toBe('workload_mismatch');
    await ledger.revoke('com.example/desk', { subject: 'ana' });
    expect(await goOn()).toBe('lease_revoked');
  });

  it('needs no lease if the call had none', async () => {
    const { present, arrive, trust } = await openDesk();
    const first = await present(...READ);
    const { caller, call } = await arrive(...READ, { proof: null });
    expect(await outcome(() => readmit(caller, call, first, trust))).toBe('ok');
  });
});
