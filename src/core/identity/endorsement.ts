import { Type } from '@sinclair/typebox';

import { orUndefined } from '../errors/errors.js';
import { textOf } from '../json/json.js';
import type { Home } from '../storage/home.js';
import { Records } from '../storage/records.js';
import { type KeySet, TokenKind } from './jws.js';
import { importPublicKey, PublicJwk, type PublicKey, type SigningKey } from './keys.js';

/** A gate key's word, given as it is retired, for the key that follows it. */
const ENDORSEMENT = new TokenKind(
  'acle-endorsement+jwt',
  Type.Object({ format: Type.Literal(1), next: PublicJwk }),
  'endorsement',
  'signer_untrusted',
);

const MAX_CHAIN = 100;

/** By the id of the endorsed key. They lie with the keys, which an operator copies to each replica. */
const stored = new Records(['keys', 'endorsements'], Type.Object({ jws: Type.String() }));

export function endorse(home: Home, retired: SigningKey, current: PublicKey): Promise<void> {
  const jws = ENDORSEMENT.sign({ format: 1, next: current.jwk }, retired);
  return stored.put(home, current.id, { jws });
}

/** Those that lead to a key, newest first. The chain ends where a key was compromised. */
export async function endorsementsOf(home: Home, key: PublicKey): Promise<string[]> {
  const chain: string[] = [];
  for (let id: string | undefined = key.id; id && chain.length < MAX_CHAIN;) {
    const { jws }: { jws?: string } = (await stored.get(home, id)) ?? {};
    if (jws !== undefined) chain.push(jws);
    id = jws && textOf(ENDORSEMENT.header(jws), 'kid');
  }
  return chain;
}

/** The new keys that a chain, newest first, leads to from known ones. Each comes with its endorser. */
export async function endorsedKeys(
  chain: readonly string[],
  known: KeySet,
): Promise<{ key: PublicKey; by: string }[]> {
  const found: { key: PublicKey; by: string }[] = [];
  const keys: KeySet = {
    get: (id) => known.get(id) ?? found.find(({ key }) => key.id === id)?.key,
  };
  for (const jws of chain.slice(0, MAX_CHAIN).reverse()) {
    const next = orUndefined(() => ENDORSEMENT.verify(jws, keys).next);
    const key = next && (await importPublicKey(next).catch(() => undefined));
    if (key && !keys.get(key.id))
      found.push({ key, by: textOf(ENDORSEMENT.header(jws), 'kid') ?? '' });
  }
  return found;
}
