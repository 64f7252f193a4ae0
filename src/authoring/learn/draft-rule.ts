import type { JsonObject } from '../../core/json/json.js';
import type { ToolProfile } from '../../core/manifest/format.js';
import {
  bindRule,
  isWriting,
  matchFault,
  type RequestLine,
} from '../../core/manifest/request-rule.js';
import { spellingsOf } from '../../core/manifest/spellings.js';
import { quote } from '../../core/text/text.js';
import { isVersion, mayHoldIdentifier } from './identifiers.js';
import { type Part, templateFor, type Use } from './path-template.js';
import { leavesOf, type Variable, variablesIn } from './variables.js';

const MAX_MATCH_LENGTH = 1000;
/** Names of arguments whose next value may well have a slash in it. */
const NESTING =
  /(?:path|(?<!pro)file|dir|directory|folder|branch|prefix|^ref|^key|objectkey)(?:name)?$/;

/** A way in which a rule may be wider or narrower than was meant. It continues "The rule …". */
export interface Doubt {
  readonly text: string;
  /** A rule that lays the doubt to rest, if the tool gets it too. */
  readonly unless?: string;
}

export interface Draft {
  readonly match: string;
  readonly doubts: readonly Doubt[];
}

/** A query parameter that holds an argument. */
interface Parameter extends Pick<Use, 'variable' | 'text'> {
  /** `key={name}` */
  readonly pair: string;
  /** Whether its key is the argument's name, so that the equal values are no accident. */
  readonly isNamed: boolean;
}

/** A rule that the gate's own matcher finds to allow the request, if one can be drafted. */
export function draftRule(
  line: RequestLine,
  profile: ToolProfile | undefined,
  args: JsonObject,
): Draft | undefined {
  const variables = variablesIn(line, profile, args);
  const parts = templateFor(line.segments, variables);
  const parameters = parametersOf(line, variables);
  // A rule that names an optional argument would match nothing in a call that leaves it out.
  const bound = parameters.filter(({ variable }) => variable.isRequired);
  const query = bound.map(({ pair }) => pair).join('&');
  const match = `${line.method} /${parts.map((it) => it.written).join('/')}${query && `?${query}`}`;
  if (match.length > MAX_MATCH_LENGTH || matchFault(match) || !bindRule(match, args)(line)) {
    return undefined;
  }
  const writes = isWriting(line.method);
  const uses = parts.filter((part) => !isWild(part)).flatMap((part) => part.uses);
  const doubts = [
    ...unboundDoubts(parts, args, writes),
    ...guessDoubts([...uses, ...bound.filter(({ isNamed }) => !isNamed)], variables),
    ...uses.flatMap((use) => [...variableDoubts(use, match)]),
    ...parameters.filter((it) => writes && !bound.includes(it)).map(freeDoubt),
  ];
  return { match, doubts };
}

function parametersOf({ query }: RequestLine, variables: readonly Variable[]): Parameter[] {
  return [...query].flatMap(([key, text]) => {
    if (!/^[\w.-]+$/.test(key) || query.getAll(key).length > 1) return [];
    const equal = variables.filter(({ value }) => spellingsOf(value, false).includes(text));
    const named = equal.find(({ name }) => bare(name) === bare(key));
    // Any constant flag equals one boolean in two, so only its name can tie a flag to an argument.
    const variable = named ?? equal.find(({ value }) => typeof value !== 'boolean');
    if (variable === undefined) return [];
    return { variable, text, pair: `${key}={${variable.name}}`, isNamed: named !== undefined };
  });
}

function freeDoubt({ pair }: Parameter): Doubt {
  const advice = `If every call gives it, add ${quote(pair)} to the rule's query.`;
  return { text: `writes, and leaves free a parameter that held an optional argument. ${advice}` };
}

function* unboundDoubts(
  parts: readonly Part[],
  args: JsonObject,
  writes: boolean,
): Generator<Doubt> {
  const sourceOf = sourceFinder(parts, args);
  for (const [at, part] of parts.entries()) {
    const [seen, source] = [part.seen.join('/'), part.uses[0]?.variable.name ?? sourceOf(part)];
    const from = source && `, which seems to come from the argument ${quote(source)}`;
    if (isWild(part)) {
      if (!writes && from === undefined) continue;
      const what = `has a * for ${quote(seen)}${from ?? ''}`;
      const advice = 'If that is too wide, write a {variable} or the value itself.';
      yield {
        text: `${what}, so it may ${writes ? 'write to' : 'read'} any such object. ${advice}`,
      };
    } else if (part.uses.length === 0 && !isVersion(seen, parts[at - 1]?.written)) {
      const why = from ?? (mayHoldIdentifier(seen) ? ', which may be an id' : undefined);
      const advice = 'Another value there will stop the server. If it varies, write a *.';
      if (why) yield { text: `keeps ${quote(seen)}${why}. ${advice}` };
    }
  }
}

/** Finds an argument that no rule can follow: one in a list, cut up, or in another case. */
function sourceFinder(parts: readonly Part[], args: JsonObject): (it: Part) => string | undefined {
  const bound = new Set(parts.flatMap(({ uses }) => uses.map(({ variable }) => variable.name)));
  const sources = new Map<string, string>();
  for (const { name, value } of leavesOf(args).filter((it) => !bound.has(it.name))) {
    for (const text of spellingsOf(value).filter((it) => !/\s/.test(it))) {
      for (const piece of [text, ...text.split(/[/?#]/)]) sources.set(piece.toLowerCase(), name);
    }
  }
  sources.delete('');
  return ({ seen }) => {
    const text = seen.join('/').toLowerCase();
    return sources.get(text) ?? sources.get(text.split(/[.,:;]/, 1)[0] ?? '');
  };
}

function* guessDoubts(
  uses: readonly Pick<Use, 'variable' | 'text'>[],
  variables: readonly Variable[],
): Generator<Doubt> {
  const isAmbiguous = uses.some(
    ({ variable, text }) =>
      uses.filter((it) => it.variable === variable).length > 1 ||
      variables.some((it) => it !== variable && spellingsOf(it.value, false).includes(text)),
  );
  if (!isAmbiguous) return;
  const advice = 'Check it, or learn from a call whose values all differ.';
  yield { text: `is a guess, since a value was in two arguments or two places. ${advice}` };
}

function* variableDoubts({ variable, written, text }: Use, match: string): Generator<Doubt> {
  const { name, isRequired, value } = variable;
  if (!isRequired) {
    const cause = `matches nothing in a call without the optional ${quote(name)}.`;
    const advice = 'If it was there by chance, write the text itself; else learn from such a call.';
    yield { text: `${cause} ${advice}` };
  }
  const isFlat = written === `{${name}}` && typeof value === 'string' && !text.includes('/');
  if (isFlat && NESTING.test(bare(name))) {
    const advice = `If it can be like "a/b", write {+${name}}, or learn from such a call too.`;
    const unless = match.replace(written, `{+${name}}`);
    yield { text: `holds ${quote(name)} to one segment. ${advice}`, unless };
  }
}

function isWild({ written }: Part): boolean {
  return written.startsWith('*');
}

/** `opts/dry_run` and `dryRun` are one name. */
function bare(name: string): string {
  return name.replace(/^.*\/|[\W_]/g, '').toLowerCase();
}
