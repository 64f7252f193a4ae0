import assert from 'node:assert/strict';
import { sign } from 'node:crypto';

import { Type } from '@sinclair/typebox';
import fc from 'fast-check';
import { compactVerify } from 'jose';

import { CHECKPOINT, checkpointLine } from '../../gate-runtime/audit/format.js';
import { ChainCheck } from '../../gate-runtime/audit/verify-chain.js';
import { keySet, TokenKind } from '../../src/core/identity/jws.js';
import { generateKey } from '../../src/core/identity/keys.js';
import { digestBytes } from '../../src/core/json/digest.js';
import { byteMutants, mutants, target, unlessRefused } from './target.js';

const KIND = new TokenKind('a+jwt', Type.Object({ sub: Type.String() }), 'token', 'token_invalid');
const WORDS = [
  ...['.', '=', ' ', '\n', '\r', '+', '/', 'A', '"', '\\', ',', '\xff', '\xef\xbb\xbf'],
  ...['"alg":"none",', '"crit":["b64"],"b64":false,', '"sub":"bo",', '"seq":0,', '"typ":"JWT",'],
];

/** A damaged token must never pass. One that was damaged and then signed must pass jose too. */
export async function jws() {
  const key = await generateKey();
  const [keys, token] = [keySet(key), KIND.sign({ sub: 'ana' }, key)];
  const parts = token.split('.', 2).map((part) => Buffer.from(part, 'base64url'));
  const resigned = (at: number) =>
    byteMutants([parts[at]], WORDS).map((bytes) => {
      const signed = parts.with(at, bytes).map((part) => part.toString('base64url'));
      const options = { key: key.privateKey, dsaEncoding: 'ieee-p1363' } as const;
      const signature = sign('sha256', Buffer.from(signed.join('.')), options);
      return { text: [...signed, signature.toString('base64url')].join('.'), isSigned: true };
    });
  const damaged = mutants([token], WORDS).map((text) => ({ text, isSigned: text === token }));
  const inputs = fc.oneof({ arbitrary: damaged, weight: 4 }, resigned(0), resigned(1));
  return target(inputs, async ({ text, isSigned }) => {
    const claims = unlessRefused(() => KIND.verify(text, keys));
    if (text === token) assert.deepEqual(claims, { sub: 'ana' });
    if (claims === undefined || text === token) return claims !== undefined;
    assert(isSigned, 'A damaged token passed');
    const { payload, protectedHeader } = await compactVerify(text, key.publicKey);
    assert.deepEqual([protectedHeader.typ, protectedHeader.kid], [KIND.typ, key.id]);
    const read = JSON.parse(new TextDecoder('utf-8', { fatal: true }).decode(payload));
    assert.equal(claims.sub, read.sub);
    return true;
  });
}

/** Whatever lines the check calls signed must be the gate's own, byte for byte. */
export async function auditLines() {
  const [key, chain, time] = [await generateKey(), 'c', '2026-01-01T00:00:00.000Z'];
  const lines: string[] = [];
  const prev = () => lines.at(-1) && digestBytes(lines.at(-1)!);
  const note = (event: string, more: object) =>
    lines.push(JSON.stringify({ seq: lines.length, prev: prev(), time, event, ...more }));
  const checkpoint = (last: boolean) => {
    const claims = { format: 1 as const, chain, seq: lines.length - 1, hash: prev()!, time, last };
    lines.push(checkpointLine(claims, CHECKPOINT.sign(claims, key)));
  };
  note('start', { format: 1, chain });
  checkpoint(false);
  note('intent', { call: 'a', subject: 'ana' });
  note('outcome', { call: 'a', outcome: 'ok' });
  checkpoint(true);

  const log = `${lines.join('\n')}\n`;
  const words = [...WORDS, ...lines.map((line) => `${line}\n`)];
  const [files, keys] = [{ id: chain, segments: ['log'] }, keySet(key)];
  return target(byteMutants([Buffer.from(log)], words), async (bytes) => {
    const texts = bytes.toString('latin1').split('\n');
    const given = texts.map((text, at) => {
      const whole = at < texts.length - 1;
      return { bytes: Buffer.from(text, 'latin1'), path: 'log', number: at + 1, whole };
    });
    if (texts.at(-1) === '') given.pop();
    const check = await new ChainCheck(files, { keys }, []).run(given);
    const signed = check.fault === undefined ? check.entries - check.unsigned : 0;
    assert.deepEqual(texts.slice(0, signed), lines.slice(0, signed));
    const intact = check.fault === undefined && check.stopped;
    assert.equal(intact, texts.join('\n') === log);
    return intact;
  });
}
