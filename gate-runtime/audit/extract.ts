import { type Static, Type } from '@sinclair/typebox';

import { AcleError, messageOf } from '../../src/core/errors/errors.js';
import { type KeySet, TokenKind } from '../../src/core/identity/jws.js';
import type { SigningKey } from '../../src/core/identity/keys.js';
import { digestJson } from '../../src/core/json/digest.js';
import { isArray, type Json, type JsonObject, objectOf } from '../../src/core/json/json.js';
import { AnyObject, Digest } from '../../src/core/json/shape.js';

const Claims = Type.Object({
  format: Type.Literal(1),
  time: Type.String(),
  /** What was asked for. The entries are all that matched. */
  filter: AnyObject,
  /** How many entries at the ends of the log's chains could not be verified. */
  unsigned: Type.Integer(),
  entries: Digest,
});

const EXTRACT = new TokenKind('acle-extract+jwt', Claims, 'extract', 'audit_invalid');

/** The entries stay readable, and the signature covers them by their digest. */
export function signExtract(
  entries: readonly JsonObject[],
  about: { filter: JsonObject; unsigned: number },
  key: SigningKey,
): JsonObject {
  const claims = {
    format: 1,
    time: new Date().toISOString(),
    ...about,
    entries: digestJson(entries),
  } as const;
  return { format: 1, entries, jws: EXTRACT.sign(claims, key) };
}

/** @throws `audit_invalid` unless one of the keys signed exactly these entries */
export function verifyExtract(
  document: Json,
  keys: KeySet,
): Omit<Static<typeof Claims>, 'entries'> & { entries: JsonObject[] } {
  const { entries, jws } = objectOf(document);
  if (typeof jws !== 'string' || !isArray(entries)) {
    throw new AcleError(
      'input_invalid',
      'That is no extract. Give what "acle audit export" wrote.',
    );
  }
  let claims: Static<typeof Claims>;
  try {
    claims = EXTRACT.verify(jws, keys);
  } catch (error) {
    const advice = 'Give --key what "acle key show --gate" prints at the gate now.';
    throw new AcleError('audit_invalid', `${messageOf(error)} ${advice}`);
  }
  if (claims.entries === digestJson(entries)) return { ...claims, entries: entries.map(objectOf) };
  throw new AcleError(
    'audit_invalid',
    'An entry of the extract was changed, added or removed. Ask for it again.',
  );
}
