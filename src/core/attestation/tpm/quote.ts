import { hash, verify } from 'node:crypto';

import { type Static, Type } from '@sinclair/typebox';

import { closed, Shape } from '../../base/shape.js';
import type { TpmKey } from './public-area.js';
import { ALG, Reader, refusal } from './wire.js';

/** Firmware, its settings, option ROMs, boot loader, Secure Boot state and the kernel image. */
export const PCRS = [0, 1, 2, 3, 4, 7, 11] as const;
const SELECTION = PCRS.reduce<number>((mask, index) => mask | (1 << index), 0);
const PCR_BYTES = 32;

const TPM_GENERATED = 0xff544347;
const ATTEST_QUOTE = 0x8018;
const CLOCK_AND_FIRMWARE_BYTES = 17 + 8;

export const Base64 = Type.String({ pattern: '^[A-Za-z0-9+/]*={0,2}$', maxLength: 8192 });

/** TPM evidence. Each member holds the bytes of one file that tpm2-tools writes. */
export const Quote = closed({
  format: Type.Literal(1),
  /** TPM2B_PUBLIC */
  key: Base64,
  /** TPMS_ATTEST */
  attest: Base64,
  /** TPMT_SIGNATURE */
  signature: Base64,
  /** The values of {@link PCRS}, end to end. */
  pcrs: Base64,
});
export type Quote = Static<typeof Quote>;
const quoteShape = new Shape(Quote);

/** Values in hex, by the PCR's number. */
export type PcrValues = Record<string, string>;

export function readQuote(value: unknown): Quote {
  if (quoteShape.matches(value)) return value;
  throw refusal(
    `The TPM evidence is not in a form this acle reads (${quoteShape.explain(value)}).`,
  );
}

/** A `sha256:` digest in hex, as it goes into a quote's qualifying data. */
export function qualifyingData(binding: string): string {
  return binding.replace(/^sha256:/, '');
}

/**
 * Gives the PCR values that `key` quoted over `binding`. Whether key and values are to be trusted
 * is not checked. TPMS_ATTEST is in Part 2, section 10.12.
 */
export function verifyQuote(
  quote: Quote,
  key: TpmKey,
  binding: string,
  misbound = 'The quote is for other claims or another nonce.',
): PcrValues {
  const attest = Buffer.from(quote.attest, 'base64');
  checkSignature(attest, Buffer.from(quote.signature, 'base64'), key);

  const reader = new Reader(attest, 'quote');
  if (reader.uint(4) !== TPM_GENERATED) {
    throw refusal(
      "The quote lacks the TPM's magic number: it is outside data that the TPM signed.",
    );
  }
  if (reader.uint(2) !== ATTEST_QUOTE)
    throw refusal('The TPM signed something other than a quote.');
  reader.sized(); // qualifiedSigner
  if (reader.sized().toString('hex') !== qualifyingData(binding)) throw refusal(misbound);
  reader.bytes(CLOCK_AND_FIRMWARE_BYTES);
  checkSelection(reader);
  const digest = reader.sized();
  reader.end();
  return pcrValues(Buffer.from(quote.pcrs, 'base64'), digest);
}

function checkSignature(attest: Buffer, signature: Buffer, { publicKey }: TpmKey): void {
  const reader = new Reader(signature, "quote's signature");
  if (!reader.follows(ALG.ecdsa, ALG.sha256)) {
    throw refusal("The quote's signature is not ECDSA with SHA-256.");
  }
  const pair = Buffer.concat([reader.scalar(), reader.scalar()]);
  reader.end();
  if (!verify('sha256', attest, { key: publicKey, dsaEncoding: 'ieee-p1363' }, pair)) {
    throw refusal('The quote was altered: its signature does not match.');
  }
}

function checkSelection(reader: Reader): void {
  const oneBank = reader.uint(4) === 1 && reader.follows(ALG.sha256);
  const mask = oneBank ? [...reader.bytes(reader.uint(1))] : [];
  if (mask.reduceRight((sum, byte) => sum * 256 + byte, 0) !== SELECTION) {
    const cause = `The quote does not cover exactly PCRs ${PCRS.join(', ')} of the SHA-256 bank.`;
    throw refusal(`${cause} Check that the bank is on, with "tpm2_getcap pcrs".`);
  }
}

function pcrValues(values: Buffer, digest: Buffer): PcrValues {
  if (
    values.length !== PCRS.length * PCR_BYTES ||
    !hash('sha256', values, 'buffer').equals(digest)
  ) {
    throw refusal("The PCR values beside the quote don't match its digest.");
  }
  return Object.fromEntries(
    PCRS.map((index, at) => [index, values.toString('hex', at * PCR_BYTES, (at + 1) * PCR_BYTES)]),
  );
}
