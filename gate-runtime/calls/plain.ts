import type { Trust } from '../../src/core/admission/context.js';
import { digestJson } from '../../src/core/json/digest.js';
import type { JsonObject } from '../../src/core/json/json.js';
import { compileBoundary } from '../../src/core/policy/compile.js';
import type { Call } from '../../src/core/policy/conditions.js';
import { loadPolicy } from '../../src/core/policy/load.js';

/** The params of `acle/lease` for a call, or nothing if the call needs no lease. */
export type PlainHost = (call: Call) => Promise<JsonObject | undefined>;

/** A Host's first step, for callers who bring only a token. They have no policy of their own. */
export async function openPlainHost(trust: Trust): Promise<PlainHost> {
  const { ref: policy } = await loadPolicy(undefined, 'host', trust.signed.manifest);
  return async (call) => {
    const terms = compileBoundary(trust.policy(), trust.signed.manifest, call);
    if (terms.risk === 'low') {
      // The yes that a flow demands comes only with a lease.
      const flows = trust.policy().usesFlows ? await trust.flows() : undefined;
      if ((await flows?.question(call, terms)) === undefined) return undefined;
    }
    const boundary = { ...terms, calls: 1, exact: terms.exact ?? digestJson(call.arguments) };
    return { name: call.tool, arguments: call.arguments, boundary, policy, confirmed: false };
  };
}
