import { orUndefined } from '../errors/errors.js';
import {
  childPointer,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  own,
  pointerSegments,
  sameJson,
} from '../json/json.js';
import { parseJson } from '../json/parse-json.js';
import { quote } from '../text/text.js';
import type { RequestRule } from './format.js';
import { spellingsOf } from './spellings.js';
import { readsAsName } from './tool-schemas.js';

/*
 * A request rule's `body` and `query` list the only members that a request may hold. `{name}` is the
 * call's argument, `*` is any value, an object is closed in the same way, a list of one item holds
 * each item to it, and anything else is a constant.
 */

export const ANY = '*';
export const PARTS = ['body', 'query'] as const;
export type Part = (typeof PARTS)[number];

const VARIABLE = /\{([\w$][\w$./~*-]*)\}/;
const JSON_TYPE = /^application\/([\w.-]+\+)?json *(; *charset="?utf-?8"? *)?$/i;
const FORM_TYPE = /^application\/x-www-form-urlencoded *(; *charset="?utf-?8"? *)?$/i;
const ADDRESS = /^[\w.+%'-]+@[\w.-]+$/;
const HTML_TAG = /<\/?[a-z]/i;
const UTF8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

/** A body or a query, read. In a form every value is text, and a repeated name makes a list. */
interface Members {
  readonly value: Json;
  readonly isForm: boolean;
}

/** A string says why the part can't be read. */
export type Content = (part: Part) => Members | string;

/** Reads each part when it is first asked for. */
export function contentOf(target: string, types: readonly string[], bytes: Buffer): Content {
  const read: Partial<Record<Part, Members | string>> = {};
  return (part) =>
    (read[part] ??=
      part === 'body' ? readBody(types, bytes) : readForm(target.replace(/^[^?]*\??/, '')));
}

function readBody([type = '', ...more]: readonly string[], bytes: Buffer): Members | string {
  if (bytes.length === 0) return { value: {}, isForm: true };
  const text = orUndefined(() => UTF8.decode(bytes));
  if (text === undefined) return 'is not UTF-8';
  if (more.length === 0 && FORM_TYPE.test(type)) return readForm(text);
  if (more.length > 0 || !JSON_TYPE.test(type)) return 'is neither JSON nor a form';
  const value = orUndefined(() => parseJson(text));
  return value === undefined ? 'is broken JSON, or repeats a key' : { value, isForm: false };
}

function readForm(text: string): Members | string {
  if (/;[^&;=]*=/.test(text)) return 'has a ";", at which some servers start a new member';
  const all = new Map<string, string[]>();
  // The constructor would drop a leading question mark, which a server takes as part of the name.
  for (const [name, value] of new URLSearchParams(`&${text}`)) {
    if (!all.get(name)?.push(value)) all.set(name, [value]);
  }
  const members = [...all].map(([name, list]) => [name, list.length === 1 ? list[0] : list]);
  return { value: Object.fromEntries(members) as JsonObject, isForm: true };
}

/** Why a request's content breaks a rule, if it does. It names a member, and never its value. */
export function contentFault(
  rule: RequestRule,
  content: Content,
  args: JsonObject,
): string | undefined {
  for (const part of PARTS) {
    const template = part === 'query' ? queryOf(rule) : rule.body;
    if (template === undefined) continue;
    const members = content(part);
    if (typeof members === 'string') return `its ${part} ${members}`;
    const isEmpty = members.isForm && Object.keys(members.value ?? {}).length === 0;
    const misfit = isEmpty ? undefined : misfitIn(members.value, template, args, members.isForm);
    if (misfit === undefined) continue;
    const keys = misfit.path.slice(0, 8).map((key) => (readsAsName(key) ? key : '…'));
    const place = keys.length === 0 ? '' : `'s member ${quote(keys.join('/'))}`;
    return `its ${part}${place} ${misfit.cause}`;
  }
  return undefined;
}

/** What `match` holds to a value needs no second listing. */
function queryOf({ match, query }: RequestRule): JsonObject | undefined {
  if (query === undefined || !match.includes('?')) return query;
  const named = [...match.matchAll(/[?&]([^=&{}]+)=/g)].map(
    ([, name = '']) => [name, ANY] as const,
  );
  return { ...Object.fromEntries(named), ...query };
}

interface Misfit {
  readonly path: readonly string[];
  readonly cause: string;
}

export function misfitIn(
  value: Json,
  template: Json,
  args: JsonObject,
  isForm: boolean,
): Misfit | undefined {
  const below = (members: Iterable<[string | number, Json | undefined]>): Misfit | undefined => {
    for (const [key, member = null] of members) {
      const inner = isArray(template) ? template[0] : own(template as JsonObject, String(key));
      const misfit =
        inner === undefined
          ? { path: [], cause: 'is not in the rule' }
          : misfitIn(member, inner, args, isForm);
      if (misfit) return { ...misfit, path: [String(key), ...misfit.path] };
    }
    return undefined;
  };
  const because = (cause: string): Misfit => ({ path: [], cause });
  if (isObject(template)) {
    return isObject(value) ? below(Object.entries(value)) : because('is not an object');
  }
  if (isArray(template) && template.length === 1) {
    if (isArray(value)) return below(value.entries());
    return isForm ? misfitIn(value, template[0] ?? null, args, isForm) : because('is not a list');
  }
  if (isForm && isArray(value) && !isArray(template)) return because('is repeated');
  if (template === ANY || isSame(value, template, isForm)) return undefined;
  if (typeof template !== 'string' || !VARIABLE.test(template)) {
    return because("is not the rule's constant");
  }
  return fitsText(value, template, args) ? undefined : because("is not the call's argument");
}

function isSame(value: Json, other: Json, isForm: boolean): boolean {
  if (sameJson(value, other)) return true;
  return isForm && typeof value === 'string' && spellingsOf(other, false).includes(value);
}

function fitsText(value: Json, template: string, args: JsonObject): boolean {
  const pieces = template.split(VARIABLE);
  if (pieces.length === 3 && pieces[0] === '' && pieces[2] === '') {
    const given = valuesNamed(pieces[1] ?? '', args);
    // Many servers send an empty value for an argument that was left out.
    if (given.length === 0) return [null, '', [], {}].some((it) => sameJson(value, it));
    if (given.some((it) => isSame(value, it, true) || isSame(it, value, true))) return true;
    if (given.some((it) => addressesIn(it).some((address) => address === value))) return true;
  }
  if (typeof value !== 'string') return false;
  const spell = HTML_TAG.test(template) ? inHtml : (text: string): string[] => [text];
  let ends = [0];
  for (const [index, piece] of pieces.entries()) {
    // Braces may also be text, as in GraphQL, and so they always match themselves.
    const texts =
      index % 2 === 0 ? [piece] : [`{${piece}}`, ...textsNamed(piece, args).flatMap(spell)];
    const after = (at: number): number[] =>
      texts.filter((text) => value.startsWith(text, at)).map((text) => at + text.length);
    ends = [...new Set(ends.flatMap(after))];
  }
  return ends.includes(value.length);
}

/** If a text is mail addresses and nothing else: it and each of them, also in lower case. */
function addressesIn(text: Json): string[] {
  if (typeof text !== 'string') return [];
  const each = text.split(/[,;]/).map((it) => it.trim());
  if (!each.every((it) => ADDRESS.test(it))) return [];
  return [text, ...each].flatMap((it) => [it, it.toLowerCase()]);
}

/** The usual ways to put a text into HTML. The calls that a rule was learnt from may not show them. */
function inHtml(text: string): string[] {
  const bare = text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
  const quoted = ["'", '&#39;', '&#039;', '&#x27;'].map((apostrophe) =>
    bare.replaceAll('"', '&quot;').replaceAll("'", apostrophe),
  );
  const lines = [...new Set([text, bare, ...quoted])].flatMap((it) =>
    ['\n', '<br>', '<br/>', '<br />'].map((end) => it.replaceAll('\n', end)),
  );
  return [...new Set(lines)];
}

/** The argument of a name, in which `*` is any item. A list also stands for each of its items. */
export function valuesNamed(name: string, args: JsonObject): Json[] {
  const found = pointerSegments(`/${name}`).reduce<Json[]>(
    (values, key) =>
      values.flatMap((it): Json[] => {
        if (isArray(it)) return key === ANY ? [...it] : it.slice(+key, +key + 1);
        const member = isObject(it) ? own(it, key) : undefined;
        return member === undefined || member === null ? [] : [member];
      }),
    [args],
  );
  return found.flatMap((it) => (isArray(it) ? [it, ...it] : [it]));
}

/** Each way to write an argument inside a longer text. One that was left out is no text at all. */
export function textsNamed(name: string, args: JsonObject): string[] {
  const values = valuesNamed(name, args);
  const plain = values.flatMap((it) => {
    const items = isArray(it) ? it.map((item) => spellingsOf(item, false)[0]) : undefined;
    if (items === undefined) return spellingsOf(it, false);
    return items.includes(undefined) ? [] : [',', ', ', ' '].map((glue) => items.join(glue));
  });
  const escaped = plain.map((text) => JSON.stringify(text).slice(1, -1));
  return values.length === 0 ? [''] : [...new Set([...plain, ...escaped])];
}

/** The names in a template that can only be meant as arguments, each with its place. */
export function argumentsIn(template: Json | undefined, at = ''): [at: string, name: string][] {
  if (isObject(template) || (isArray(template) && template.length === 1)) {
    return Object.entries(template).flatMap(([key, it]: [string, Json | undefined]) =>
      argumentsIn(it, childPointer(at, key)),
    );
  }
  const pieces = typeof template === 'string' ? template.split(VARIABLE) : [];
  if (pieces.some((piece) => /[{}]/.test(piece))) return [];
  return pieces.filter((_, index) => index % 2 === 1).map((name) => [at, name]);
}

/** Where one rule's content allows what another's does not, such as `body/bcc`. */
export function looserParts(next: Pick<RequestRule, Part>, old: Pick<RequestRule, Part>): string[] {
  const visit = (is: Json | undefined, was: Json | undefined, at: string): string[] => {
    if (was === ANY || sameJson(is, was)) return [];
    const areLists = isArray(is) && isArray(was) && is.length === 1 && was.length === 1;
    if (areLists) return visit(is[0], was[0], at);
    if (!isObject(is) || !isObject(was)) return [at];
    return Object.keys(is).flatMap((key) => visit(own(is, key), own(was, key), `${at}/${key}`));
  };
  return PARTS.flatMap((part) => visit(next[part] ?? ANY, old[part] ?? ANY, part));
}
