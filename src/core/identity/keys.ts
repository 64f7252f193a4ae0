import {
  createPrivateKey,
  createPublicKey,
  generateKeyPairSync,
  hkdfSync,
  type KeyObject,
} from 'node:crypto';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';

import { calculateJwkThumbprint } from 'jose/jwk/thumbprint';
import { type Static, Type } from '@sinclair/typebox';

import { reasonOf } from '../config/user-file.js';
import { AcleError, systemCode } from '../errors/errors.js';
import type { JsonObject } from '../json/json.js';
import { Shape } from '../json/shape.js';
import type { Home } from '../storage/home.js';
import { createFile, replaceFile } from '../storage/write-file.js';

/** Every role has its own key, so that no role's signature can stand for another's. */
export const ROLES = [
  'manifest',
  'authority',
  'verifier',
  'issuer',
  'gate',
  'host',
  'admin',
] as const;
export type Role = (typeof ROLES)[number];

export const PublicJwk = Type.Object({
  kty: Type.Literal('EC'),
  crv: Type.Literal('P-256'),
  x: Type.String(),
  y: Type.String(),
});
export type PublicJwk = Static<typeof PublicJwk>;
const jwkShape = new Shape(PublicJwk);

export interface PublicKey {
  /** The RFC 7638 thumbprint. */
  readonly id: string;
  readonly jwk: PublicJwk;
  readonly publicKey: KeyObject;
}

export interface SigningKey extends PublicKey {
  readonly privateKey: KeyObject;
}

/** A role's key from the home, made on first use. Racing processes end up with the same one. */
export async function homeKey(home: Home, role: Role): Promise<SigningKey> {
  const path = await keyPath(home, role);
  try {
    return await signingKey(createPrivateKey(await readFile(path)));
  } catch (error) {
    if (systemCode(error) !== 'ENOENT') {
      const cause = `Can't use the ${role} key ${path}: ${reasonOf(error)}.`;
      const advice = 'Restore it from a backup, or move it away to have a new one made.';
      throw new AcleError('input_unreadable', `${cause} ${advice}`);
    }
  }
  const { privateKey } = await generateKey();
  await createFile(path, privateKey.export({ type: 'pkcs8', format: 'pem' }), 0o600);
  return signingKey(createPrivateKey(await readFile(path)));
}

async function keyPath(home: Home, role: Role): Promise<string> {
  return join(await home.folder('keys'), `${role}.pem`);
}

export function publicPem({ publicKey }: PublicKey): string {
  return publicKey.export({ type: 'spki', format: 'pem' }).toString();
}

export async function generateKey(): Promise<SigningKey> {
  // Through PEM, since exporting a freshly generated KeyObject as a JWK can deadlock Node.
  const { privateKey } = generateKeyPairSync('ec', {
    namedCurve: 'P-256',
    publicKeyEncoding: { type: 'spki', format: 'pem' },
    privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
  });
  return signingKey(createPrivateKey(privateKey));
}

/** @throws if the value is not a P-256 public key */
export async function importPublicKey(value: unknown): Promise<PublicKey> {
  if (!jwkShape.matches(value)) throw new Error('not a P-256 key');
  const jwk = { kty: value.kty, crv: value.crv, x: value.x, y: value.y };
  const publicKey = createPublicKey({ key: jwk, format: 'jwk' });
  return { id: await calculateJwkThumbprint(jwk), jwk, publicKey };
}

async function signingKey(privateKey: KeyObject): Promise<SigningKey> {
  const jwk = createPublicKey(privateKey).export({ format: 'jwk' });
  return { ...(await importPublicKey(jwk)), privateKey };
}

/** A 256-bit secret for one purpose, which every holder of the gate key can work out (RFC 5869). */
export function deriveSecret({ privateKey }: SigningKey, purpose: string): Buffer {
  const scalar = Buffer.from(privateKey.export({ format: 'jwk' }).d ?? '', 'base64url');
  return Buffer.from(hkdfSync('sha256', scalar, 'acle fleet 1', purpose, 32));
}

export interface Rotation {
  readonly retired: PublicKey;
  readonly current: PublicKey;
}

/**
 * Replaces a role's key and destroys the old private half. The public half stays published unless
 * the key was `compromised`, since then nothing that it signed can be believed.
 */
export async function rotateKey(
  home: Home,
  role: Role,
  reason: 'routine' | 'compromised',
  endorse?: (rotation: { retired: SigningKey; current: PublicKey }) => Promise<void>,
): Promise<Rotation> {
  const path = await keyPath(home, role);
  const { withLock } = await import('../storage/lock.js');
  return withLock(path, async () => {
    const retired = await homeKey(home, role);
    // First, so that a crash between the two writes loses no key.
    if (reason === 'routine') {
      const folder = await retiredFolder(home, role);
      await replaceFile(join(folder, `${retired.id}.pem`), publicPem(retired), 0o600);
    }
    const current = await generateKey();
    if (reason === 'routine') await endorse?.({ retired, current });
    await replaceFile(path, current.privateKey.export({ type: 'pkcs8', format: 'pem' }), 0o600);
    return { retired, current };
  });
}

/** A role's public keys: the one in use, then the retired ones. */
export async function publishedKeys(home: Home, role: Role): Promise<PublicKey[]> {
  const { id, jwk, publicKey } = await homeKey(home, role);
  const folder = await retiredFolder(home, role);
  const names = (await readdir(folder)).filter((name) => /^[\w-]+\.pem$/.test(name)).sort();
  const retired = await Promise.all(names.map((name) => readRetired(join(folder, name))));
  return [{ id, jwk, publicKey }, ...retired.filter((key) => key.id !== id)];
}

function retiredFolder(home: Home, role: Role): Promise<string> {
  return home.folder('keys', 'retired', role);
}

async function readRetired(path: string): Promise<PublicKey> {
  try {
    return await importPublicKey(createPublicKey(await readFile(path)).export({ format: 'jwk' }));
  } catch (error) {
    const cause = `Can't use the retired key ${path}: ${reasonOf(error)}.`;
    throw new AcleError('input_unreadable', `${cause} Restore it from a backup, or remove it.`);
  }
}

const GATE_ROLES = ['gate', 'issuer', 'verifier'] as const;
type GateRole = (typeof GATE_ROLES)[number];

/** The keys that sign a gate's receipts, leases and appraisals. */
export type GateKeys = Readonly<Record<GateRole, readonly PublicKey[]>>;

/** A JWKS in which `acle_role` says what each key may sign. */
export function toJwks(keys: Partial<GateKeys>): JsonObject {
  const entries = GATE_ROLES.flatMap((role) =>
    (keys[role] ?? []).map(({ id, jwk }) => ({
      ...jwk,
      kid: id,
      alg: 'ES256',
      use: 'sig',
      acle_role: role,
    })),
  );
  return { keys: entries };
}
