import { BUILT_IN } from '../policy/policy.js';
import type { Ledger, Seen } from './ledger.js';

/**
 * Counts how often an operator has chosen to run with no policy, or has gone back to one. The count
 * is odd while that choice holds. It is stored as the version of an id that no policy can have,
 * because versions only rise and already reach every replica.
 */
const CHOICES = '(no policy)';

/** A server is about to run with no provider policy, although it last ran under one. */
export interface DroppedPolicy {
  /** Such as `notes version 3`. */
  readonly earlier: string;
  /** Records that the operator meant it. That holds until the server runs under a policy again. */
  accept(): Promise<void>;
}

/**
 * Records the provider policy that a server starts under. `route` is its name in a configuration of
 * several, where one manifest may be served both with a policy and without.
 *
 * @throws `policy_downgrade`
 */
export async function noteProviderPolicy(
  ledger: Ledger,
  server: string,
  policy: Seen,
  route = '',
): Promise<DroppedPolicy | undefined> {
  await ledger.notePolicy(server, 'provider', policy);
  const seen = await ledger.providerPolicies(server);
  const counter = CHOICES + route;
  const choices = seen.find(({ id }) => id === counter)?.version ?? 0;
  const wasAccepted = choices % 2 === 1;
  const count = (): Promise<void> =>
    ledger.notePolicy(server, 'provider', { id: counter, version: choices + 1 });
  if (policy.id !== BUILT_IN) {
    if (wasAccepted) await count();
    return undefined;
  }
  const policies = seen.filter(({ id }) => !id.startsWith(CHOICES));
  if (wasAccepted) return undefined;
  if (policies.length === 0) {
    // So that a policy which another route gets later is not taken for this one's.
    if (route !== '') await count();
    return undefined;
  }
  const earlier = policies.map(({ id, version }) => `${id} version ${version}`).join(', ');
  return { earlier, accept: count };
}

export function describeDropped(server: string, { earlier }: DroppedPolicy): string {
  return `${server} has no provider policy now, although it has run under ${earlier}.`;
}
