import { isArray, isObject, type Json, stringifyJson } from '../json/json.js';
import { looksLikeCredential } from '../scan/scan.js';
import { printable, quote } from '../text/text.js';

const LIMIT = 120;
const SECRET_NAMES = [
  /pass(w|phrase|code|$)|pwd|secret|token$|credential|authoriz|cookie/i,
  /(api|private|access).?key|\b(pin|otp)$/i,
];

/** Each keeps its first group and hides the rest. */
const SECRET_TEXT = [
  // A URL's user and password, and its query.
  /(:\/\/)\S*(?=@)/g,
  /(:\/\/[^?#\s]*[?#]).+/gs,
  /\b((?:bearer|basic) +)\S+/gi,
  /((?:passw\w*|pwd|secret|token|key)["']? *[=: ] *)\S+/gi,
  // A long run of letters and digits.
  /(^|[^\w+-])(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])(?=[\w+-]*[A-Za-z\d]{16})[\w+-]{20,}/g,
];

/**
 * An argument's value for a denial, which may end up in a log. It is shortened, and what looks
 * like a credential, by the argument's name or by its own form, is left out.
 */
export function showValue(pointer: string, value: Json | undefined): string {
  if (value === undefined) return '(absent)';
  if (SECRET_NAMES.some((name) => name.test(pointer.slice(-LIMIT)))) return '(hidden)';
  if (isArray(value)) return `(a list of ${value.length})`;
  if (isObject(value)) return '(an object)';
  if (typeof value !== 'string') return stringifyJson(value).replace(/(?<=^.{40}).+/, '…');
  const shown = withoutSecrets(value.slice(0, 4 * LIMIT));
  return looksLikeCredential(shown) ? '(hidden)' : quote(shown, LIMIT);
}

/** Where a bound's pointer led. The keys that a `*` stood for are the caller's text. */
export function showPointer(written: string, found: string): string {
  const start = found.slice(0, 2 * LIMIT);
  return printable(found === written ? start : withoutSecrets(start));
}

function withoutSecrets(text: string): string {
  return SECRET_TEXT.reduce((rest, secret) => rest.replace(secret, '$1***'), text);
}
