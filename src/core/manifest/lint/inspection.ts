import { childPointer, objectOf } from '../../json/json.js';
import { describeArgument } from '../../schema/argument.js';
import { quote, suggest } from '../../text/text.js';
import { intersectEndpoints } from '../endpoint.js';
import type { Manifest, RequestRule, ToolProfile } from '../format.js';
import { isObservable, isRuled } from '../inspection.js';
import { endpointsOf } from '../permissions.js';
import { argumentsIn, PARTS } from '../request-content.js';
import { isWriting, variablesOf } from '../request-rule.js';
import type { LintFinding } from './rules.js';

/*
 * Secrets, rules and flows that are well formed and can't do what was meant. A draft may pass
 * through such a state, so these are findings and the manifest still parses.
 */

type Findings = Generator<LintFinding>;

/** What the gate's HTTP parser takes. Written out, so that a finding doesn't depend on Node. */
const METHODS = [
  ...['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS', 'TRACE', 'QUERY', 'PURGE'],
  ...['PROPFIND', 'PROPPATCH', 'MKCOL', 'COPY', 'MOVE', 'LOCK', 'UNLOCK', 'SEARCH', 'REPORT'],
  ...['ACL', 'BIND', 'REBIND', 'UNBIND', 'LINK', 'UNLINK', 'MERGE', 'CHECKOUT', 'SOURCE'],
  ...['MKACTIVITY', 'MKCALENDAR', 'NOTIFY', 'SUBSCRIBE', 'UNSUBSCRIBE'],
];
/** How routers and shells write a variable. Real paths have `/:analyze-text` and `{id}:cancel`. */
const FOREIGN_VARIABLES = [
  /(?<=[/=]):([a-z_]\w*)(?=$|[/?&.])/i,
  /<(?:\w+:)?([\w-]+)>/,
  /(?<=\/)\[(?:\.{3})?(\w+)\](?=$|[/?.])/,
  /\$\{([^{}]+)\}/,
  // OData has `$metadata` and `$top`, and no underscore in them.
  /(?<=[/=])\$([a-z]+_\w+)/i,
];

export function* lintInspection(manifest: Manifest): Findings {
  const { server = {}, tools } = manifest;
  const open = endpointsOf(manifest);
  for (const [name, { endpoints }] of Object.entries(server.secrets ?? {})) {
    yield* unopened(`${childPointer('/server/secrets', name)}/endpoints`, endpoints, open);
  }
  const ofTools = Object.entries(tools).map(([name, it]) => ({ at: toolPointer(name), ...it }));
  for (const { at, flows = {}, requests = [] } of [{ at: '/server', ...server }, ...ofTools]) {
    for (const [key, only] of Object.entries(flows)) {
      yield* unopened(childPointer(`${at}/flows`, key), only, open);
    }
    for (const [index, rule] of requests.entries()) {
      const [pointer, message] = [`${at}/requests/${index}/match`, mistypeIn(rule)];
      if (message) yield { rule: 'mistyped-rule', level: 'warning', pointer, message };
    }
  }
  for (const [pointer] of contentArguments('/server', server.requests ?? [])) {
    const message = 'Only a tool has arguments. Move the rule to one.';
    yield { rule: 'unknown-argument', level: 'error', pointer, message };
  }
  for (const [name, tool] of Object.entries(tools)) {
    yield* missingRules(name, tool, manifest);
    yield* uncountedEffects(name, tool);
    yield* unknownArguments(name, tool);
  }
}

function* unopened(at: string, endpoints: readonly string[], open: readonly string[]): Findings {
  for (const [index, endpoint] of endpoints.entries()) {
    if (intersectEndpoints([endpoint], open).length > 0) continue;
    const advice = suggest(endpoint, open) || ' Correct it, or add it to "endpoints".';
    const message = `Neither the server nor a tool may contact ${endpoint}.${advice}`;
    yield { rule: 'unopened-endpoint', level: 'warning', pointer: `${at}/${index}`, message };
  }
}

