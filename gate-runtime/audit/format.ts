import { type Static, Type } from '@sinclair/typebox';

import { isNewer } from '../../src/core/config/format-version.js';
import { orUndefined } from '../../src/core/errors/errors.js';
import { TokenKind } from '../../src/core/identity/jws.js';
import { isObject, type JsonObject, textOf } from '../../src/core/json/json.js';
import { Digest } from '../../src/core/json/shape.js';

/** Of a chain's first entry, which speaks for all of them, and of each checkpoint. */
export const FORMAT = 1;

/** No chain has more entries than this in a row without a checkpoint. */
export const MAX_UNSIGNED = 1000;
/** No entry is older than one before it in its file by more than this. */
export const MAX_DISORDER_MS = 10_000;
export const MAX_LINE_BYTES = 4 * 2 ** 20;

/** An alias, since an interface would not be assignable to `JsonObject`. */
export type Place = {
  readonly chain: string;
  readonly seq: number;
  /** The digest of the entry's line, which the next entry holds as `prev`. */
  readonly hash: string;
};

export type Entry = JsonObject & {
  readonly seq: number;
  readonly time: string;
  readonly event: string;
};

/** Signs for the entry at a place, and through `prev` for every one before it. */
const Checkpoint = Type.Object({
  format: Type.Literal(FORMAT),
  chain: Type.String(),
  seq: Type.Integer({ minimum: 0 }),
  hash: Digest,
  time: Type.String(),
  /** The gate stopped in order, and nothing follows. */
  last: Type.Boolean(),
  /** Each entry has a MAC under the key that signed this. Absent in chains that have none. */
  macs: Type.Optional(Type.Boolean()),
});
export type Checkpoint = Static<typeof Checkpoint>;

export const CHECKPOINT = new TokenKind(
  'acle-checkpoint+jwt',
  Checkpoint,
  'checkpoint',
  'audit_invalid',
);

/** All of the line follows from what is signed, so even a chain's last line can't be edited. */
export function checkpointLine({ seq, hash, time }: Checkpoint, jws: string): string {
  return JSON.stringify({ seq: seq + 1, prev: hash, time, event: 'checkpoint', jws });
}

/** Nothing if the line is no entry. */
export function parseEntry(line: Buffer): Entry | undefined {
  const value = orUndefined((): unknown => JSON.parse(line.toString()));
  return isEntry(value) ? value : undefined;
}

/** Whether a file's first line, a chain's start or a checkpoint, claims a later format. */
export function opensNewer(line: Buffer): boolean {
  try {
    const first: unknown = JSON.parse(line.toString());
    const claims = isObject(first) ? textOf(first, 'jws')?.split('.')[1] : undefined;
    const signed: unknown = claims && JSON.parse(Buffer.from(claims, 'base64url').toString());
    return isNewer(first, FORMAT) || isNewer(signed, FORMAT);
  } catch {
    return false;
  }
}

function isEntry(value: unknown): value is Entry {
  if (!isObject(value)) return false;
  const { seq, time, event } = value;
  return Number.isSafeInteger(seq) && typeof time === 'string' && typeof event === 'string';
}
