import { isIP } from 'node:net';

import { coversEndpoint, splitEndpoint } from '../../../src/core/manifest/endpoint.js';
import { joinEndpoint, spaceOf, spellingsOf } from './address.js';

/** What is open at one moment. */
export interface Terms {
  readonly open: readonly string[];
  readonly blocked: readonly string[];
  readonly observing: boolean;
}

export interface Decision {
  readonly kind: 'declared' | 'observed' | 'blocked' | 'undeclared';
  /** The endpoint as the manifest spells it, which is the one to dial. */
  readonly endpoint: string;
}

/** Whether a connection may carry data now. It looks at names; dialling checks their addresses. */
export function decide(endpoint: string, terms: Terms): Decision {
  const { host, port } = splitEndpoint(endpoint);
  const spellings = spellingsOf(host).map((spelling) => joinEndpoint(spelling, port));
  const blockers = terms.blocked.filter((pattern) => spellings.some((it) => covers(pattern, it)));
  // A blocked endpoint is cut out of a wider pattern, but yields to one as narrow as itself.
  const open = terms.open.filter((pattern) => blockers.every((it) => coversEndpoint(it, pattern)));
  const declared = spellings.find((it) => open.some((pattern) => covers(pattern, it)));
  if (declared !== undefined) return { kind: 'declared', endpoint: declared };
  if (blockers.length > 0) return { kind: 'blocked', endpoint };
  return { kind: terms.observing ? 'observed' : 'undeclared', endpoint };
}

/** Whether the terms mention a host at all, on any port. */
export function mentions(terms: Terms, host: string): boolean {
  return [...terms.open, ...terms.blocked].some((pattern) =>
    spellingsOf(host).some((it) => covers(pattern, joinEndpoint(it, splitEndpoint(pattern).port))),
  );
}

function covers(pattern: string, endpoint: string): boolean {
  if (pattern === endpoint) return true;
  const { host } = splitEndpoint(endpoint);
  if (isIP(host) === 0) return host !== 'localhost' && coversEndpoint(pattern, endpoint);
  return pattern.startsWith('*:') && coversEndpoint(pattern, endpoint) && spaceOf(host) === 'public';
}
