import { type JsonObject, valueAt } from '../json/json.js';
import { spellingsOfAll } from './spellings.js';

/*
 * A request rule's `match` is `METHOD /path?name=value`. `{name}` is the call's argument of that
 * name, within one segment; `{+name}` may span segments; `{a/b}` reaches into an object. A `*`
 * segment is any one segment, a last `**` is any number of them, and the method `*` is any method.
 */

const FORM = /^([A-Z]{1,20}|\*) (\/[^\s?#]*)(?:\?([^\s?#]+))?$/;
const VARIABLE = /\{(\+?)([^{}+][^{}]*)\}/g;
/** A slash or an ampersand that is not inside a variable. */
const SLASH = /\/(?![^{}]*\})/;
const AMPERSAND = /&(?![^{}]*\})/;
const READS = ['GET', 'HEAD', 'OPTIONS', 'TRACE', 'QUERY', 'PROPFIND', 'REPORT', 'SEARCH'];

/** With one of these, many frameworks serve another method or path than the request names. */
export const OVERRIDE_HEADER =
  /^x[-_](?:(?:http[-_])?method(?:[-_]override)?|(?:original|rewrite)[-_]ur[il]|forwarded[-_]host)$/i;

interface Template {
  readonly method: string;
  readonly segments: readonly string[];
  readonly query: readonly (readonly [name: string, value: string])[];
}

/** A request's method and target, decoded. */
export interface RequestLine {
  readonly method: string;
  readonly segments: readonly string[];
  readonly query: URLSearchParams;
}

/** Why this can't be a rule's `match`, if it can't. */
export function matchFault(match: string): string | undefined {
  if (!FORM.test(match)) return 'Write a method in capitals and a path, as in "GET /issues/{id}".';
  const { segments, query } = templateOf(match);
  const literal = match.replace(VARIABLE, '_');
  if (/[{}]/.test(literal)) return 'Write each variable as {name} or {+name}.';
  if (/%/.test(literal)) return 'Write the characters themselves, with no percent escapes.';
  if (segments.some((it) => it.includes('*') && it !== '*' && it !== '**')) {
    return 'A * stands for a whole segment. Put it between slashes.';
  }
  if (segments.slice(0, -1).includes('**')) return 'A ** can only end the path.';
  if (climbs(segments) || segments.slice(0, -1).includes('')) {
    return 'Write the path with no "." or ".." or empty segment.';
  }
  if (query.some(([name]) => !/^[^{}]+$/.test(name))) return 'Write the query as name=value.';
  return undefined;
}

export function isWriting(method: string): boolean {
  return !READS.includes(method);
}

/** The arguments that a rule uses, as JSON Pointers. */
export function variablesOf(match: string): string[] {
  return [...match.matchAll(VARIABLE)].map(([, , name = '']) => `/${name}`);
}

/** Undefined for a target that a server might resolve to another path than it seems to name. */
export function readRequestLine(method: string, target: string): RequestLine | undefined {
  const [, path, query = ''] = /^\/(?!\/)([^?#\\]*)(?:\?([^#]*))?$/.exec(target) ?? [];
  try {
    const segments = path?.split('/').map(decodeURIComponent);
    if (segments === undefined || climbs(segments)) return undefined;
    return { method, segments, query: new URLSearchParams(query) };
  } catch {
    return undefined;
  }
}

/** The rule as one call's arguments fill it in. If it uses one that is missing, nothing matches. */
export function bindRule(match: string, args: JsonObject): (line: RequestLine) => boolean {
  const template = templateOf(match);
  const variables = [...(match.match(VARIABLE) ?? [])];
  const values = variables.map((variable) => ({
    value: valueAt(args, variablesOf(variable)[0] ?? ''),
    isPath: variable.startsWith('{+'),
  }));
  const ways = spellingsOfAll(values).map((texts) =>
    filledIn(template, (variable) => texts[variables.indexOf(variable)] ?? ''),
  );
  return (line) => ways.some((matches) => matches(line));
}

function filledIn(
  { method, segments, query }: Template,
  textOf: (variable: string) => string,
): (line: RequestLine) => boolean {
  const fill = (part: string): string[] => {
    const filled = [''];
    for (const [index, piece] of part.split(/(\{[^{}]*\})/).entries()) {
      const value = index % 2 === 0 ? piece : textOf(piece);
      const [first = '', ...rest] = piece.startsWith('{+') ? value.split('/') : [value];
      filled.push((filled.pop() ?? '') + first, ...rest);
    }
    return filled;
  };
  const isOpenEnded = segments.at(-1) === '**';
  // Wildcards are told apart before filling, so an argument of "*" stays a star.
  const parts = segments
    .slice(0, isOpenEnded ? -1 : undefined)
    .map((part) => (part === '*' ? [undefined] : fill(part)));
  const path = parts.flat();
  // A server that drops an empty segment moves the rest up, so only a last {+name} may bring one.
  const firm = isOpenEnded ? -1 : path.length - (parts.at(-1)?.length ?? 0);
  const wanted = query.map(([name, value]) => ({ name, value: fill(value).join('/') }));
  return (line) =>
    (method === '*' || method === line.method) &&
    (isOpenEnded ? line.segments.length >= path.length : line.segments.length === path.length) &&
    !line.segments.slice(0, firm).includes('') &&
    path.every((part, at) => fitsSegment(part, line.segments[at] ?? '')) &&
    wanted.every(({ name, value }) => {
      const given = line.query.getAll(name);
      return given.length === 1 && given[0] === value;
    });
}

function templateOf(match: string): Template {
  const [, method = '', path = '', query] = FORM.exec(match) ?? [];
  const pairs = (query?.split(AMPERSAND) ?? []).map((pair) => {
    const [, name = '', value = ''] = /^([^=]*)=(.*)$/.exec(pair) ?? [];
    return [name, value] as const;
  });
  return { method, segments: path.slice(1).split(SLASH), query: pairs };
}

/** Some servers decode before they route, so a wildcard takes no hidden slash. */
function fitsSegment(part: string | undefined, segment: string): boolean {
  return part === undefined ? /^(?!.*%(?:2f|5c))[^/\\]+$/is.test(segment) : part === segment;
}

/** Dots are refused also behind a second encoding, an encoded slash or Tomcat's semicolon. */
function climbs(segments: readonly string[]): boolean {
  const dots = /(?:^|[/\\]|%2f|%5c)(?:\.|%2e){1,2}(?:$|[/\\;]|%2f|%5c)|\p{Cc}/iu;
  return segments.some((segment) => dots.test(segment));
}
