import { createPublicKey } from 'node:crypto';
import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';

import { reasonOf } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import type { Home } from '../storage/home.js';
import { withLock } from '../storage/lock.js';
import { replaceFile } from '../storage/write-file.js';
import {
  generateKey,
  homeKey,
  importPublicKey,
  keyPath,
  type PublicKey,
  publicPem,
  type Role,
} from './keys.js';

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
): Promise<Rotation> {
  const path = await keyPath(home, role);
  return withLock(path, async () => {
    const retired = await homeKey(home, role);
    // First, so that a crash between the two writes loses no key.
    if (reason === 'routine') {
      const folder = await retiredFolder(home, role);
      await replaceFile(join(folder, `${retired.id}.pem`), publicPem(retired), 0o600);
    }
    const current = await generateKey();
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
