import type { Permit } from '../../core/admission/permit.js';
import type { AcleError, ErrorCode } from '../../core/errors/errors.js';
import { objectOf, own } from '../../core/json/json.js';
import { coversEndpoint } from '../../core/manifest/endpoint.js';
import type { Manifest, RequestRule, ToolProfile } from '../../core/manifest/format.js';
import { isAmong, isRuled } from '../../core/manifest/inspection.js';
import { contentFault } from '../../core/manifest/request-content.js';
import { bindRule, isWriting, type RequestLine } from '../../core/manifest/request-rule.js';
import { withDefaults } from '../../core/schema/argument.js';
import { printable, quote } from '../../core/text/text.js';
import { ContentRules } from './content-rules.js';
import { isOperation } from './draft-content.js';
import { type Doubt, draftRule } from './draft-rule.js';
import { lineOf, type SeenRequest } from './seen-request.js';

/** A request that was made, and that the proposal does not allow. */
export type Gap = Readonly<{ tool?: string; code: ErrorCode; message: string }>;

type Call = Pick<Permit, 'tool' | 'arguments'>;

interface Tally {
  readonly count: number;
  /** The rule of each request that counted. */
  readonly by: readonly RequestRule[];
}

const VERBS: Readonly<Record<string, string>> = {
  ...{ POST: 'create', PUT: 'update' },
  ...{ PATCH: 'update', DELETE: 'delete' },
};
/** A bound on a long live session's memory and output. */
const MAX_GAPS = 100;
const UNDRAFTABLE =
  'None could be drafted, as its path is too long, or has an empty segment or an encoded slash ' +
  'that no argument explains. Write one by hand, if it can be.';

/** Turns the requests that calls made into the rules that would allow them, and their like. */
export class RuleProposal {
  /** By tool. The server's own are under `undefined`. */
  readonly #rules = new Map<string | undefined, RequestRule[]>();
  readonly #doubts = new Map<RequestRule, readonly Doubt[]>();
  /** By tool, the most of each effect that one call had. */
  readonly #effects = new Map<string, Map<string, Tally>>();
  readonly #gaps = new Map<string, Gap>();
  readonly #content: ContentRules;

  /**
   * @param forAll whether to propose rules also for endpoints that have no secret and no rule
   * @param given the values that the operator gave the server, which no rule may hold
   */
  constructor(
    private readonly original: Manifest,
    readonly forAll: boolean,
    given: readonly string[] = [],
  ) {
    this.#content = new ContentRules(given);
  }

