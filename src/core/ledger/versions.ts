import { AcleError } from '../errors/errors.js';
import { quote, suggest } from '../text/text.js';
import type { PolicyReset, Seen } from './ledger.js';

/** A Host names its own policies, so it must not be able to fill the ledger with them. */
export const MAX_POLICIES = 1000;

/**
 * Whether a version is the highest yet. The same version with other content is no downgrade: a
 * lease binds the digest, so the edit voids the leases issued before it.
 *
 * @throws `policy_downgrade`
 */
export function isNewest(server: string, owner: string, policy: Seen, seen: Seen[]): boolean {
  const { id, version } = policy;
  const highest = seen.find((other) => other.id === id)?.version ?? 0;
  if (version < highest) {
    const [whose, flag] = owner === 'provider' ? [owner, ''] : ['host', ' --host'];
    const reset = `acle policy reset ${id} --server ${server} --to ${version}${flag} --reason WHY`;
    const cause = `The ${whose} policy ${id} is version ${version}, but ${highest} was in force.`;
    const nextStep = `Raise its version, or have the gate's operator run "${reset}".`;
    throw new AcleError('policy_downgrade', `${cause} ${nextStep}`, { id, version, highest });
  }
  if (highest === 0 && version > 0 && seen.length >= MAX_POLICIES) throw tooManyPolicies(server);
  return version > highest;
}

export function tooManyPolicies(server: string): AcleError {
  const cause = `${MAX_POLICIES} policy ids have been used with ${server}.`;
  return new AcleError('limit_exceeded', `${cause} Use one of them again.`);
}

/**
 * The version that a reset lowers.
 *
 * @throws `usage` if there is none above the one asked for
 */
export function versionToReset(server: string, reset: PolicyReset, seen: Seen[]): number {
  const { owner, id, to } = reset;
  const highest = Math.max(0, ...seen.filter((one) => one.id === id).map((one) => one.version));
  if (highest > to) return highest;
  if (highest > 0) {
    const cause = `The highest version seen of ${id} is ${highest}`;
    throw new AcleError('usage', `${cause}, so version ${to} needs no reset.`);
  }
  const cause = `No ${owner} policy ${quote(id)} has been used with ${quote(server)} here.`;
  const near = suggest(id, new Set(seen.map((one) => one.id)));
  throw new AcleError('usage', cause + (near || ' Check the id, --server and --host.'));
}