function mistypeIn({ match }: RequestRule): string | undefined {
  const [method = ''] = match.split(' ');
  if (method !== '*' && !METHODS.includes(method)) {
    const advice = suggest(method, METHODS.slice(0, 6)) || ' Write one such as GET or POST.';
    return `No request has the method ${quote(method)}.${advice}`;
  }
  const [written, name] = FOREIGN_VARIABLES.map((form) => form.exec(match)).find(Boolean) ?? [];
  if (written === undefined) return undefined;
  const meant = quote(`{${name}}`);
  return `${quote(written)} is not a variable as written. For an argument, write ${meant}.`;
}

/** An endpoint of the server's is not counted, since a tool may well make no use of it. */
function* missingRules(name: string, tool: ToolProfile, manifest: Manifest): Findings {
  const usable = [...(tool.requests ?? []), ...(manifest.server?.requests ?? [])];
  const served = usable.map(({ endpoint }) => endpoint);
  for (const [index, endpoint] of (tool.endpoints ?? []).entries()) {
    if (!isRuled(manifest, endpoint) || intersectEndpoints([endpoint], served).length > 0) continue;
    const cause = `${endpoint} takes only requests that match a rule, and ${quote(name)} has none`;
    const advice = 'Add one ("acle manifest learn").';
    const message = `${cause}, so its first request stops the server. ${advice}`;
    const pointer = `${toolPointer(name)}/endpoints/${index}`;
    yield { rule: 'missing-rule', level: 'warning', pointer, message };
  }
}

/** An effect may be local, such as a file's, so it takes a rule that writes and counts nothing. */
function* uncountedEffects(name: string, tool: ToolProfile): Findings {
  const free = tool.requests?.find(
    ({ match, effects = {} }) =>
      isWriting(match.split(' ')[0] ?? '') && Object.keys(effects).length === 0,
  );
  if (free === undefined) return;
  for (const effect of Object.keys(tool.effects ?? {})) {
    if (isObservable(tool, effect)) continue;
    const cause = `No rule counts ${quote(effect)}, so one call can repeat ${quote(free.match)} freely.`;
    const message = `${cause} Name the effect under "effects" in the rule that causes it.`;
    const pointer = childPointer(`${toolPointer(name)}/effects`, effect);
    yield { rule: 'uncounted-effect', level: 'warning', pointer, message };
  }
}

/** A rule that names nothing refuses requests, which shows. A flow lets all through, unseen. */
function* unknownArguments(name: string, tool: ToolProfile): Findings {
  const { definition, alternates = [], flows = {}, requests = [] } = tool;
  const faultOf = (argument: string): string | undefined => {
    const faults = [definition, ...alternates].map(
      (form) => describeArgument(name, objectOf(form['inputSchema']), argument).fault,
    );
    return faults.every(Boolean) ? faults[0] : undefined;
  };
  const [at, rule] = [toolPointer(name), 'unknown-argument'] as const;
  for (const argument of Object.keys(flows)) {
    const [pointer, message] = [childPointer(`${at}/flows`, argument), faultOf(argument)];
    if (message) yield { rule, level: 'error', pointer, message };
  }
  for (const [index, { match }] of requests.entries()) {
    const message = variablesOf(match).map(faultOf).find(Boolean);
    if (message)
      yield { rule, level: 'warning', pointer: `${at}/requests/${index}/match`, message };
  }
  for (const [pointer, argument] of contentArguments(at, requests)) {
    const message = faultOf(`/${argument}`);
    if (message) yield { rule, level: 'error', pointer, message };
  }
}

function contentArguments(at: string, rules: readonly RequestRule[]): [string, string][] {
  return rules.flatMap((rule, index) =>
    PARTS.flatMap((part) => argumentsIn(rule[part], `${at}/requests/${index}/${part}`)),
  );
}

function toolPointer(name: string): string {
  return childPointer('/tools', name);
}
