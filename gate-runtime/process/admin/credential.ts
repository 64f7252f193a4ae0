import { Type } from '@sinclair/typebox';

import { AcleError } from '../../../src/core/errors/errors.js';
import { bearerToken } from '../../../src/core/identity/access-token.js';
import { keySet, TokenKind } from '../../../src/core/identity/jws.js';
import type { PublicKey, SigningKey } from '../../../src/core/identity/keys.js';
import { closed } from '../../../src/core/json/shape.js';

/* The admin credential is signed by the home's admin key, so no caller's token can stand for it. */

const LIFETIME_SECONDS = 60;
const ADMIN = new TokenKind(
  'acle-admin+jwt',
  closed({ aud: Type.String(), exp: Type.Number() }),
  'admin credential',
  'token_invalid',
);

/** `gate` is the id of one gate process, so whatever else answers on its port gains nothing. */
export function adminCredential(gate: string, key: SigningKey, now: number): string {
  return ADMIN.sign({ aud: gate, exp: Math.floor(now / 1000) + LIFETIME_SECONDS }, key);
}

export function checkAdminCredential(
  header: string | undefined,
  gate: string,
  key: PublicKey,
  now: number,
): void {
  const refuse = (why: string): AcleError =>
    new AcleError(
      'token_invalid',
      `The admin credential ${why}. Run acle with the gate's own ACLE_HOME.`,
    );
  const jws = bearerToken(header);
  if (jws === undefined) throw refuse('is missing');
  const { aud, exp } = ADMIN.verify(jws, keySet(key));
  if (aud !== gate) throw refuse('is for another gate');
  if (now >= exp * 1000) throw refuse('has expired');
}
