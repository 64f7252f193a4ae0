import { compactVerify } from 'jose';
import { describe, expect, it } from 'vitest';

import { APPRAISAL } from '../../../src/core/attestation/appraisal.js';
import { digestBytes, digestJson } from '../../../src/core/json/digest.js';
import { LEASE, leaseRequestShape } from '../../../src/core/lease/lease.js';
import { GATE, KEYS, openDesk } from '../../support/admission.js';
import { outcome, policyOf, refusal } from '../../support/policy.js';

const UPDATE = ['update', { id: 'T-17' }] as const;
const APPROVAL = 'tools: { update: { approval: true } }';

describe('the Issuer', () => {
  it('binds caller, key, workload, boundary and both policies, in a JWS that jose accepts', async () => {
    const { application, issue, world, trust } = await openDesk('', 'tools: { purge: {} }');
    const applied = { ...(await application(...UPDATE)), after: ['earlier'] };
    const { payload, protectedHeader } = await compactVerify(
      await issue(applied),
      KEYS.issuer.publicKey,
    );
    expect(protectedHeader).toEqual({ alg: 'ES256', typ: 'acle-lease+jwt', kid: KEYS.issuer.id });
    const { name, code, instance, manifest } = world.claims;
    expect(JSON.parse(Buffer.from(payload).toString())).toMatchObject({
      ...{ format: 1, iss: `urn:acle:issuer:${KEYS.issuer.id}`, aud: GATE, manifest },
      ...{ sub: 'ana', sub_iss: trust.authority.issuer, cnf: { jkt: KEYS.host.id } },
      ...{ iat: world.now / 1000, exp: world.now / 1000 + 60, after: ['earlier'] },
      workload: { name, code, instance },
      appraisal: digestBytes(applied.appraisal),
      boundary: { tool: 'update', object: { value: 'T-17' }, effects: { 'ticket.update': 2 } },
      policies: { host: world.host.ref, provider: world.provider.ref },
    });
  });

  it("grants no more than the provider's policy, whatever the Host asks for", async () => {
    const rules = 'tools: { update: { risk: high, arguments: { /id: { equals: T-17 } } } }';
    const { lease } = await openDesk(rules);
    expect(LEASE.peek(await lease(...UPDATE)).boundary).toMatchObject({ risk: 'high', calls: 1 });
    expect(await outcome(() => lease('update', { id: 'T-18' }))).toBe('out_of_bounds');
  });

  it('gives a gate no lease for a call that a rule keeps for Hosts', async () => {
    const { lease } = await openDesk('tools: { update: { host: caller } }');
    expect(await outcome(() => lease(...UPDATE, { host: 'gate' }))).toBe('lease_required');
    expect(await outcome(() => lease(...UPDATE))).toBe('ok');
  });

  it("marks a gate's own lease, which no request can then present", async () => {
    const { lease, present } = await openDesk();
    const presenting = async (host?: 'gate') =>
      present(...UPDATE, { lease: await lease(...UPDATE, { host }) });
    expect(await outcome(() => presenting('gate'))).toBe('sender_mismatch');
    expect(await outcome(() => presenting())).toBe('ok');
  });

  it('checks the token itself', async () => {
    const { lease, tokenFor } = await openDesk();
    const token = tokenFor({}, KEYS.stranger);
    expect(await outcome(() => lease(...UPDATE, { token }))).toBe('token_invalid');
  });

  it("takes only its Verifier's unexpired pass, for this manifest and policy", async () => {
    const { application, issue, world } = await openDesk();
    const applied = await application(...UPDATE);
    const claims = APPRAISAL.peek(applied.appraisal);
    const given = (changes: object, key = KEYS.verifier) =>
      outcome(() =>
        issue({ ...applied, appraisal: APPRAISAL.sign({ ...claims, ...changes }, key) }),
      );
    expect(await given({})).toBe('ok');
    expect(await given({}, KEYS.gate)).toBe('workload_mismatch');
    expect(await given({ verdict: 'fail' })).toBe('assurance_too_low');
    expect(await given({ exp: world.now / 1000 })).toBe('appraisal_stale');
    const workload = { ...claims.workload, manifest: digestJson('another') };
    expect(await given({ workload })).toBe('workload_mismatch');
    world.provider = await policyOf('tools: { purge: { deny: true } }');
    expect(await given({})).toBe('policy_conflict');
  });

  it.each([
    ['provider', [APPROVAL, ''], 'approval_required'],
    ['host', ['', APPROVAL], 'ok'],
  ])("lets a yes at the Host settle only the Host's demand: %s", async (owner, rules, code) => {
    const { application, issue } = await openDesk(...rules);
    const applied = await application(...UPDATE);
    expect(await refusal(() => issue(applied))).toMatchObject({
      code: 'approval_required',
      details: { rule: expect.stringContaining(`${owner}.yaml:4`) },
    });
    const request = { ...applied.request, confirmed: true };
    expect(await outcome(() => issue({ ...applied, request }))).toBe(code);
    expect(await outcome(() => issue({ ...applied, approved: true }))).toBe('ok');
  });
});

describe('what is read from the wire', () => {
  it('is no lease request without each of its members', async () => {
    const { request } = await (await openDesk()).application(...UPDATE);
    expect(leaseRequestShape.matches(request)).toBe(true);
    for (const member of Object.keys(request)) {
      expect(leaseRequestShape.matches({ ...request, [member]: undefined })).toBe(false);
    }
  });

  it('is no lease with a claim missing, or with one that this acle would not enforce', async () => {
    const claims = LEASE.peek(await (await openDesk()).lease(...UPDATE));
    const changes = [{ format: 2 }, { more: 1 }, { cnf: {} }, { workload: {} }, { policies: {} }];
    for (const change of [
      ...changes,
      ...Object.keys(claims).map((key) => ({ [key]: undefined })),
    ]) {
      const jws = LEASE.sign({ ...claims, ...change }, KEYS.issuer);
      expect(await outcome(() => LEASE.peek(jws))).toBe('lease_invalid');
    }
  });
});
