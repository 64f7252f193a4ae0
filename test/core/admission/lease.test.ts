import { describe, expect, it } from 'vitest';

import { LEASE } from '../../../src/core/lease/lease.js';
import { GATE, KEYS, openDesk, type Presenting, reissued } from '../../support/admission.js';
import { outcome, policyOf, refusal } from '../../support/policy.js';

const UPDATE = ['update', { id: 'T-17' }] as const;

/** A desk with a reusable lease. `refuses` also shows that the lease is good as it was issued. */
async function leased() {
  const desk = await openDesk();
  const lease = await desk.lease(...UPDATE);
  const use = (how: Presenting = {}) => desk.present(...UPDATE, { lease, ...how });
  await use();
  const refuses = async (how: Presenting, code: string, words: RegExp) =>
    expect(await refusal(() => use(how))).toMatchObject({
      code,
      message: expect.stringMatching(words),
    });
  return { ...desk, jws: lease, claims: LEASE.peek(lease), use, refuses };
}

describe('2. the lease', () => {
  it('is needed above low risk, and the refusal names the rule', async () => {
    const desk = await openDesk('tools: { read: { risk: medium } }');
    expect(await refusal(() => desk.present(...UPDATE))).toMatchObject({
      code: 'lease_required',
      details: { risk: 'medium', rule: "the manifest's risk for the tool" },
    });
    expect(await outcome(() => desk.present('purge', {}))).toBe('lease_required');
    const { message } = await refusal(() => desk.present('read', { path: '/a' }));
    expect(message).toMatch(/"read" is medium risk.*provider\.yaml:4.*acle invoke/);
  });

  it("must be the Issuer's, unaltered", async () => {
    const { jws, refuses, claims } = await leased();
    await refuses({ lease: reissued(jws, {}, KEYS.stranger) }, 'lease_invalid', /not trusted/);
    await refuses({ lease: reissued(jws, { iss: 'urn:x' }) }, 'lease_invalid', /unknown Issuer/);
    const later = Buffer.from(JSON.stringify({ ...claims, exp: claims.exp + 1 }));
    const altered = jws.replace(/\..*\./, `.${later.toString('base64url')}.`);
    await refuses({ lease: altered }, 'lease_invalid', /altered/);
  });

  it('is not any other kind of token', async () => {
    const { token, refuses, appraiser } = await leased();
    for (const lease of [token, (await appraiser.fresh(0, 0)).jws]) {
      await refuses({ lease }, 'lease_invalid', /another kind of token/);
    }
  });

  it("stops working when its Issuer's key is unpinned, cached or not", async () => {
    const { issuerKeys, refuses } = await leased();
    issuerKeys.clear();
    await refuses({}, 'lease_invalid', /not trusted/);
  });

  it('is for one gate', async () => {
    const { jws, refuses } = await leased();
    await refuses({ lease: reissued(jws, { aud: `${GATE}/x` }) }, 'lease_invalid', /another gate/);
  });

  it('expires, before anything else is looked at', async () => {
    const { world, use, refuses } = await leased();
    world.now += 59_999;
    await use();
    world.now += 1;
    await refuses({ proof: null }, 'lease_expired', /has expired\. Ask for a new one/);
  });

  it('is for one subject of one authority', async () => {
    const { jws, tokenFor, refuses, use } = await leased();
    await use({ token: tokenFor() });
    await refuses({ token: tokenFor({ subject: 'bo' }) }, 'lease_invalid', /another subject/);
    const lease = reissued(jws, { sub_iss: 'https://other.test' });
    await refuses({ lease }, 'lease_invalid', /another subject/);
  });

  it('dies with the provider policy that it was issued under', async () => {
    const { world, refuses } = await leased();
    world.provider = await policyOf('tools: { purge: { deny: true } }');
    await refuses({}, 'lease_invalid', /issued under provider policy "desk" version 1/);
  });

  it('dies when a later Host policy has been seen', async () => {
    const { ledger, use, world, refuses } = await leased();
    const { principal, claim } = await use();
    await ledger.notePolicy(claim.server, principal.id, { ...world.host.ref, version: 2 });
    await refuses({}, 'policy_downgrade', /version 1, but 2 was in force/);
  });

  it.each([
    ['lease', (claims) => claims.jti],
    ['subject', (claims) => claims.sub],
    ['workload', (claims) => claims.workload.code],
    ['workload', (claims) => claims.workload.instance],
  ])('is revoked by %s, which spares other and later leases', async (by, valueIn) => {
    const { ledger, claims, use, refuses, world, lease } = await leased();
    await ledger.revoke('com.example/desk', { [by]: 'another' });
    await ledger.revoke('com.example/other', { [by]: valueIn(claims) });
    await use();
    await ledger.revoke('com.example/desk', { [by]: valueIn(claims) });
    await refuses({}, 'lease_revoked', new RegExp(`revoked by ${by}`));
    world.now += 1;
    await use({ lease: await lease(...UPDATE) });
  });
});

describe('3. the sender', () => {
  it.each<[string, Presenting, RegExp]>([
    ['no proof', { proof: null }, /no DPoP proof/],
    ['a proof by another key', { key: KEYS.stranger }, /bound to another key/],
    ['a proof for another lease', { covering: { lease: 'a.b.c' } }, /\(lth\)/],
    ['a proof for no lease', { covering: { lease: undefined } }, /\(lth\)/],
    ['a proof for another body', { covering: { body: '{}' } }, /\(bdh\)/],
    ['a proof for no body', { covering: { body: undefined } }, /\(bdh\)/],
    ['a proof for another token', { covering: { token: 'x' } }, /another access token/],
    ['a proof for another method', { covering: { method: 'GET' } }, /another HTTP method/],
    ['a proof for another URL', { covering: { url: 'https://x.test/mcp' } }, /--public-url/],
  ])('is refused with %s', async (_name, how, words) => {
    await (await leased()).refuses(how, 'sender_mismatch', words);
  });

  it('uses a proof once, for as long as it could be accepted', async () => {
    const { jws, arrive, use, refuses, world } = await leased();
    const lease = reissued(jws, { exp: world.now / 1000 + 1000 });
    world.now += 60_000;
    const { proof } = await arrive(...UPDATE, { lease });
    world.now -= 60_001;
    await refuses({ lease, proof }, 'sender_mismatch', /proofWindowSeconds/);
    world.now += 1;
    await use({ lease, proof });
    world.now += 120_000;
    await refuses({ lease, proof }, 'proof_replayed', /used before/);
    world.now += 1;
    await refuses({ lease, proof }, 'sender_mismatch', /proofWindowSeconds/);
  });

  it("can't have its proof used up by a request that the proof doesn't cover", async () => {
    const { jws: lease, arrive, present, use } = await leased();
    const { proof } = await arrive(...UPDATE, { lease });
    const other = () => present('update', { id: 'T-17', body: 'x' }, { lease, proof });
    expect(await outcome(other)).toBe('sender_mismatch');
    await use({ proof });
  });

  it('tells the ledger when the proof was made, which matters after a loss of its data', async () => {
    const { ledger, world, use } = await leased();
    const useProof = ledger.useProof.bind(ledger);
    const times: unknown[] = [];
    ledger.useProof = (id, expiresAt, madeAt) => (times.push(madeAt), useProof(id, expiresAt));
    await use();
    expect(times).toEqual([world.now]);
  });
});
