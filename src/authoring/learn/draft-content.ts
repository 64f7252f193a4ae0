import {
  childPointer,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  own,
  sameJson,
  stringifyJson,
} from '../../core/json/json.js';
import { ANY, misfitIn, textsNamed, valuesNamed } from '../../core/manifest/request-content.js';
import { scanText } from '../../core/scan/scan.js';

const LONGEST_CONSTANT = 4000;
const MOST_MEMBERS = 200;
/** Shorter values equal an argument by chance, unless the member has its name. */
const SHORTEST_TELLING = 3;
const CREDENTIAL_NAME = /token|secret|passw|credential|signature|nonce|session|(^|[\W_]|api)key$/i;
const RANDOM = /(?<![a-z\d])(?=[a-z\d-]*\d)([\da-f-]{16,}|[a-z\d]{20,})(?![a-z\d])/i;
const GRAPHQL = /^\s*(query|mutation|subscription|fragment|\{)[^]*\}\s*$/;
const DAY_MS = 86_400_000;

/** One value that a request held, and the call that sent it. */
export interface Sample {
  readonly value: Json;
  readonly isForm: boolean;
  readonly call: { readonly arguments: JsonObject };
}

export interface Drafting {
  /** The tool's arguments, used or not. */
  readonly names: readonly string[];
  /** What the operator gave the server, such as its variables. None of it goes into a manifest. */
  readonly given: readonly string[];
}

/**
 * The narrowest template for these values that will also fit the next call's.
 * @param old what the manifest has there, which stays if it fits
 */
export function draftTemplate(
  samples: readonly Sample[],
  drafting: Drafting,
  key = '',
  old?: Json,
): Json {
  const fits = (template: Json): boolean =>
    samples.every(({ value, call, isForm }) => !misfitIn(value, template, call.arguments, isForm));
  if (old !== undefined && fits(old)) return old;
  const whole = key === '' ? undefined : variablesFor(samples, drafting, key).find(fits);
  const values = samples.map(({ value }) => value);
  if (whole === undefined && values.every(isObject)) return objectFor(samples, drafting, old);
  if (old !== undefined) return ANY;
  if (whole !== undefined) return whole;
  const [first = null] = values;
  const isRepeated = new Set(samples.map(({ call }) => call)).size > 1;
  const isSteady = isRepeated || isOperation(key, first);
  const texts = samples.flatMap((it) => textFor(it) ?? []);
  const text = texts.find((it) => (isSteady || !/\d/.test(withoutNames(it))) && fits(it));
  if (text !== undefined && canPin(withoutNames(text), '', drafting)) return text;
  const isList = values.every((it) => isArray(it) || samples[0]?.isForm) && values.some(isArray);
  const items = samples.flatMap((it) => [it.value].flat().map((value: Json) => ({ ...it, value })));
  const each = isList && items.length > 0 ? [draftTemplate(items, drafting, key)] : undefined;
  if (each && each[0] !== ANY) return each;
  const isPlain = !isArray(first) || first.length !== 1;
  const isPinned = isSteady && isPlain && canPin(first, key, drafting) && fits(first);
  return isPinned ? first : (each ?? ANY);
}

/** Whether a member is a GraphQL operation, which is a constant of the server's code. */
export function isOperation(key: string, value: Json | undefined): value is string {
  return key === 'query' && typeof value === 'string' && GRAPHQL.test(value);
}

function objectFor(samples: readonly Sample[], drafting: Drafting, old: Json | undefined): Json {
  const keys = new Set(samples.flatMap(({ value }) => Object.keys(value as JsonObject)));
  // A map whose keys are data can't be closed.
  const isData = (key: string): boolean =>
    !/^[\w$@.:[\]-]{1,60}$/.test(key) || !canPin(key, '', drafting) || /^\d+$/.test(key);
  const keysAreArguments = samples.some(({ value, call }) =>
    Object.keys(value as JsonObject).some((key) => Object.values(call.arguments).includes(key)),
  );
  if (keys.size > MOST_MEMBERS || [...keys].some(isData)) return ANY;
  if (keysAreArguments && keys.size === samples.length && keys.size > 1) return ANY;
  const kept = isObject(old) ? old : {};
  const members = [...keys].map((key): [string, Json] => {
    const inner = samples.flatMap((it) => {
      const value = own(it.value as JsonObject, key);
      return value === undefined ? [] : { ...it, value };
    });
    return [key, draftTemplate(inner, drafting, key, own(kept, key))];
  });
  return { ...kept, ...Object.fromEntries(members) };
}

