import { isArray, isObject, type Json, type JsonObject, objectOf } from '../../core/json/json.js';
import type { RequestRule, ToolProfile } from '../../core/manifest/format.js';
import { ANY, type Content, type Part, PARTS } from '../../core/manifest/request-content.js';
import { isWriting } from '../../core/manifest/request-rule.js';
import { withDefaults } from '../../core/schema/argument.js';
import { quote } from '../../core/text/text.js';
import { draftTemplate, isOperation, type Sample, textFor } from './draft-content.js';

/** A bound on a long live session's memory. */
const MOST_SAMPLES = 100;

interface Seen {
  readonly content: Content;
  readonly call: Sample['call'];
}

/** Gives request rules the `body` and `query` that their requests had. */
export class ContentRules {
  readonly #seen = new Map<RequestRule, Seen[]>();
  /** By tool, the arguments that some call gave. */
  readonly #used = new Map<ToolProfile, Set<string>>();

  /** @param given what the operator gave the server, which no rule may hold */
  constructor(private readonly given: readonly string[]) {}

  /** Gives what stands for one call, with the arguments that its requests are held to. */
  noteCall(profile: ToolProfile | undefined, args: JsonObject): Sample['call'] {
    if (profile === undefined) return { arguments: args };
    this.#used.set(profile, new Set([...(this.#used.get(profile) ?? []), ...Object.keys(args)]));
    return { arguments: withDefaults(objectOf(profile.definition['inputSchema']), args) };
  }

  note(rule: RequestRule, content: Content, call: Sample['call']): void {
    const seen = this.#seen.get(rule) ?? [];
    this.#seen.set(rule, [...seen, { content, call }].slice(-MOST_SAMPLES));
  }

  has(rule: RequestRule): boolean {
    return this.#seen.has(rule);
  }

  /** The rule with its content closed. Each GraphQL operation gets a rule of its own. */
  closed(rule: RequestRule, profile: ToolProfile | undefined): RequestRule[] {
    const seen = this.#seen.get(rule) ?? [];
    // An author's wide rule is meant for more requests than any run shows.
    if (seen.length === 0 || /^\*|\*\*/.test(rule.match)) return [rule];
    const groups = new Map<string | undefined, Seen[]>();
    for (const it of seen)
      groups.set(operationOf(it), [...(groups.get(operationOf(it)) ?? []), it]);
    const drafting = { names: Object.keys(propertiesOf(profile)), given: this.given };
    return [...groups.values()].map((group) => {
      const templateOf = (part: Part): Json | undefined => {
        const samples = samplesOf(group, part);
        if (samples === undefined) return undefined;
        const isEmpty = samples.every(({ value }) => Object.keys(value ?? {}).length === 0);
        // A later read may well ask for a next page, and a read sends nothing onward.
        if (isEmpty && !isWriting(rule.match.split(' ')[0] ?? '')) return rule[part];
        return draftTemplate(samples, drafting, '', rule[part]);
      };
      const [body, query] = PARTS.map(templateOf);
      const { body: _body, query: _query, ...line } = rule;
      return {
        ...line,
        ...((isObject(body) || isArray(body)) && { body }),
        ...(isObject(query) && { query }),
      };
    });
  }

  /** What a reviewer should know of one scope's rules. Each continues "The tool …". */
  doubts(rules: readonly RequestRule[], profile: ToolProfile | undefined): string[] {
    const seen = rules.filter((rule) => this.#seen.has(rule));
    const closed = seen.flatMap((rule) => this.closed(rule, profile));
    const writing = closed.filter(({ match }) => isWriting(match.split(' ')[0] ?? ''));
    const callsTo = (match: string): number => {
      const requests = seen.flatMap((it) => (it.match === match && this.#seen.get(it)) || []);
      return new Set(requests.map(({ call }) => call)).size;
    };
    const open = writing.flatMap(({ match, body, query }) => {
      const free = [...freeIn(body ?? ANY, 'body'), ...freeIn(query ?? ANY, 'query')];
      const advice =
        callsTo(match) > 1
          ? 'If one of those names a recipient, narrow it by hand.'
          : 'Learning from two calls with different arguments pins what stays the same.';
      const what = free.map((it) => quote(it)).join(', ');
      return free.length === 0
        ? []
        : `may send anything in ${what} of ${quote(match, 300)}. ${advice}`;
    });
    const used = (profile && this.#used.get(profile)) ?? new Set();
    const unused = Object.keys(propertiesOf(profile)).filter((name) => !used.has(name));
    if (unused.length === 0 || !closed.some(({ body, query }) => body ?? query)) return open;
    const cause = `was never called with ${unused.map((it) => quote(it)).join(', ')}`;
    const advice = 'Learn from a call that does, or add the member to its rule.';
    return [...open, `${cause}, so a request that holds one may be refused. ${advice}`];
  }
}

/** Undefined if some request's part can't be read. */
function samplesOf(group: readonly Seen[], part: Part): Sample[] | undefined {
  const samples = group.flatMap(({ content, call }) => {
    const members = content(part);
    return typeof members === 'string' ? [] : { ...members, call };
  });
  return samples.length === group.length ? samples : undefined;
}

function operationOf(seen: Seen): string | undefined {
  const [body] = samplesOf([seen], 'body') ?? [];
  const { query: value } = objectOf(body?.value);
  if (body === undefined || !isOperation('query', value)) return undefined;
  return textFor({ ...body, value }) ?? value;
}

function propertiesOf(profile: ToolProfile | undefined): JsonObject {
  return objectOf(objectOf(profile?.definition['inputSchema'])['properties']);
}

function freeIn(template: Json | undefined, at: string): string[] {
  if (isArray(template) && template.length === 1) return freeIn(template[0], at);
  if (!isObject(template)) return template === ANY ? [at] : [];
  return Object.entries(template).flatMap(([key, it]) => freeIn(it, `${at}/${key}`));
}
