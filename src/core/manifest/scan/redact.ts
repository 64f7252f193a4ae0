import { isArray, isObject, type Json, stringifyJson } from '../../base/json.js';
import { parseJson } from '../../base/parse-json.js';
import type { Match } from './matches.js';
import { isMedia, scanText } from './scan.js';

/** These match all that is wrong. A phrase only gives away the orders in the paragraph around it. */
const COMPLETE = /^(?:credential\.|hidden\.(?!html))/;
const BLANK_LINE = /\r?\n\r?\n/g;

/** A copy with `[redacted: RULE]` in place of every match, however many there are. */
export function redactJson(value: Json, waived: readonly string[]): Json {
  if (typeof value === 'string') return redactText(value, waived);
  if (isArray(value)) return value.map((item) => redactJson(item, waived));
  if (!isObject(value)) return value;
  const members = Object.entries(value).map(([key, member], index): [string, Json | undefined] => {
    if (member === undefined || isMedia(value, key)) return [key, member];
    const name = redactText(key, waived);
    // The number keeps two redacted keys from becoming one.
    return [name === key ? key : `${name} ${index}`, redactJson(member, waived)];
  });
  return Object.fromEntries(members);
}

function redactText(text: string, waived: readonly string[]): string {
  const found = (within: string): Match[] =>
    scanText(within).filter(({ rule }) => !waived.includes(rule));
  const matches = found(text);
  if (matches.length === 0) return text;
  // JSON in a string has no paragraphs, so one bad item would cost the whole list.
  const held = jsonIn(text);
  if (held === undefined) return without(matches, text);
  const rewritten = stringifyJson(redactJson(held, waived), text.includes('\n') ? 2 : 0);
  return without(found(rewritten), rewritten);
}

function jsonIn(text: string): Json | undefined {
  try {
    return /^\s*[[{]/.test(text) ? parseJson(text) : undefined;
  } catch {
    return undefined;
  }
}

function without(matches: readonly Match[], text: string): string {
  let kept = '';
  let copied = 0;
  for (const { rule, start, end } of matches) {
    if (end <= copied) continue;
    const isComplete = COMPLETE.test(rule);
    if (start >= copied) {
      const lead = text.slice(copied, start);
      kept += `${isComplete ? lead : wholeParagraphs(lead)}[redacted: ${rule}]`;
    }
    BLANK_LINE.lastIndex = end;
    copied = isComplete ? end : (BLANK_LINE.exec(text)?.index ?? text.length);
  }
  return kept + text.slice(copied);
}

function wholeParagraphs(text: string): string {
  const last = Math.max(text.lastIndexOf('\n\n'), text.lastIndexOf('\n\r\n'));
  return last < 0 ? '' : text.slice(0, text.indexOf('\n', last + 1) + 1);
}
