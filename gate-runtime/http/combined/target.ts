import type { Trust } from '../../../src/core/admission/context.js';
import { AcleError } from '../../../src/core/errors/errors.js';
import type { TokenAuthority } from '../../../src/core/identity/access-token.js';
import type { Gate } from '../gate.js';
import type { RouteTarget } from '../route.js';
import { CombinedConversation } from './conversation.js';
import { findNamed, type Members } from './names.js';

export { checkNames } from './names.js';

/** All of a gate's servers behind one URL. It admits nothing: each server's own gate does. */
export function combinedTarget(
  members: Members,
  urls: Trust['urls'],
  authority: TokenAuthority,
): RouteTarget {
  const gates = (): Gate[] => [...members.values()].map(({ served }) => served.gate);
  const [first] = gates();
  if (first === undefined) throw new AcleError('internal', 'A combined gate has no server.');
  return {
    // A token's check reads no more of it than the ledger and the clock, which all servers share.
    trust: { ...first.trust, urls, authority },
    document(name) {
      if (name === 'manifest') return { combined: true };
      return gates()[0]?.document(name);
    },
    converse: (channel, revision) => new CombinedConversation(members, channel, revision),
    inputSchemas(tool) {
      const found = findNamed(members, 'tools', tool);
      return found?.gate.inputSchemas(found.name);
    },
    servers: () => gates().map(({ parts }) => parts),
    wantsScope: (scope) => gates().some((gate) => gate.wantsScope(scope)),
    asServed(message) {
      const found = findNamed(members, 'tools', message.params?.['name']);
      if (found === undefined) return gates().map(({ trust }) => [trust.urls[0], message]);
      const params = { ...message.params, name: found.name };
      return [[found.gate.trust.urls[0], { ...message, params }]];
    },
  };
}
