import type { Principal } from '../identity/principal.js';
import { isArray, type JsonObject, objectOf, own } from '../json/json.js';
import { LISTS, type ListKind, signedForm } from '../manifest/pinned.js';
import { mayCall } from '../policy/compile.js';
import type { HostTerms } from './terms.js';

const KINDS: readonly ListKind[] = ['tools', 'prompts', 'resourceTemplates'];

export function listKindOf(method: string): ListKind | undefined {
  return KINDS.find((kind) => LISTS[kind].method === method);
}

/**
 * A gate's list, held to the manifest that this Host accepted, and without the tools that its
 * policy denies. `complete` is false if the gate listed something that the manifest does not have.
 */
export function signedList(
  kind: ListKind,
  result: JsonObject,
  revision: string,
  { signed, policy }: HostTerms,
  principal: Principal,
): { result: JsonObject; complete: boolean } {
  const listed = isArray(result[kind]) ? result[kind].map(objectOf) : [];
  const known = listed.flatMap((live) => {
    const name = live[LISTS[kind].key];
    if (typeof name !== 'string') return [];
    const pinned = own(signed.manifest[kind], name);
    const form = pinned && signedForm(pinned, live, revision);
    return form ? [{ name, form }] : [];
  });
  const shown = known.filter(({ name }) => kind !== 'tools' || mayCall(policy, name, principal));
  const entries = shown.map(({ form }) => form);
  return { result: { ...result, [kind]: entries }, complete: known.length === listed.length };
}
