import type { AcleError } from '../errors/errors.js';
import type { Principal } from '../identity/access-token.js';
import { type JsonObject, objectOf, own } from '../json/json.js';
import type { Manifest } from '../manifest/format.js';
import { statedRevision } from '../mcp/revision.js';
import { quote } from '../text/text.js';
import { outOfBounds } from './bounds.js';
import { adviceOnDenial, isCaller, mayBeCaller } from './conditions.js';
import type { Condition, Feature, Terms } from './format.js';
import { namesAny, type Policy } from './policy.js';

/*
 * Deny rules for requests that are not tool calls. Such a request counts as a low-risk read with no
 * tool's name and no arguments. The manifest doesn't say what data it returns, so it may be any.
 */

interface Asked {
  readonly method: string;
  readonly params?: JsonObject | undefined;
}

/** What each list of resources or prompts is called in its result. */
export const FEATURE_LISTS: Readonly<Record<string, string>> = {
  'resources/list': 'resources',
  'resources/templates/list': 'resourceTemplates',
  'prompts/list': 'prompts',
};

const SESSION_METHODS = [
  ...['initialize', 'server/discover', 'ping', 'logging/setLevel', 'resources/unsubscribe'],
  ...['tools/list', 'tasks/list'],
];

/** Nothing for a list of tools, and for requests that only keep a session going. */
export function featureOf({ method, params = {} }: Asked): Feature | undefined {
  if (method === 'completion/complete') {
    return objectOf(params['ref'])['type'] === 'ref/prompt' ? 'prompts' : 'resources';
  }
  if (method === 'subscriptions/listen') {
    return objectOf(params['notifications'])['resourceSubscriptions'] ? 'resources' : undefined;
  }
  if (SESSION_METHODS.includes(method)) return undefined;
  if (method.startsWith('prompts/')) return 'prompts';
  return method.startsWith('resources/') ? 'resources' : 'other';
}

/**
 * Holds a request to the rules under `rules`. A list that the caller may not use is not refused,
 * since clients ask for every list as they start: this returns an empty one to answer with.
 *
 * @throws `out_of_bounds`
 */
export function checkFeature(
  policy: Policy,
  manifest: Manifest,
  request: Asked,
  principal: Principal,
): JsonObject | undefined {
  const feature = featureOf(request);
  const denial = feature && featureDenial(policy, manifest, feature, principal);
  if (denial === undefined) return undefined;
  const list = own(FEATURE_LISTS, request.method);
  if (list === undefined) throw denial;
  const isStateless = statedRevision(request.params) !== undefined;
  return {
    [list]: [],
    ...(isStateless && { resultType: 'complete', ttlMs: 0, cacheScope: 'private' }),
  };
}

function featureDenial(
  policy: Policy,
  manifest: Manifest,
  feature: Feature,
  principal: Principal,
): AcleError | undefined {
  for (const [index, terms] of (policy.document.rules ?? []).entries()) {
    if (!deniesFeature(terms, manifest, feature)) continue;
    const { when = {}, unless } = terms;
    const isExempt =
      unless &&
      unless.data === undefined &&
      selects(unless, manifest, feature) &&
      isCaller(unless, principal);
    if (isExempt || !mayBeCaller(when, principal)) continue;
    const what = feature === 'other' ? 'this method' : `this server's ${feature}`;
    const cause = `${quote(principal.subject)} may not use ${what}.`;
    const rule = policy.cite(`/rules/${index}/deny`);
    return outOfBounds(rule, cause, adviceOnDenial(terms, principal)).with({ ran: false });
  }
  return undefined;
}

/** Whether the rule denies the feature to the callers that it is about. */
export function deniesFeature(
  { deny, when = {} }: Terms,
  manifest: Manifest,
  feature: Feature,
): boolean {
  return deny === true && selects(when, manifest, feature);
}

function selects(condition: Condition, { server }: Manifest, feature: Feature): boolean {
  const transmits = Boolean(server?.endpoints?.length);
  return (
    (condition.tool ?? condition.arguments) === undefined &&
    namesAny(condition.feature, [feature]) &&
    namesAny(condition.operation, ['read']) &&
    namesAny(condition.risk, ['low']) &&
    (condition.transmits ?? transmits) === transmits
  );
}
