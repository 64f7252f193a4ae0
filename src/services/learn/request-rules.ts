import { isNumber } from '../../core/base/exact-number.js';
import {
  isArray,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
  own,
  stringifyJson,
} from '../../core/base/json.js';
import { childPointer } from '../../core/base/pointer.js';
import { coversEndpoint } from '../../core/manifest/endpoint.js';
import type { Manifest, RequestRule, ToolProfile } from '../../core/manifest/format.js';
import { isAmong, isRuled } from '../../core/manifest/inspection.js';
import {
  bindRule,
  matchFault,
  readRequestLine,
  type RequestLine,
} from '../../core/manifest/request-rule.js';

export interface SeenRequest {
  readonly endpoint: string;
  readonly method: string;
  readonly target: string;
}

type Variable = readonly [name: string, value: string];

const VERBS: Readonly<Record<string, string>> = {
  ...{ POST: 'create', PUT: 'update' },
  ...{ PATCH: 'update', DELETE: 'delete' },
};
/** What the server got from elsewhere, and will differ in the next call. */
const IDENTIFIER = /^(?:\d+|(?=.*\d)[\da-f-]{16,})$/i;
/** The server chose the text, so none of it may read as a wildcard or a variable. */
const LITERAL = /^[^\s{}*%?#/\\]*$/;

/** Turns the requests that calls made into the rules that would allow them, and their like. */
export class RuleProposal {
  /** By tool. The server's own are under `undefined`. */
  readonly #rules = new Map<string | undefined, RequestRule[]>();
  /** By tool, the most of each effect that one call had. */
  readonly #effects = new Map<string, Map<string, number>>();

  /** @param forAll whether to propose rules also for endpoints that have no secret and no rule */
  constructor(
    private readonly original: Manifest,
    readonly forAll: boolean,
  ) {}

  note(
    requests: readonly SeenRequest[],
    call: { readonly tool: string; readonly arguments: JsonObject } | undefined,
  ): void {
    const counts = new Map<string, number>();
    for (const { endpoint, method, target } of requests) {
      const line = readRequestLine(method, target);
      if (line === undefined || !this.#wantsRules(endpoint)) continue;
      const rule = this.#ruleFor(endpoint, line, call?.tool, call?.arguments ?? {});
      for (const [name, count] of Object.entries(rule?.effects ?? {})) {
        counts.set(name, (counts.get(name) ?? 0) + count);
      }
    }
    if (call === undefined || counts.size === 0) return;
    const most = this.#effects.get(call.tool) ?? new Map<string, number>();
    for (const [name, count] of counts) most.set(name, Math.max(count, most.get(name) ?? 0));
    this.#effects.set(call.tool, most);
  }

  /** A rule opens nothing, so one for an endpoint that was not granted is left out. */
  addedTo(base: Manifest): Manifest {
    const { server = {} } = base;
    const extended = <T extends Pick<ToolProfile, 'requests' | 'endpoints'>>(
      scope: T,
      tool: string | undefined,
    ): T => {
      const { requests: old = [], endpoints = [] } = scope;
      const fresh = (this.#rules.get(tool) ?? [])
        .filter(({ endpoint }) => isAmong(endpoint, [...endpoints, ...(server.endpoints ?? [])]))
        .filter((it) => !old.some((had) => had.endpoint === it.endpoint && had.match === it.match));
      return fresh.length > 0 ? { ...scope, requests: [...old, ...fresh] } : scope;
    };
    const tools = Object.entries(base.tools).map(([name, tool]): [string, ToolProfile] => {
      const raised = [...(this.#effects.get(name) ?? [])].filter(
        ([effect, count]) => count > (own(tool.effects, effect) ?? 0),
      );
      const effects = { ...tool.effects, ...Object.fromEntries(raised) };
      return [name, { ...extended(tool, name), ...(raised.length > 0 && { effects }) }];
    });
    return { ...base, server: extended(server, undefined), tools: Object.fromEntries(tools) };
  }

  #wantsRules(endpoint: string): boolean {
    const secrets = Object.values(this.original.server?.secrets ?? {});
    const hasSecret = secrets.some(({ endpoints }) => isAmong(endpoint, endpoints));
    return (
      !endpoint.includes('*') && (this.forAll || hasSecret || isRuled(this.original, endpoint))
    );
  }

  /** The rule that allows the request, which is drafted if there is none yet. */
  #ruleFor(
    endpoint: string,
    line: RequestLine,
    tool: string | undefined,
    args: JsonObject,
  ): RequestRule | undefined {
    const { server, tools } = this.original;
    const profile = tool === undefined ? undefined : own(tools, tool);
    const drafted = this.#rules.get(tool) ?? [];
    const known = [...(profile?.requests ?? []), ...drafted, ...(server?.requests ?? [])].find(
      (rule) => coversEndpoint(rule.endpoint, endpoint) && bindRule(rule.match, args)(line),
    );
    if (known) return known;
    const match = matchFor(line, profile, args);
    if (match.length > 1000 || matchFault(match) || !bindRule(match, args)(line)) return undefined;
    const effect = profile && effectOf(line.method, match, profile);
    const rule = { endpoint, match, ...(effect && { effects: { [effect]: 1 } }) };
    this.#rules.set(tool, [...drafted, rule]);
    return rule;
  }
}

function matchFor(line: RequestLine, profile: ToolProfile | undefined, args: JsonObject): string {
  const { properties, required } = objectOf(profile?.definition['inputSchema']);
  const variables = Object.keys(objectOf(properties)).flatMap((name) =>
    variablesIn(own(args, name), childPointer('', name)),
  );
  const path = pathFor(line.segments, variables);
  // A rule that names an optional argument would match nothing in a call that leaves it out.
  const given = variables.filter(([name]) => isArray(required) && required.includes(name));
  const query = [...line.query].flatMap(([key, text]) => {
    const [name] = given.find(([, value]) => value === text) ?? [];
    const isPlain = /^[\w.-]+$/.test(key) && line.query.getAll(key).length === 1;
    return name !== undefined && isPlain ? `${key}={${name}}` : [];
  });
  return `${line.method} /${path.join('/')}${query.length > 0 ? `?${query.join('&')}` : ''}`;
}

/** Where two arguments are equal, each is used once, in the schema's order. */
function pathFor(segments: readonly string[], variables: readonly Variable[]): string[] {
  const [path, used] = [new Array<string>(), new Set<string>()];
  for (let at = 0; at < segments.length;) {
    const segment = segments[at] ?? '';
    const fitting = variables.filter(
      ([, value]) =>
        value === segment || value.split('/').every((part, more) => part === segments[at + more]),
    );
    const [name, value = segment] = fitting.find(([it]) => !used.has(it)) ?? fitting[0] ?? [];
    if (name === undefined)
      path.push(LITERAL.test(segment) && !IDENTIFIER.test(segment) ? segment : '*');
    else path.push(value === segment ? `{${name}}` : `{+${name}}`);
    used.add(name ?? '');
    at += value === segment ? 1 : value.split('/').length;
  }
  return path;
}

function variablesIn(value: Json | undefined, pointer: string): Variable[] {
  if (isObject(value)) {
    return Object.entries(value).flatMap(([key, it]) =>
      variablesIn(it, childPointer(pointer, key)),
    );
  }
  const text = isNumber(value) ? stringifyJson(value) : value;
  const isUsable = typeof text === 'string' && text !== '' && /^[\w./~-]+$/.test(pointer);
  return isUsable ? [[pointer.slice(1), text]] : [];
}

/** The author's one effect if there is just one, or else a name such as `comments.create`. */
function effectOf(method: string, match: string, profile: ToolProfile): string | undefined {
  const verb = own(VERBS, method);
  if (verb === undefined || (method === 'POST' && profile.operation === 'read')) return undefined;
  const declared = Object.keys(profile.effects ?? {});
  if (declared.length === 1) return declared[0];
  const words = match.replace(/\{[^}]*\}|\?.*/g, '').split('/');
  return `${words.findLast((word) => /^[a-z][\w-]{0,40}$/i.test(word)) ?? 'resource'}.${verb}`;
}
