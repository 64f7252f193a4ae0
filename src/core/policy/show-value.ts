import { isArray, isObject, type Json, stringifyJson } from '../base/json.js';
import { quote } from '../base/text.js';

const LIMIT = 120;
const SECRET_NAME =
  /pass(w|phrase|code|$)|pwd|secret|token$|credential|authoriz|cookie|(api|private|access).?key|\b(pin|otp)$/i;

/** Each keeps its first group and hides the rest. */
const SECRET_TEXT = [
  /(:\/\/)[^/\s]*(?=@|$(?<=:[^/\s]*[^\d/\s][^/\s]*))/g,
  /(:\/\/[^?#\s]*[?#]).+/gs,
  /\b((?:bearer|basic) +)\S+/gi,
  /((?:pass\w*|pwd|secret|token|key)["']? *[=: ] *)\S+/gi,
  /(-----BEGIN).*/gs,
  /(^|[^\w+-])(?=[\w+-]*\d)(?=[\w+-]*[A-Za-z])(?=[\w+-]*[A-Za-z\d]{16})[\w+-]{20,}/g,
];

/**
 * An argument's value for a denial, which may end up in a log. It is shortened, and what looks
 * like a credential, by the argument's name or by its own form, is left out.
 */
export function showValue(pointer: string, value: Json | undefined): string {
  if (value === undefined) return '(absent)';
  if (SECRET_NAME.test(pointer)) return '(hidden)';
  if (isArray(value)) return `(a list of ${value.length})`;
  if (isObject(value)) return '(an object)';
  if (typeof value !== 'string') return stringifyJson(value).replace(/(?<=^.{40}).+/, '…');
  const start = value.slice(0, 4 * LIMIT);
  return quote(
    SECRET_TEXT.reduce((text, secret) => text.replace(secret, '$1***'), start),
    LIMIT,
  );
}
