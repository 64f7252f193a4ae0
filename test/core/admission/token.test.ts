import { describe, expect, it } from 'vitest';

import { authenticate } from '../../../src/core/admission/admit.js';
import { cachedAuthority } from '../../../src/core/admission/check-token.js';
import { GATE, KEYS, openDesk } from '../../support/admission.js';
import { outcome, refusal } from '../../support/policy.js';

const READ = ['read', { path: '/a' }] as const;
const UPDATE = ['update', { id: 'T-17' }] as const;

describe('1. the token', () => {
  it('admits a low-risk call by itself', async () => {
    const desk = await openDesk();
    const admitted = await desk.present(...READ, { proof: null });
    expect(admitted).toMatchObject({ tool: 'read', arguments: READ[1], lease: undefined });
    expect(admitted.principal.subject).toBe('ana');
    expect(admitted.claim).toMatchObject({ server: 'com.example/desk', lease: undefined });
  });

  it('must be the whole of a Bearer or DPoP header', async () => {
    const { trust, token } = await openDesk();
    const sending = (authorization?: string) => () =>
      authenticate({ method: 'POST', authorization, proof: undefined }, trust);
    for (const good of [`Bearer ${token}`, `bearer  ${token}`]) {
      expect(await outcome(sending(good))).toBe('ok');
    }
    for (const bad of [
      undefined,
      token,
      `Basic ${token}`,
      `xBearer ${token}`,
      `Bearer ${token} x`,
    ]) {
      const { code, message } = await refusal(sending(bad));
      expect([code, message]).toEqual([
        'token_invalid',
        expect.stringContaining('no access token'),
      ]);
    }
  });

  it('is refused from another key, for another gate, or once expired', async () => {
    const desk = await openDesk();
    const why = async (token: string) =>
      (await refusal(() => desk.present(...READ, { token }))).message;
    expect(await why(desk.tokenFor({}, KEYS.stranger))).toMatch(/not trusted/);
    expect(await why(desk.tokenFor({ audience: 'https://other.test/mcp' }))).toMatch(/other\.test/);
    const token = desk.tokenFor({ lifetimeSeconds: 1 });
    desk.world.now += 999;
    await desk.present(...READ, { token });
    desk.world.now += 1;
    expect(await why(token)).toMatch(/expired/);
  });
});

describe('a token that is bound to a key', () => {
  async function bound() {
    const desk = await openDesk();
    const { authority } = desk.trust;
    const verify = async (token: string) => ({
      ...(await authority.verify(token)),
      boundKey: KEYS.host.id,
    });
    desk.trust.authority = { ...authority, verify };
    return desk;
  }

  it('needs the DPoP scheme and a proof by that key, once', async () => {
    const desk = await bound();
    const read = (how: object) => outcome(() => desk.present(...READ, { scheme: 'DPoP', ...how }));
    expect(await read({ scheme: 'Bearer' })).toBe('token_invalid');
    expect(await read({ proof: null })).toBe('sender_mismatch');
    expect(await read({ key: KEYS.stranger })).toBe('sender_mismatch');
    const { proof } = await desk.arrive(...READ, { scheme: 'dpop' });
    expect(await read({ proof })).toBe('proof_replayed');
  });

  it('shares its proof with the lease, which the proof must still cover', async () => {
    const desk = await bound();
    const how = { scheme: 'DPoP', lease: await desk.lease(...UPDATE) };
    const uncovered = { ...how, covering: { lease: undefined } };
    expect(await outcome(() => desk.present(...UPDATE, uncovered))).toBe('sender_mismatch');
    expect(await outcome(() => desk.present(...UPDATE, how))).toBe('ok');
  });

  it('gets no lease for another key', async () => {
    const desk = await bound();
    const asking = () => desk.lease(...UPDATE, { sender: KEYS.stranger.id });
    expect(await outcome(asking)).toBe('sender_mismatch');
  });
});

describe('the cache of tokens', () => {
  async function counting() {
    const desk = await openDesk();
    const { authority, clock } = desk.trust;
    const asked: string[] = [];
    const verify = (token: string) => (asked.push(token), authority.verify(token));
    return { ...desk, asked, cached: cachedAuthority({ ...authority, verify }, clock) };
  }

  it('asks the authority again after a minute', async () => {
    const { cached, asked, token, world, trust } = await counting();
    expect(cached.issuer).toBe(trust.authority.issuer);
    await cached.verify(token);
    world.now += 59_999;
    expect((await cached.verify(token)).principal.subject).toBe('ana');
    expect(asked).toHaveLength(1);
    world.now += 1;
    await cached.verify(token);
    expect(asked).toHaveLength(2);
  });

  it('never outlasts a token, and keeps no refusal or other token in its place', async () => {
    const { cached, tokenFor, world } = await counting();
    const token = tokenFor({ lifetimeSeconds: 5 });
    await cached.verify(token);
    const other = tokenFor({ audience: `${GATE}/other` });
    expect(await outcome(() => cached.verify(other))).toBe('token_invalid');
    world.now += 5000;
    expect(await outcome(() => cached.verify(token))).toBe('token_invalid');
  });
});
