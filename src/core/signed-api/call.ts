import { Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { bearerToken } from '../identity/access-token.js';
import { type KeySet, TokenKind } from '../identity/jws.js';
import type { SigningKey } from '../identity/keys.js';
import { digestBytes, randomId } from '../json/digest.js';
import { closed, Digest } from '../json/shape.js';

/** Below the 30 s of the shortest default lease, so that a skewed clock is named as such. */
const WINDOW_MS = 20_000;

export const CALL = new TokenKind(
  'acle-call+jwt',
  closed({
    /** The keys that the caller has pinned for the service. No other service can take the call. */
    aud: Type.Array(Type.String()),
    path: Type.String(),
    body: Digest,
    iat: Type.Number(),
    jti: Type.String({ maxLength: 128 }),
  }),
  "caller's signature",
  'token_invalid',
);

export interface Call {
  readonly audience: readonly string[];
  readonly path: string;
  readonly body: string;
}

/** The `Authorization` header of one request from a gate to a Verifier or an Issuer. */
export function signCall({ audience, path, body }: Call, key: SigningKey, now: number): string {
  const claims = { aud: [...audience], path, body: digestBytes(body) };
  return `Bearer ${CALL.sign({ ...claims, iat: now / 1000, jti: randomId() }, key)}`;
}

/** Lets each signed call to one service in once. */
export class Callers {
  /** Ids in the order of their arrival, with the time at which each may be forgotten. */
  readonly #seen = new Map<string, number>();

  constructor(private readonly serviceKey: string) {}

  /** Checks all but the body, which is not read for a stranger. Gives the body's signed digest. */
  admit(authorization: string | undefined, path: string, clients: KeySet, now: number): string {
    const jws = bearerToken(authorization);
    if (jws === undefined) throw refuse('is not signed. Call through a gate.');
    const { kid } = CALL.header(jws);
    if (typeof kid !== 'string' || clients.get(kid) === undefined) {
      const advice = 'Pin the gate\'s key there with "acle trust add --role client".';
      throw refuse(`is signed by a key that the service does not trust. ${advice}`);
    }
    const { aud, iat, jti, ...signed } = CALL.verify(jws, clients);
    if (!aud.includes(this.serviceKey)) {
      const advice = 'If it was rotated, pin the new one at the gate with "acle trust add".';
      throw refuse(`is for a service with another key than ${this.serviceKey}. ${advice}`);
    }
    if (signed.path !== path) throw refuse('was signed for another route.');
    if (Math.abs(iat * 1000 - now) > WINDOW_MS) {
      const times = `${Math.floor(iat)}, and the service's clock says ${Math.floor(now / 1000)}`;
      throw refuse(`is dated ${times}. Set both machines' clocks, as with NTP.`);
    }
    this.#useUp(`${kid}.${jti}`, now);
    return signed.body;
  }

  #useUp(id: string, now: number): void {
    for (const [old, until] of this.#seen) {
      if (until >= now) break;
      this.#seen.delete(old);
    }
    if (this.#seen.has(id)) throw refuse('was made before. Sign each request anew.');
    this.#seen.set(id, now + 2 * WINDOW_MS);
  }
}

export function checkBody(body: Uint8Array, signedDigest: string): void {
  if (digestBytes(body) !== signedDigest) throw refuse('was signed for another body.');
}

function refuse(why: string): AcleError {
  return new AcleError('token_invalid', `The call ${why}`);
}
