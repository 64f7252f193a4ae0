import assert from 'node:assert/strict';
import { generateKeyPairSync, hash, sign } from 'node:crypto';
import { readFileSync } from 'node:fs';

import fc from 'fast-check';

import { attestationKey, endorsementKey } from '../../src/core/attestation/tpm/public-area.js';
import { verifyQuote } from '../../src/core/attestation/tpm/quote.js';
import { byteMutants, target, unlessRefused } from './target.js';

const read = (name: string) =>
  JSON.parse(readFileSync(new URL(`../vectors/tpm/${name}`, import.meta.url), 'utf8'));
const { quote, binding } = read('quote-1.json');
const bytesOf = (base64: string) => Buffer.from(base64, 'base64');
const PCRS = [0, 1, 2, 3, 4, 7, 11];
const WORDS = ['\0', '\0\0', '\0\x20', '\xff\xff', '\0\x10', '\0\x0b'];

/* The oracles are the layouts of the TPM 2.0 Library, Part 2, as patterns over hex. */
const sized = (most: number) =>
  `(?:${Array.from({ length: most + 1 }, (_, n) => `${n.toString(16).padStart(4, '0')}.{${2 * n}}`).join('|')})`;
const ECC_KEY = RegExp(`^.{4}0023000b(.{8})${sized(160)}00100018000b00030010${sized(32)}{2}$`);
const RSA_KEY = RegExp(
  `^.{4}0001000b(.{8})${sized(160)}00060080004300100800(?:00000000|00010001)0100.{512}$`,
);
const ATTEST = RegExp(
  `^ff5443478018${sized(160)}0020${binding.slice(7)}.{50}00000001000b` +
    `(?:029f08|039f0800|049f080000|059f08000000)0020${hash('sha256', bytesOf(quote.pcrs))}$`,
);

function keys(sample: Buffer, parse: typeof attestationKey, layout: RegExp, use: number) {
  return byteMutants([sample], WORDS).map((bytes) => () => {
    const key = unlessRefused(() => parse(bytes.toString('base64')));
    if (key === undefined) return false;
    const attributes = parseInt(layout.exec(bytes.toString('hex'))?.[1] ?? '0', 16);
    assert.equal(attributes & 0x70032, use | 0x10032, bytes.toString('hex'));
    assert.equal(bytes.readUInt16BE(), bytes.length - 2);
    assert.equal(key.id, hash('sha256', bytes.subarray(2)));
    return true;
  });
}

/** Damage to what a TPM signed, which must never pass. */
function damaged(member: 'signature' | 'pcrs') {
  const [key, sample] = [attestationKey(quote.key), bytesOf(quote[member])];
  return byteMutants([sample], WORDS).map((bytes) => () => {
    const changed = { ...quote, [member]: bytes.toString('base64') };
    const accepted = unlessRefused(() => verifyQuote(changed, key, binding, PCRS)) !== undefined;
    assert.equal(accepted, bytes.equals(sample), bytes.toString('hex'));
    return accepted;
  });
}

/** Damage that is then signed, so that it reaches the parser behind the signature check. */
function resigned() {
  const { privateKey, publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const key = { ...attestationKey(quote.key), publicKey };
  return byteMutants([bytesOf(quote.attest)], WORDS).map((bytes) => () => {
    const pair = sign('sha256', bytes, { key: privateKey, dsaEncoding: 'ieee-p1363' });
    const hex = `0018000b0020${pair.toString('hex', 0, 32)}0020${pair.toString('hex', 32)}`;
    const signature = Buffer.from(hex, 'hex').toString('base64');
    const changed = { ...quote, attest: bytes.toString('base64'), signature };
    const accepted = unlessRefused(() => verifyQuote(changed, key, binding, PCRS)) !== undefined;
    assert.equal(accepted, ATTEST.test(bytes.toString('hex')), bytes.toString('hex'));
    return accepted;
  });
}

const ENDORSEMENT_KEY = Buffer.from(
  `013a0001000b000300b20020${'83'.repeat(32)}00060080004300100800000000000100${'c5'.repeat(256)}`,
  'hex',
);

export const tpm = () =>
  target(
    fc.oneof(
      keys(bytesOf(quote.key), attestationKey, ECC_KEY, 0x40000),
      keys(ENDORSEMENT_KEY, endorsementKey, RSA_KEY, 0x20000),
      damaged('signature'),
      damaged('pcrs'),
      resigned(),
    ),
    (judge) => judge(),
  );
