import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { canonicalJson } from '../json/json.js';
import { openBundle } from '../signing/bundle.js';
import { Anchor, isNameFor } from '../signing/signer.js';
import type { Home } from '../storage/home.js';
import { Records } from '../storage/records.js';
import { quote } from '../text/text.js';
import { acceptedCopies } from './reference.js';

const NAMESPACE = /^(\*|[A-Za-z0-9.-]+\/(\*|[A-Za-z0-9._-]+))$/;

const TrustedSigner = Type.Object({
  namespace: Type.String(),
  ...Anchor.properties,
  /** Absent in a keyless signer's record from before a repository could be named. */
  pinsRepository: Type.Optional(Type.Boolean()),
});
export type TrustedSigner = Static<typeof TrustedSigner>;

/** Each kind of trusted party has a folder of its own under `trust/`. */
const signers = new Records(['trust', 'signers'], TrustedSigner);

export async function trustedSigners(home: Home): Promise<TrustedSigner[]> {
  return (await signers.list(home)).sort((a, b) => a.namespace.localeCompare(b.namespace, 'en'));
}

/**
 * An older record doesn't say which repository may call a reusable workflow. It is taken to mean,
 * for each accepted name, the repository that the accepted manifest came from.
 */
export async function acceptedRepositories(
  home: Home,
  record: TrustedSigner,
): Promise<TrustedSigner[]> {
  if ('key' in record.signer || record.pinsRepository) return [];
  const found: TrustedSigner[] = [];
  for (const { name, bundle } of await acceptedCopies(home)) {
    if (!inNamespace(record.namespace, name)) continue;
    // A bundle that can't be opened adds no trust, and fails by itself when its manifest loads.
    const { signer } = (await openBundle(bundle, name, []).catch(() => undefined)) ?? {};
    if (signer && 'repository' in signer && isNameFor(record.signer, signer)) {
      found.push({ ...record, namespace: name, signer });
    }
  }
  return found;
}

export async function trustSigner(home: Home, entry: TrustedSigner): Promise<void> {
  checkNamespace(entry.namespace);
  const pinsRepository = 'key' in entry.signer ? undefined : true;
  await signers.put(home, keyOf(entry), { ...entry, pinsRepository });
}

export async function distrustSigner(home: Home, entry: TrustedSigner): Promise<void> {
  await signers.remove(home, keyOf(entry));
}

/** A namespace is one name, `com.example/*` or `*`. Case counts, as in the MCP registry. */
export function inNamespace(namespace: string, name: string): boolean {
  return namespace.endsWith('*') ? name.startsWith(namespace.slice(0, -1)) : name === namespace;
}

export function checkNamespace(namespace: string): void {
  if (NAMESPACE.test(namespace)) return;
  const advice = "Write com.example/files for one name, or 'com.example/*' in quotes for many.";
  throw new AcleError('input_invalid', `${quote(namespace)} is not a namespace. ${advice}`);
}

function keyOf({ namespace, signer }: TrustedSigner): string {
  return canonicalJson([namespace, signer]);
}
