import { constants, gunzipSync } from 'node:zlib';

import { systemCode } from '../../../src/core/base/errors.js';
import { tooLarge } from './breach.js';

/* All text here is Latin-1, a character for each byte. */

const DEPTH = 3;
/** All readings of one request together may be this many times the limit. */
const WORK = 24;
const GZIP_MAGIC = '\x1f\x8b\x08';
/** What one try at a gzip stream counts as, so that a body of nothing but headers ends soon. */
const GZIP_TRY_BYTES = 64 * 1024;
const GZIP_RATIO = 1032;

const ESCAPE = /%([\da-f]{2})|((?:\\u[\da-f]{4}){1,2})|\\(["\\/bfnrt])/gi;
const SHORT_ESCAPES: Readonly<Record<string, string>> = {
  ...{ b: '\b', f: '\f', n: '\n' },
  ...{ r: '\r', t: '\t' },
};
/** Each is as long as the shortest value that is looked for. Line breaks may come within. */
const BASE64 = /[\w+/-][\w+/\r\n-]{10}[\w+/\r\n-]*/g;
const HEX = /[\da-f][\da-f\r\n]{15}[\da-f\r\n]*/gi;

export function asBytes(text: string): string {
  return Buffer.from(text).toString('latin1');
}

/**
 * The text, and what it decodes to under URL and JSON escapes, base64, hex and gzip, three deep.
 * @throws {Breach} if a gzip stream unpacks past `limit`, or there is too much to read
 */
export function* readingsOf(text: string, limit: number): Generator<string> {
  let allowance = Math.max(limit, GZIP_TRY_BYTES) * WORK;
  const spend = (bytes: number): void => {
    if ((allowance -= bytes) < 0) throw tooLarge(limit);
  };
  function* read(layer: string, depth: number): Generator<string> {
    let plain = layer;
    for (plain of unescapings(layer)) {
      spend(plain.length);
      yield plain;
      for (const inner of unzipped(plain, limit, spend)) yield* read(inner, depth + 1);
    }
    if (depth >= DEPTH) return;
    for (const inner of decodings(plain, BASE64, 'base64')) yield* read(inner, depth + 1);
    for (const inner of decodings(plain, HEX, 'hex')) yield* read(inner, depth + 1);
  }
  yield* read(text, 0);
}

/** The text itself, and then each layer of escapes undone. */
function* unescapings(text: string): Generator<string> {
  for (let [layer, count] = [text, 0]; ; count += 1) {
    yield layer;
    const inner = count < DEPTH ? layer.replace(ESCAPE, unescaped) : layer;
    if (inner.length === layer.length) return;
    layer = inner;
  }
}

/** A form writes a space as a plus. Taking the two for one saves reading everything twice. */
export function folded(text: string): string {
  return text.replaceAll('+', ' ');
}

function unescaped(_whole: string, byte?: string, units?: string, short = ''): string {
  if (byte !== undefined) return String.fromCharCode(parseInt(byte, 16));
  if (units === undefined) return SHORT_ESCAPES[short] ?? short;
  const codes = units.split(/\\u/i).slice(1);
  return asBytes(String.fromCharCode(...codes.map((code) => parseInt(code, 16))));
}

/** All runs are decoded as one, at each offset: where a value starts within its run is unknown. */
function* decodings(text: string, run: RegExp, encoding: 'base64' | 'hex'): Generator<string> {
  const [zeros, offsets] = encoding === 'hex' ? ['00', 2] : ['AAAA', 4];
  const runs = text
    .match(run)
    ?.join(zeros)
    .replace(/[\r\n]/g, '');
  for (let at = 0; runs !== undefined && at < offsets; at += 1) {
    yield Buffer.from(runs.slice(at), encoding).toString('latin1');
  }
}

function* unzipped(text: string, limit: number, spend: (bytes: number) => void): Generator<string> {
  let bytes: Buffer | undefined;
  for (let at = text.indexOf(GZIP_MAGIC); at >= 0; at = text.indexOf(GZIP_MAGIC, at + 1)) {
    spend(GZIP_TRY_BYTES);
    bytes ??= Buffer.from(text, 'latin1');
    const content = gunzipped(bytes.subarray(at), limit);
    if (content !== undefined) yield content.toString('latin1');
    // A stream that breaks only at its end may have cost nearly as much as a whole one.
    else spend(Math.min(limit, (bytes.length - at) * GZIP_RATIO) / 8);
  }
}

function gunzipped(bytes: Buffer, limit: number): Buffer | undefined {
  try {
    return gunzipSync(bytes, { maxOutputLength: limit, finishFlush: constants.Z_SYNC_FLUSH });
  } catch (error) {
    if (systemCode(error) === 'ERR_BUFFER_TOO_LARGE') throw tooLarge(limit);
    return undefined;
  }
}
