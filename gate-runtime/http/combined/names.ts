import { AcleError } from '../../../src/core/errors/errors.js';
import { digestJson } from '../../../src/core/json/digest.js';
import { quote } from '../../../src/core/text/text.js';
import type { Gate } from '../gate.js';

/** One server behind the combined endpoint. */
export interface Member {
  readonly served: { readonly gate: Gate };
  /** Its requests that have no answer yet. A reload or a stop waits for them. */
  open: number;
}

export type Members = ReadonlyMap<string, Member>;
export type NamedKind = 'tools' | 'prompts';

const MAX_LENGTH = 64;
const DIGEST_LENGTH = 8;

/** A name that clients would refuse is cut and cleaned, and ends in a digest of the whole. */
export function combinedName(server: string, name: string): string {
  const whole = `${server}__${name}`;
  const clean = whole.replace(/[^\w.-]/g, '_');
  if (clean === whole && whole.length <= MAX_LENGTH) return whole;
  const digest = digestJson([server, name]).slice(-DIGEST_LENGTH);
  return `${clean.slice(0, MAX_LENGTH - DIGEST_LENGTH - 1)}_${digest}`;
}

const known = new WeakMap<Gate, Record<NamedKind, ReadonlyMap<string, string>>>();

/** A server's own names, by their combined ones. */
function namesOf(server: string, gate: Gate): Record<NamedKind, ReadonlyMap<string, string>> {
  let names = known.get(gate);
  if (names === undefined) {
    const { tools, prompts = {} } = gate.manifest.manifest;
    const table = (signed: object): Map<string, string> =>
      new Map(Object.keys(signed).map((name) => [combinedName(server, name), name]));
    known.set(gate, (names = { tools: table(tools), prompts: table(prompts) }));
  }
  return names;
}

export function findNamed(
  members: Members,
  kind: NamedKind,
  combined: unknown,
): { server: string; gate: Gate; name: string } | undefined {
  if (typeof combined !== 'string') return undefined;
  for (const [server, { served }] of members) {
    const name = namesOf(server, served.gate)[kind].get(combined);
    if (name !== undefined) return { server, gate: served.gate, name };
  }
  return undefined;
}

/** @throws `usage` if two tools, or two prompts, would have one name */
export function checkNames(members: Members): void {
  for (const kind of ['tools', 'prompts'] as const) {
    const taken = new Map<string, string>();
    for (const [server, { served }] of members) {
      for (const name of Object.keys(served.gate.manifest.manifest[kind] ?? {})) {
        const [combined, place] = [combinedName(server, name), `${quote(name)} of ${server}`];
        const other = taken.get(combined);
        if (other !== undefined) {
          const cause = `The ${kind} ${other} and ${place} would both be ${quote(combined)}.`;
          throw new AcleError('usage', `${cause} Rename one of the servers.`);
        }
        taken.set(combined, place);
      }
    }
  }
}
