import { own } from '../json/json.js';
import { type Manifest, type Risk, type ToolProfile } from './format.js';
import { higherRisk } from './profile.js';

/**
 * The draft for a gate in front of another gate starts from what that gate's manifest declares.
 * Code, files and variables are left out: they are on the other gate's machine.
 */
export function inheritTerms(draft: Manifest, inner: Manifest, lowestRisk: Risk): Manifest {
  const tools = Object.entries(draft.tools).map(([name, drafted]): [string, ToolProfile] => {
    const declared = own(inner.tools, name);
    if (declared === undefined) return [name, drafted];
    const { reads: _reads, writes: _writes, ...terms } = declared;
    const { definition, alternates } = drafted;
    return [name, { ...terms, definition, alternates, risk: higherRisk(terms.risk, lowestRisk) }];
  });
  const endpoints = [...(draft.server?.endpoints ?? []), ...(inner.server?.endpoints ?? [])];
  return {
    ...draft,
    server: { ...draft.server, endpoints: [...new Set(endpoints)] },
    tools: Object.fromEntries(tools),
  };
}
