import { isUtf8 } from 'node:buffer';
import {
  createHmac,
  type KeyObject,
  randomBytes,
  sign,
  timingSafeEqual,
  verify,
} from 'node:crypto';

import type { Static, TSchema } from '@sinclair/typebox';

import { formatOf, isNewer } from '../config/format-version.js';
import { AcleError, type ErrorCode } from '../errors/errors.js';
import { isObject, type JsonObject, stringifyJson } from '../json/json.js';
import { parseJson } from '../json/parse-json.js';
import { Shape } from '../json/shape.js';
import { quote } from '../text/text.js';
import type { PublicKey, SigningKey } from './keys.js';

/** How many of its own latest tokens of a kind a process knows again. */
const MAX_SIGNED = 64;

/** Only a process whose Host and gate talk to each other has one. */
let ownSecret: Buffer | undefined;

/** The keys that are trusted for one role, by thumbprint. */
export interface KeySet {
  get(id: string): PublicKey | undefined;
}

export function keySet(...keys: readonly PublicKey[]): KeySet {
  return new Map(keys.map((key) => [key.id, key]));
}

/**
 * One kind of ES256 compact JWS, with its own `typ` (RFC 8725 §3.11). Kinds that are signed or
 * checked on every call use `node:crypto`, which takes about half the time of WebCrypto.
 */
export class TokenKind<T extends TSchema> {
  readonly #shape: Shape<T>;
  /** By signature. Text that this process signed with a key needs no arithmetic to show that. */
  readonly #signed = new Map<string, { jws: string; key: KeyObject; claims?: Static<T> }>();
  /** One signer's header never changes. */
  #lastHeader: { segment: string; header: JsonObject } | undefined;

  constructor(
    readonly typ: string,
    claims: T,
    private readonly noun: string,
    private readonly code: ErrorCode,
  ) {
    this.#shape = new Shape(claims);
  }

  /** `keyHeader` says how the verifier finds the key. */
  sign(claims: Static<T> & JsonObject, key: SigningKey, keyHeader?: JsonObject): string {
    const signed = this.#input(claims, keyHeader ?? { kid: key.id });
    const options = { key: key.privateKey, dsaEncoding: 'ieee-p1363' } as const;
    const signature = sign('sha256', Buffer.from(signed), options).toString('base64url');
    const jws = `${signed}.${signature}`;
    if (this.#signed.size >= MAX_SIGNED)
      this.#signed.delete(this.#signed.keys().next().value ?? '');
    this.#signed.set(signature, { jws, key: key.privateKey });
    return jws;
  }

  /** Like {@link sign}, for a token that never leaves this process. No other will accept it. */
  signForSelf(claims: Static<T> & JsonObject, key: SigningKey, keyHeader: JsonObject): string {
    const signed = this.#input(claims, keyHeader);
    return `${signed}.${ownMac((ownSecret ??= randomBytes(32)), key.privateKey, signed).toString('base64url')}`;
  }

  /** Checks type, signature and shape. What the claims say, expiry included, is not checked. */
  verify(jws: string, keys: KeySet): Static<T> {
    const { kid } = this.header(jws);
    const key = typeof kid === 'string' ? keys.get(kid) : undefined;
    if (key === undefined) throw this.#refuse('was signed by a key that is not trusted for it');
    return this.verifyWith(jws, key);
  }

  /** The protected header, once its algorithm and type are known to be this kind's. */
  header(jws: string): JsonObject {
    const [segment] = this.#segments(jws);
    if (this.#lastHeader?.segment === segment) return this.#lastHeader.header;
    const header = this.#decode(segment);
    const { alg, typ, crit } = header;
    if (alg !== 'ES256') throw this.#refuse('is not signed with ES256');
    if (typ !== this.typ) {
      const actual = typeof typ === 'string' ? quote(typ, 40) : 'missing';
      throw this.#refuse(`is another kind of token: its typ is ${actual}, not "${this.typ}"`);
    }
    if (crit !== undefined) throw this.#refuse('demands a header extension that is unknown');
    this.#lastHeader = { segment, header };
    return header;
  }

  /** For a caller that took the key from {@link header}. */
  verifyWith(jws: string, { publicKey }: PublicKey): Static<T> {
    if (this.#isSignedBy(jws, publicKey)) return this.#claimsOf(jws);
    throw this.#refuse('was altered: its signature does not match');
  }

  /** The claims with no check of the signature: for display, never for a decision. */
  peek(jws: string): Static<T> {
    this.header(jws);
    return this.#claimsOf(jws);
  }

  #input(claims: JsonObject, keyHeader: JsonObject): string {
    return `${encode({ alg: 'ES256', typ: this.typ, ...keyHeader })}.${encode(claims)}`;
  }

  #isSignedBy(jws: string, key: KeyObject): boolean {
    const [header, payload, encoded] = this.#segments(jws);
    const own = this.#signed.get(encoded);
    if (own?.jws === jws && pointOf(own.key) === pointOf(key)) return true;
    const [signed, signature] = [`${header}.${payload}`, Buffer.from(encoded, 'base64url')];
    // Node decodes base64url leniently, which would let a changed last character pass.
    if (signature.toString('base64url') !== encoded) return false;
    const mac = ownSecret && ownMac(ownSecret, key, signed);
    if (mac?.length === signature.length) return timingSafeEqual(mac, signature);
    return verify('sha256', Buffer.from(signed), { key, dsaEncoding: 'ieee-p1363' }, signature);
  }

  #claimsOf(jws: string): Static<T> {
    const [, payload, encoded] = this.#segments(jws);
    const own = this.#signed.get(encoded);
    return own?.jws === jws ? (own.claims ??= this.#claims(payload)) : this.#claims(payload);
  }

  #claims(segment: string): Static<T> {
    const claims = this.#decode(segment);
    if (this.#shape.matches(claims)) return claims;
    if (isNewer(claims, formatOf(this.#shape.schema))) {
      throw this.#refuse('was written by a newer acle. Upgrade acle');
    }
    throw this.#refuse(`has claims that this acle can't read (${this.#shape.explain(claims)})`);
  }

  #segments(jws: string): [string, string, string] {
    const [header, payload, signature, extra] = jws.split('.', 4);
    if (header && payload && signature !== undefined && extra === undefined) {
      return [header, payload, signature];
    }
    throw this.#refuse('is not a compact JWS: three base64url parts joined by dots');
  }

  #decode(segment: string): JsonObject {
    try {
      const bytes = Buffer.from(segment, 'base64url');
      const value = parseJson(bytes.toString());
      if (isUtf8(bytes) && isObject(value)) return value;
    } catch {
      // Refused below, without the parser's words, which would quote the token.
    }
    throw this.#refuse('is damaged: a part of it is not a JSON object');
  }

  #refuse(why: string): AcleError {
    return new AcleError(this.code, `The ${this.noun} ${why}.`);
  }
}

function ownMac(secret: Buffer, key: KeyObject, signed: string): Buffer {
  return createHmac('sha256', secret)
    .update(`${pointOf(key)}.${signed}`)
    .digest();
}

const points = new WeakMap<KeyObject, string>();

/** Equal for the two halves of one key, whatever id either goes by. */
function pointOf(key: KeyObject): string {
  let point = points.get(key);
  if (point === undefined) {
    const { x, y } = key.export({ format: 'jwk' });
    points.set(key, (point = `${x ?? ''}.${y ?? ''}`));
  }
  return point;
}

function encode(value: JsonObject): string {
  return Buffer.from(stringifyJson(value)).toString('base64url');
}
