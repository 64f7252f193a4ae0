import { hash, verify } from 'node:crypto';

import { type Static, Type } from '@sinclair/typebox';

import { closed, Shape } from '../../json/shape.js';
import { LAST_PCR } from './pcrs.js';
import type { TpmKey } from './public-area.js';
import { ALG, Reader, refusal } from './wire.js';

const PCR_BYTES = 32;

const TPM_GENERATED = 0xff544347;
const ATTEST_QUOTE = 0x8018;
const CLOCK_AND_FIRMWARE_BYTES = 17 + 8;

export const Base64 = Type.String({ pattern: '^[A-Za-z0-9+/]*={0,2}$', maxLength: 8192 });

/** TPM evidence. Each member in base64 holds the bytes of one file that tpm2-tools writes. */
export const Quote = closed({
  format: Type.Literal(1),
  /** TPM2B_PUBLIC */
  key: Base64,
  /** TPMS_ATTEST */
  attest: Base64,
  /** TPMT_SIGNATURE */
  signature: Base64,
  /** The values of the PCRs that `attest` selects, end to end. */
  pcrs: Base64,
  /** The TPM calls itself a simulator. It doesn't sign that, so a Verifier has signs of its own too. */
  simulated: Type.Optional(Type.Literal(true)),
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
 * Gives the PCR values that `key` quoted over `binding`, which must include the `required` ones.
 * Whether key and values are to be trusted is not checked.
 * TPMS_ATTEST is in Part 2, section 10.12.
 */
export function verifyQuote(
  quote: Quote,
  key: TpmKey,
  binding: string,
  required: readonly number[],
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
  const selected = readSelection(reader, required);
  const digest = reader.sized();
  reader.end();
  return pcrValues(selected, Buffer.from(quote.pcrs, 'base64'), digest);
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

function readSelection(reader: Reader, required: readonly number[]): number[] {
  const oneBank = reader.uint(4) === 1 && reader.follows(ALG.sha256);
  const mask = oneBank ? [...reader.bytes(reader.uint(1))] : [];
  const selected = mask.flatMap((byte, at) =>
    [0, 1, 2, 3, 4, 5, 6, 7].filter((bit) => (byte >> bit) & 1).map((bit) => at * 8 + bit),
  );
  if (selected.length === 0 || selected.some((pcr) => pcr > LAST_PCR)) {
    const cause = `The quote does not cover PCRs from 0 to ${LAST_PCR} of the SHA-256 bank alone.`;
    throw refusal(`${cause} Check that the bank is on, with "tpm2_getcap pcrs".`);
  }
  if (required.every((pcr) => selected.includes(pcr))) return selected;
  const cause = 'The quote does not cover every PCR that the TPM was enrolled with.';
  throw refusal(`${cause} Start the gate with --tpm-pcrs ${required.join()}.`);
}

function pcrValues(selected: readonly number[], values: Buffer, digest: Buffer): PcrValues {
  if (
    values.length !== selected.length * PCR_BYTES ||
    !hash('sha256', values, 'buffer').equals(digest)
  ) {
    throw refusal("The PCR values beside the quote don't match its digest.");
  }
  return Object.fromEntries(
    selected.map((index, at) => [
      index,
      values.toString('hex', at * PCR_BYTES, (at + 1) * PCR_BYTES),
    ]),
  );
}
