import { isArray, isObject, type Json, type JsonObject } from '../../base/json.js';
import { childPointer } from '../../base/pointer.js';
import { findEncoded } from './encoded.js';
import { type Match, Matcher } from './match.js';
import { normalise } from './normalise.js';
import { CHARACTER_CUE, CHARACTER_RULES } from './rules/characters.js';
import { CREDENTIAL_RULES } from './rules/credentials.js';
import { INSTRUCTION_RULES } from './rules/instructions.js';
import { MARKUP_RULES } from './rules/markup.js';

/** It never holds the text that was found, so it is safe in a receipt or a log. */
export interface Finding {
  rule: string;
  pointer: string;
}

const MAX_FINDINGS = 32;
const MAX_ENCODINGS = 2;
const SHORTEST_MATCH = 4;

const RULES = [...INSTRUCTION_RULES, ...MARKUP_RULES, ...CREDENTIAL_RULES];

/** What a policy may waive. */
export const RULE_IDS: readonly string[] = [...RULES, ...CHARACTER_RULES].map(({ id }) => id);

let matcher: Matcher | undefined;

/** Where each rule matches, in order. Offsets are in `text`, however the match was disguised. */
export function scanText(text: string): Match[] {
  const matches = matchesIn(text, MAX_ENCODINGS);
  return matches.length > 1 ? matches.sort((a, b) => a.start - b.start) : matches;
}

/** The id of a credential rule that matches. */
export function looksLikeCredential(text: string): string | undefined {
  return scanText(text).find(({ rule }) => rule.startsWith('credential.'))?.rule;
}

/** Scans every string and key but base64 media, and stops at {@link MAX_FINDINGS}. */
export function scanJson(value: Json, waived: readonly string[]): Finding[] {
  const findings: Finding[] = [];
  const path: (string | number)[] = [];
  const scan = (text: string): void => {
    const matches = scanText(text);
    if (matches.length === 0) return;
    const pointer = path.map(shownKey).reduce(childPointer, '');
    for (const rule of new Set(matches.map((match) => match.rule))) {
      if (!waived.includes(rule)) findings.push({ rule, pointer });
    }
  };
  const visit = (part: Json | undefined, key?: string | number): void => {
    if (findings.length >= MAX_FINDINGS) return;
    if (key !== undefined) path.push(key);
    if (typeof key === 'string') scan(key);
    if (typeof part === 'string') scan(part);
    else if (isArray(part)) part.forEach(visit);
    else if (isObject(part)) {
      for (const name of Object.keys(part)) if (!isMedia(part, name)) visit(part[name], name);
    }
    if (key !== undefined) path.pop();
  };
  visit(value);
  return findings.slice(0, MAX_FINDINGS);
}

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

function matchesIn(text: string, encodings: number): Match[] {
  if (text.length < SHORTEST_MATCH) return [];
  const view = normalise(text);
  const plain = view?.text ?? text;
  let matches = (matcher ??= new Matcher(RULES)).find(plain);
  for (const { start, end, decoded } of encodings > 0 ? findEncoded(plain) : []) {
    const rules = new Set(matchesIn(decoded, encodings - 1).map(({ rule }) => rule));
    for (const rule of rules) matches.push({ rule, start, end });
  }
  if (view) {
    matches = matches.map(({ rule, start, end }) => ({
      rule,
      start: view.locate(start, 'start'),
      end: view.locate(end, 'end'),
    }));
  }
  addHiddenCharacters(text, matches);
  return matches;
}

function addHiddenCharacters(text: string, matches: Match[]): void {
  CHARACTER_CUE.lastIndex = 0;
  while (CHARACTER_CUE.test(text)) {
    const start = CHARACTER_CUE.lastIndex - 1;
    for (const { id, pattern } of CHARACTER_RULES) {
      pattern.lastIndex = start;
      if (!pattern.test(text)) continue;
      matches.push({ rule: id, start, end: pattern.lastIndex });
      CHARACTER_CUE.lastIndex = pattern.lastIndex;
    }
  }
}

/** A phrase only gives an injection away; the orders are in the paragraph around it. */
function redactText(text: string, waived: readonly string[]): string {
  let kept = '';
  let copied = 0;
  for (const { rule, start, end } of scanText(text)) {
    if (waived.includes(rule) || end <= copied) continue;
    const isWhole = rule.startsWith('credential.') || CHARACTER_RULES.some(({ id }) => id === rule);
    if (start >= copied) {
      const lead = text.slice(copied, start);
      const paragraph = lead.split(/(?<=\n\r?\n)/).at(-1) ?? '';
      kept += isWhole ? lead : lead.slice(0, lead.length - paragraph.length);
      kept += `[redacted: ${rule}]`;
    }
    const rest = isWhole ? 0 : text.slice(end).search(/\r?\n\r?\n|$/);
    copied = end + rest;
  }
  return kept + text.slice(copied);
}

function shownKey(key: string | number): string {
  const name = String(key);
  return /^[\w$@./-]{0,40}$/.test(name) && scanText(name).length === 0 ? name : '…';
}

/** The bytes of an image, a sound or a binary resource. Plain text in their place is scanned. */
function isMedia(holder: JsonObject, key: string): boolean {
  if (key !== 'data' && key !== 'blob') return false;
  const { [key]: bytes, mimeType } = holder;
  if (typeof bytes !== 'string' || typeof mimeType !== 'string') return false;
  return !/^text\/|json|xml|yaml/i.test(mimeType) && !/[^A-Za-z\d+/=]/.test(bytes);
}
