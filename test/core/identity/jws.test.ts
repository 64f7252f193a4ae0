import { createHmac } from 'node:crypto';

import { Type } from '@sinclair/typebox';
import { CompactSign, compactVerify, EmbeddedJWK, jwtVerify } from 'jose';
import { describe, expect, it, vi } from 'vitest';

import { keySet, TokenKind } from '../../../src/core/identity/jws.js';
import { generateKey } from '../../../src/core/identity/keys.js';
import { makeProof } from '../../../src/core/identity/proof.js';

const KIND = new TokenKind('t+jwt', Type.Object({ n: Type.Number() }), 'token', 'token_invalid');
const key = await generateKey();
const keys = keySet(key);
const encode = (value: unknown) => Buffer.from(JSON.stringify(value)).toString('base64url');

function byJose(header: object, claims = '{"n":1}') {
  return new CompactSign(Buffer.from(claims))
    .setProtectedHeader({ alg: 'ES256', typ: 't+jwt', kid: key.id, ...header })
    .sign(key.privateKey, { crit: { x: true } });
}

describe('a JWS', () => {
  it('is read by jose, and reads what jose wrote', async () => {
    for (let n = 0; n < 100; n += 1) {
      const { payload } = await compactVerify(KIND.sign({ n }, key), key.publicKey);
      expect(Buffer.from(payload).toString()).toBe(`{"n":${n}}`);
      expect(KIND.verify(await byJose({}, `{"n":${n}}`), keys)).toEqual({ n });
    }
  });

  it('is, as a proof, what RFC 9449 describes', async () => {
    const subject = { method: 'POST', url: 'https://gate.test/mcp?x#y', token: 'abc' };
    const proof = makeProof(subject, key, Date.now());
    const { payload } = await jwtVerify(proof, EmbeddedJWK, { typ: 'dpop+jwt' });
    const ath = 'ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0';
    expect(payload).toMatchObject({ htm: 'POST', htu: 'https://gate.test/mcp', ath });
  });

  it('is refused with any one character changed', () => {
    const jws = KIND.sign({ n: 1 }, key);
    for (let at = 0; at < jws.length; at += 1) {
      const changed = jws.slice(0, at) + String.fromCharCode(jws.charCodeAt(at) ^ 1);
      expect(() => KIND.verify(changed + jws.slice(at + 1), keys)).toThrow(/^The token/);
    }
  });

  it('is refused unsigned, or with an HMAC of the public key', () => {
    const signed = (alg: string) =>
      `${encode({ alg, typ: 't+jwt', kid: key.id })}.${encode({ n: 1 })}`;
    const pem = key.publicKey.export({ type: 'spki', format: 'pem' });
    const mac = createHmac('sha256', pem).update(signed('HS256')).digest('base64url');
    expect(() => KIND.verify(`${signed('none')}.`, keys)).toThrow(/not signed with ES256/);
    expect(() => KIND.verify(`${signed('HS256')}.${mac}`, keys)).toThrow(/not signed with ES256/);
  });

  it.each([
    [{ typ: 'other+jwt' }, undefined, /another kind of token/],
    [{ kid: 'other' }, undefined, /not trusted/],
    [{ crit: ['x'], x: 1 }, undefined, /header extension/],
    [{}, '{"n":"1"}', /can't read/],
    [{}, '{"n":1,"n":2}', /damaged/],
  ])('is refused with the header %j and the claims %s', async (header, claims, words) => {
    const jws = await byJose(header, claims);
    expect(() => KIND.verify(jws, keys)).toThrow(words);
  });
});

describe('a token of this process', () => {
  it('counts only for the key that made it, and only as it was made', async () => {
    const other = await generateKey();
    for (const make of ['sign', 'signForSelf'] as const) {
      const [one, two] = [1, 2].map((n) => KIND[make]({ n }, key, { kid: key.id }));
      expect(KIND.verify(one, keys)).toEqual({ n: 1 });
      expect(() => KIND.verifyWith(one, other)).toThrow('altered');
      const posing = KIND[make](
        { n: 1 },
        { ...key, privateKey: other.privateKey },
        { kid: key.id },
      );
      expect(() => KIND.verify(posing, keys)).toThrow('altered');
      const swapped = one.split('.').with(1, two.split('.')[1]).join('.');
      expect(() => KIND.verify(swapped, keys)).toThrow('altered');
      expect(KIND.peek(swapped)).toEqual({ n: 2 });
    }
  });

  it('is still good once many others have followed it', () => {
    const [first] = Array.from({ length: 200 }, (_, n) => KIND.sign({ n }, key));
    expect(KIND.verify(first, keys)).toEqual({ n: 0 });
  });

  it('is good in another process only if it was signed', async () => {
    const [signed, own] = [
      KIND.sign({ n: 1 }, key),
      KIND.signForSelf({ n: 1 }, key, { kid: key.id }),
    ];
    // A second copy of the module stands in for that process.
    vi.resetModules();
    const elsewhere = await import('../../../src/core/identity/jws.js');
    const kind = new elsewhere.TokenKind(
      't+jwt',
      Type.Object({ n: Type.Number() }),
      'token',
      'token_invalid',
    );
    expect(() => kind.verify(own, keys)).toThrow('altered');
    kind.signForSelf({ n: 1 }, key, { kid: key.id });
    expect(() => kind.verify(own, keys)).toThrow('altered');
    expect(kind.verify(signed, keys)).toEqual({ n: 1 });
  });
});