  get gaps(): Gap[] {
    return [...this.#gaps.values()];
  }

  /** What a reviewer should know of the rules and effects, and would not see in the diff. */
  get warnings(): string[] {
    const ofRules = [...this.#rules].flatMap(([tool, rules]) =>
      rules.flatMap((rule) => {
        const isMet = ({ unless }: Doubt): boolean =>
          rules.some(({ endpoint, match }) => endpoint === rule.endpoint && match === unless);
        return (this.#doubts.get(rule) ?? [])
          .filter((doubt) => !isMet(doubt))
          .map(({ text }) => `The rule ${quote(rule.match, 300)} of ${ownerOf(tool)} ${text}`);
      }),
    );
    const ofContent = Object.entries(this.original.tools).flatMap(([name, tool]) =>
      this.#content
        .doubts([...(tool.requests ?? []), ...(this.#rules.get(name) ?? [])], tool)
        .map((text) => `The tool ${quote(name)} ${text}`),
    );
    return [...new Set([...ofRules, ...ofContent, ...this.#repeats()])];
  }

  note(requests: readonly SeenRequest[], call: Call | undefined): void {
    const { server, tools } = this.original;
    const sampled = this.#content.noteCall(call && own(tools, call.tool), call?.arguments ?? {});
    const rules = requests
      .filter(({ endpoint }) => this.#wantsRules(endpoint))
      .flatMap((request) => {
        const rule = this.#ruleFor(request, call);
        // A rule of the server's has no arguments, even if a call made the request.
        const sender = rule && server?.requests?.includes(rule) ? { arguments: {} } : sampled;
        if (rule && request.content) this.#content.note(rule, request.content, sender);
        return rule ?? [];
      });
    if (call === undefined) return;
    const most = this.#effects.get(call.tool) ?? new Map<string, Tally>();
    for (const name of new Set(rules.flatMap(({ effects = {} }) => Object.keys(effects)))) {
      const by = rules.filter(({ effects }) => own(effects, name) !== undefined);
      const count = by.reduce((sum, { effects }) => sum + (own(effects, name) ?? 0), 0);
      if (count > (most.get(name)?.count ?? 0)) most.set(name, { count, by });
    }
    this.#effects.set(call.tool, most);
  }

  /** For a request that the inspector did not let out, with the error that a gate would give. */
  noteRefusal({ code, message }: AcleError, tool: string | undefined): void {
    const what = `A request of ${ownerOf(tool)} was refused, so it has no rule.`;
    const advice =
      code === 'limit_exceeded' ? ' That is for the gate: learn from a smaller call.' : '';
    this.#noteGap({ tool, code, message: `${what} A gate would say: ${message}${advice}` });
  }

  /** A rule opens nothing, so one for an endpoint that was not granted is left out. */
  addedTo(base: Manifest): Manifest {
    const { server = {} } = base;
    const extended = <T extends Pick<ToolProfile, 'requests' | 'endpoints'>>(
      scope: T,
      tool: string | undefined,
    ): T => {
      const { requests: old = [], endpoints = [] } = scope;
      const profile = tool === undefined ? undefined : own(this.original.tools, tool);
      const mine = (tool === undefined ? this.original.server : profile)?.requests ?? [];
      const fresh = (this.#rules.get(tool) ?? []).filter(({ endpoint }) =>
        isAmong(endpoint, [...endpoints, ...(server.endpoints ?? [])]),
      );
      // The file may hold what this run saved earlier, so all the rules of one line are replaced.
      const keyOf = ({ endpoint, match }: RequestRule): string => `${endpoint} ${match}`;
      const requests = [...new Set([...old, ...fresh].map(keyOf))].flatMap((line) => {
        const ours = [...mine, ...fresh].filter((rule) => keyOf(rule) === line);
        return ours.some((rule) => this.#content.has(rule) || fresh.includes(rule))
          ? ours.flatMap((rule) => this.#content.closed(rule, profile))
          : old.filter((rule) => keyOf(rule) === line);
      });
      return requests.length > 0 ? { ...scope, requests } : scope;
    };
    const tools = Object.entries(base.tools).map(([name, tool]): [string, ToolProfile] => {
      const raised = [...(this.#effects.get(name) ?? [])]
        .map(([effect, { count }]) => [effect, count] as const)
        .filter(([effect, count]) => count > (own(tool.effects, effect) ?? 0));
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
  #ruleFor(request: SeenRequest, call: Call | undefined): RequestRule | undefined {
    const { endpoint, method, target } = request;
    const line = lineOf(request);
    const rule = typeof line === 'string' ? undefined : this.#knownOrDrafted(request, line, call);
    if (rule) return rule;
    // A query may hold a credential that the manifest does not know of.
    const shown = quote(`${method} ${target.replace(/\?.*/s, '')}`, 200);
    const what = `The request ${shown} of ${ownerOf(call?.tool)} to ${endpoint} has no rule.`;
    const why = typeof line === 'string' ? line : UNDRAFTABLE;
    const outcome = 'With any rule on that endpoint, such a request stops the server.';
    const message = `${what} ${why} ${outcome}`;
    this.#noteGap({ tool: call?.tool, code: 'out_of_bounds', message });
    return undefined;
  }

  #knownOrDrafted(
    { endpoint, content }: SeenRequest,
    line: RequestLine,
    call: Call | undefined,
  ): RequestRule | undefined {
    const { server, tools } = this.original;
    const [profile, args] = [call && own(tools, call.tool), call?.arguments ?? {}];
    const drafted = this.#rules.get(call?.tool) ?? [];
    const known = [...(profile?.requests ?? []), ...drafted, ...(server?.requests ?? [])].filter(
      (rule) => coversEndpoint(rule.endpoint, endpoint) && bindRule(rule.match, args)(line),
    );
    const filled = withDefaults(objectOf(profile?.definition['inputSchema']), args);
    // A rule whose content doesn't fit is widened, unless it stands for another GraphQL operation.
    const fitting =
      known.find((rule) => !content || !contentFault(rule, content, filled)) ??
      known.find(({ body }) => !isOperation('query', objectOf(body)['query']));
    if (fitting) return fitting;
    const { match, doubts = [] } = draftRule(line, profile, args) ?? {};
    if (match === undefined) return undefined;
    const effect = profile && effectOf(line.method, match, profile);
    const rule = { endpoint, match, ...(effect && { effects: { [effect]: 1 } }) };
    this.#rules.set(call?.tool, [...drafted, rule]);
    this.#doubts.set(rule, doubts);
    return rule;
  }

  /** The gate counts a request whatever its answer, so a redirect or a retry counts again. */
  *#repeats(): Generator<string> {
    for (const [tool, effects] of this.#effects) {
      for (const [name, { count, by }] of effects) {
        const declared = own(own(this.original.tools, tool)?.effects, name) ?? 0;
        if (by.length < 2 || count <= declared) continue;
        const rules = [...new Set(by)].map(({ match }) => quote(match, 300)).join(', ');
        yield (
          `Every call of ${quote(tool)} may now have ${count} × ${quote(name)}, because one ` +
          `made ${by.length} such requests (${rules}). A redirect or a retry counts as another. ` +
          'If that was the cause, lower its "effects", and such a call will stop the server.'
        );
      }
    }
  }

  #noteGap(gap: Gap): void {
    const message = printable(gap.message);
    if (this.#gaps.size < MAX_GAPS) this.#gaps.set(message, { ...gap, message });
  }
}

function ownerOf(tool: string | undefined): string {
  return tool === undefined ? 'the server' : `the tool ${quote(tool)}`;
}

/** The author's one effect if there is just one, or else a name such as `comments.create`. */
function effectOf(method: string, match: string, profile: ToolProfile): string | undefined {
  const verb = own(VERBS, method) ?? method.toLowerCase();
  if (!isWriting(method) || (method === 'POST' && profile.operation === 'read')) return undefined;
  const declared = Object.keys(profile.effects ?? {});
  if (declared.length === 1) return declared[0];
  const words = match.replace(/\{[^}]*\}|\?.*/g, '').split('/');
  return `${words.findLast((word) => /^[a-z][\w-]{0,40}$/i.test(word)) ?? 'resource'}.${verb}`;
}
