import { isArray, isObject, type Json, stringifyJson } from '../json/json.js';
import { parseJson } from '../json/parse-json.js';
import type { Match } from './matches.js';
import { isMedia, scanText } from './scan.js';

/** These match all that is wrong. A phrase only gives away the orders in the paragraph around it. */
const COMPLETE = /^(?:credential\.|hidden\.(?!html))/;
/** A log has no paragraphs, so on each side a passage also ends with the line that passes this. */
const MARGIN = 1000;
const PASSAGE = new RegExp(`[^]{0,${MARGIN}}?(?=\\r?\\n\\r?\\n|$)|[^]{${MARGIN}}[^\\r\\n]*`, 'y');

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
      kept += `${isComplete ? lead : lead.slice(0, startOfPassage(lead))}[redacted: ${rule}]`;
    }
    copied = isComplete ? end : endOfPassage(text, end);
  }
  return kept + text.slice(copied);
}

/** Of the passage that ends this text. */
function startOfPassage(lead: string): number {
  const blank = Math.max(lead.lastIndexOf('\n\n'), lead.lastIndexOf('\n\r\n'));
  const paragraph = blank < 0 ? 0 : lead.indexOf('\n', blank + 1) + 1;
  const line = lead.length > MARGIN ? lead.lastIndexOf('\n', lead.length - MARGIN) + 1 : 0;
  return Math.max(paragraph, line);
}

function endOfPassage(text: string, from: number): number {
  PASSAGE.lastIndex = from;
  return PASSAGE.test(text) ? PASSAGE.lastIndex : text.length;
}
