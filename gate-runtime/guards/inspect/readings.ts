import { constants, inflateRawSync } from 'node:zlib';

import { systemCode } from '../../../src/core/errors/errors.js';
import { unescaped } from '../../../src/core/scan/escapes.js';
import { tooLarge } from './breach.js';

const DEPTH = 3;
/** All readings of one request together may be this many times the limit. */
const WORK = 24;
const GZIP_MAGIC = Buffer.from([0x1f, 0x8b, 0x08]);
/** What one try at a gzip stream counts as, so that a body of nothing but headers ends soon. */
const GZIP_TRY_BYTES = 64 * 1024;
const GZIP_RATIO = 1032;
const [LINE_FEED, RETURN] = [0x0a, 0x0d];

interface Alphabet {
  /** For each byte, whether a run goes on through it. Line breaks may come within one. */
  readonly has: Uint8Array;
  /** As long as the shortest value that is looked for. */
  readonly shortest: number;
}

const BASE64: Alphabet = { has: tableOf(/[\w+/\r\n-]/), shortest: 11 };
const HEX: Alphabet = { has: tableOf(/[\da-f\r\n]/i), shortest: 16 };

/** The text's UTF-8 as Latin-1, a character for each byte. */
export function asBytes(text: string): string {
  return Buffer.from(text).toString('latin1');
}

/**
 * The bytes, and what they decode to under URL, JSON and HTML escapes, base64, hex and gzip, three deep.
 * @throws {Breach} if a gzip stream unpacks past `limit`, or there is too much to read
 */
export function* readingsOf(bytes: Buffer, limit: number): Generator<Buffer> {
  let allowance = Math.max(limit, GZIP_TRY_BYTES) * WORK;
  const spend = (count: number): void => {
    if ((allowance -= count) < 0) throw tooLarge(limit);
  };
  function* read(layer: Buffer, depth: number): Generator<Buffer> {
    let plain = layer;
    for (plain of unescapings(layer)) {
      spend(plain.length);
      yield plain;
      for (const inner of unzipped(plain, limit, spend)) yield* read(inner, depth + 1);
    }
    if (depth >= DEPTH) return;
    for (const inner of decodings(plain)) yield* read(inner, depth + 1);
  }
  yield* read(bytes, 0);
}

/** The bytes themselves, and then each layer of escapes undone. */
function* unescapings(bytes: Buffer): Generator<Buffer> {
  let layer: Buffer | undefined = bytes;
  for (let count = 0; layer; count += 1) {
    yield layer;
    layer = count < DEPTH ? unescaped(layer) : undefined;
  }
}

/** All runs are decoded as one, at each offset: where a value starts within its run is unknown. */
function* decodings(bytes: Buffer): Generator<Buffer> {
  const runs = runsIn(bytes, BASE64);
  const base64 = runs.toString('latin1');
  for (let at = 0; base64 && at < 4; at += 1) yield Buffer.from(base64.slice(at), 'base64');
  const hex = runsIn(runs, HEX).toString('latin1');
  for (let at = 0; hex && at < 2; at += 1) yield Buffer.from(hex.slice(at), 'hex');
}

/** The long runs of an alphabet, one after another and without their line breaks. */
function runsIn(bytes: Buffer, { has, shortest }: Alphabet): Buffer {
  const runs = Buffer.allocUnsafe(bytes.length);
  let length = 0;
  for (let start = 0; start + shortest <= bytes.length;) {
    // Looking from the far end lets most of ordinary text be jumped over.
    let at = start + shortest - 1;
    while (at >= start && has[bytes[at] ?? 0] === 1) at -= 1;
    if (at < start) {
      for (at = start; at < bytes.length && has[bytes[at] ?? 0] === 1; at += 1) {
        const byte = bytes[at] ?? 0;
        if (byte !== LINE_FEED && byte !== RETURN) runs[length++] = byte;
      }
    }
    start = at + 1;
  }
  return runs.subarray(0, length);
}

function tableOf(pattern: RegExp): Uint8Array {
  return Uint8Array.from({ length: 256 }, (_, byte) => +pattern.test(String.fromCharCode(byte)));
}

function* unzipped(
  bytes: Buffer,
  limit: number,
  spend: (count: number) => void,
): Generator<Buffer> {
  for (let at = bytes.indexOf(GZIP_MAGIC); at >= 0; at = bytes.indexOf(GZIP_MAGIC, at + 1)) {
    spend(GZIP_TRY_BYTES);
    const content = gunzipped(bytes.subarray(at), limit);
    if (content !== undefined) yield content;
    // A stream that breaks only at its end may have cost nearly as much as a whole one.
    else spend(Math.min(limit, (bytes.length - at) * GZIP_RATIO) / 8);
  }
}

/** Node's gunzip gives nothing if other bytes follow the stream, as they do in a multipart body. */
function gunzipped(bytes: Buffer, limit: number): Buffer | undefined {
  try {
    const options = { maxOutputLength: limit, finishFlush: constants.Z_SYNC_FLUSH };
    return inflateRawSync(bytes.subarray(headerLength(bytes)), options);
  } catch (error) {
    if (systemCode(error) === 'ERR_BUFFER_TOO_LARGE') throw tooLarge(limit);
    return undefined;
  }
}

/** RFC 1952 §2.3: ten bytes, then extra fields, a name, a comment and a checksum, each if flagged. */
function headerLength(gzip: Buffer): number {
  const flags = gzip.readUInt8(3);
  let length = flags & 4 ? 12 + gzip.readUInt16LE(10) : 10;
  for (const flag of [8, 16]) if (flags & flag) length = gzip.indexOf(0, length) + 1 || gzip.length;
  return length + (flags & 2);
}