/** The arguments that a whole value may be, with the one that is named like the member first. */
function variablesFor(samples: readonly Sample[], { names }: Drafting, key: string): string[] {
  const bare = (name: string): string => name.replace(/^.*\/|[\W_]/g, '').toLowerCase();
  const all = new Set([...names, ...samples.flatMap(({ call }) => namesIn(call.arguments))]);
  const isTelling = (name: string): boolean =>
    samples.some(({ call }) =>
      valuesNamed(name, call.arguments).some(
        (it) =>
          typeof it !== 'boolean' &&
          stringifyJson(it).replaceAll('"', '').length >= SHORTEST_TELLING,
      ),
    );
  const varies = samples.some(({ value }) => !sameJson(value, samples[0]?.value));
  const named = [...all].filter((name) => bare(name) === bare(key));
  const others = [...all].filter((name) => varies || isTelling(name));
  return [...named, ...others].map((name) => `{${name}}`);
}

/** Every name that a template can give to a part of the arguments. */
function namesIn(value: Json | undefined, pointer = ''): string[] {
  const members = isArray(value) || isObject(value) ? Object.entries(value) : [];
  const below = members
    .slice(0, MOST_MEMBERS)
    .filter(([key]) => /^[\w$][\w$.-]*$/.test(key))
    .flatMap(([key, it]: [string, Json | undefined]) =>
      namesIn(it, isArray(value) ? `${pointer}/${ANY}` : childPointer(pointer, key)),
    );
  const own = pointer === '' || pointer.endsWith(ANY) ? [] : [pointer.slice(1)];
  return [...new Set([...own, ...below])];
}

/** A text with each argument in it replaced by its variable, if it holds any. */
export function textFor({ value, call }: Sample): string | undefined {
  if (typeof value !== 'string') return undefined;
  const found = namesIn(call.arguments)
    .filter((name) => valuesNamed(name, call.arguments).some((it) => typeof it !== 'boolean'))
    .flatMap((name) => textsNamed(name, call.arguments).map((text) => ({ name, text })))
    .filter(({ text }) => text.length >= SHORTEST_TELLING && value.includes(text))
    .sort((a, b) => b.text.length - a.text.length);
  const replaced = (rest: string, [first, ...others]: typeof found): string => {
    if (first === undefined) return rest;
    const parts = rest.split(first.text);
    const isWord = (edge: string | undefined): boolean => /[\p{L}\p{N}]/u.test(edge ?? '');
    const isInsideWord =
      (isWord(first.text.at(0)) && parts.slice(0, -1).some((it) => isWord(it.at(-1)))) ||
      (isWord(first.text.at(-1)) && parts.slice(1).some((it) => isWord(it.at(0))));
    if (isInsideWord) return replaced(rest, others);
    return parts.map((it) => replaced(it, others)).join(`{${first.name}}`);
  };
  const text = replaced(value, found.slice(0, 50));
  return text === value ? undefined : text;
}

function withoutNames(text: string): string {
  return text.replace(/\{[^{}\s]+\}/g, ' ');
}

/** Whether a value will be the same on another day and machine, and is fit to publish. */
function canPin(value: Json, key: string, { given }: Drafting): boolean {
  const text = typeof value === 'string' ? value : stringifyJson(value);
  if (CREDENTIAL_NAME.test(key) && typeof value === 'string') return false;
  if (text.length > LONGEST_CONSTANT || RANDOM.test(text) || holdsPresentTime(text)) return false;
  if (given.some((it) => text === it || (it.length >= 6 && text.includes(it)))) return false;
  return scanText(text).length === 0;
}

/** Two calls of one run have the same date, and often the same second. */
function holdsPresentTime(text: string): boolean {
  const now = Date.now();
  const isNear = (time: number): boolean => Math.abs(time - now) < 400 * DAY_MS;
  const stamps = (text.match(/\d{10,}/g) ?? []).map((it) => Number(it.slice(0, 10)) * 1000);
  const year = new Date(now).getFullYear();
  const years = new RegExp(`(?<!\\d)(${year - 1}|${year}|${year + 1})(\\d{4}|\\d{10})?(?!\\d)`);
  return stamps.some(isNear) || years.test(text) || /\b\d\d?:\d\d\b/.test(text);
}
