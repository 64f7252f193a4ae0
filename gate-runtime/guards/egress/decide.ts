import { isIP } from 'node:net';

import {
  coversEndpoint,
  intersectEndpoints,
  splitEndpoint,
} from '../../../src/core/manifest/endpoint.js';
import { isLocalHost, joinEndpoint, spaceOf, spellingsOf } from '../../sandbox/address.js';

/** The part of a manifest's entry that is open. Only the entry says what may be private. */
export interface Grant {
  readonly declared: string;
  readonly narrowed: string;
}

/** What is open at one moment. */
export interface EgressRules {
  readonly open: readonly Grant[];
  readonly blocked: readonly string[];
  readonly observing: boolean;
}

export interface Decision {
  readonly kind: 'declared' | 'observed' | 'blocked' | 'undeclared';
  /** The endpoint as the manifest spells it, which is the one to dial. */
  readonly endpoint: string;
}

export function grantsOf(declared: readonly string[], narrowed = declared): Grant[] {
  return declared.flatMap((entry) =>
    intersectEndpoints([entry], narrowed).map((part) => ({ declared: entry, narrowed: part })),
  );
}

/** Whether a connection may carry data now. It looks at names; dialling checks their addresses. */
export function decide(endpoint: string, rules: EgressRules): Decision {
  const { host, port } = splitEndpoint(endpoint);
  const spellings = spellingsOf(host).map((spelling) => joinEndpoint(spelling, port));
  const blockers = rules.blocked.filter((pattern) => spellings.some((it) => covers(pattern, it)));
  // A blocked endpoint is cut out of a wider pattern, but yields to one as narrow as itself.
  const open = rules.open.filter((grant) =>
    blockers.every((it) => coversEndpoint(it, grant.declared)),
  );
  const declared = spellings.find((it) =>
    open.some((grant) => covers(grant.declared, it) && coversEndpoint(grant.narrowed, it)),
  );
  if (declared !== undefined) return { kind: 'declared', endpoint: declared };
  if (blockers.length > 0) return { kind: 'blocked', endpoint };
  // Local services often trust whoever can reach them, so observing doesn't open them.
  return { kind: rules.observing && !isLocalHost(host) ? 'observed' : 'undeclared', endpoint };
}

/** Every pattern that is open or blocked. */
export function patternsOf({ open, blocked }: EgressRules): string[] {
  return [...open.map(({ narrowed }) => narrowed), ...blocked];
}

/** Whether the rules mention a host at all, on any port. */
export function mentions(rules: EgressRules, host: string): boolean {
  return patternsOf(rules).some((pattern) =>
    spellingsOf(host).some((it) => covers(pattern, joinEndpoint(it, splitEndpoint(pattern).port))),
  );
}

function covers(pattern: string, endpoint: string): boolean {
  if (pattern === endpoint) return true;
  const { host } = splitEndpoint(endpoint);
  if (isIP(host) === 0) return host !== 'localhost' && coversEndpoint(pattern, endpoint);
  return (
    pattern.startsWith('*:') && coversEndpoint(pattern, endpoint) && spaceOf(host) === 'public'
  );
}
