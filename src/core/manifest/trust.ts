import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../base/errors.js';
import type { Home } from '../base/home.js';
import { canonicalJson } from '../base/json.js';
import { Records } from '../base/records.js';
import { quote } from '../base/text.js';
import { Anchor } from './signer.js';

const NAMESPACE = /^(\*|[A-Za-z0-9.-]+\/(\*|[A-Za-z0-9._-]+))$/;

const TrustedSigner = Type.Object({ namespace: Type.String(), ...Anchor.properties });
export type TrustedSigner = Static<typeof TrustedSigner>;

/** Each kind of trusted party has a folder of its own under `trust/`. */
const signers = new Records(['trust', 'signers'], TrustedSigner);

export async function trustedSigners(home: Home): Promise<TrustedSigner[]> {
  return (await signers.list(home)).sort((a, b) => a.namespace.localeCompare(b.namespace, 'en'));
}

export async function trustSigner(home: Home, entry: TrustedSigner): Promise<void> {
  checkNamespace(entry.namespace);
  await signers.put(home, keyOf(entry), entry);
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
