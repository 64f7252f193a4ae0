import type { Trust } from '../../src/core/admission/context.js';
import { needsInspection } from '../../src/core/manifest/inspection.js';
import { relaxedGuards } from '../../src/core/policy/settings.js';
import type { Source } from '../instances/server.js';

export const REMOTE_LIMITS =
  'The server is remote, so acle can neither measure nor confine it: evidence and confinement are "none".';
export const UNCONFINED_LIMITS =
  'The server runs unconfined: nothing limits its files or network, and confinement is "none".';
const UNINSPECTED =
  "This gate sees none of the server's requests, so it enforces no secret, request rule or flow.";

/** What a gate does not enforce on its server, in sentences. Every output repeats them. */
export function caveatsOf(source: Source, trust: Trust): string[] {
  const relaxed = relaxedGuards(trust.policy());
  const isBlind = source.kind === 'remote' || source.sandbox === 'unconfined';
  return [
    ...(source.kind === 'remote' ? [REMOTE_LIMITS] : []),
    ...(source.kind === 'launched' && source.sandbox === 'unconfined' ? [UNCONFINED_LIMITS] : []),
    ...(isBlind && needsInspection(trust.signed.manifest) ? [UNINSPECTED] : []),
    ...(relaxed.length > 0 ? [`Policy relaxes these guards: ${relaxed.join(', ')}.`] : []),
  ];
}
