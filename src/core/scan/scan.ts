import { childPointer, isArray, isObject, type Json, type JsonObject } from '../json/json.js';
import { largeValue, noteLarge, weightOf } from '../json/large.js';
import { laneOf } from '../platform/workers.js';
import { addDecoded, type Encoded } from './encoded.js';
import { Matcher } from './matcher.js';
import { addMatch, type Match } from './matches.js';
import { CHARACTER_RULES } from './rules/characters.js';
import { CREDENTIAL_RULES } from './rules/credentials.js';
import { DIRECTIVE_RULES } from './rules/directives.js';
import { EXFILTRATION_RULES } from './rules/exfiltration.js';
import { LANGUAGE_RULES } from './rules/languages.js';
import { MARKUP_RULES } from './rules/markup.js';
import { OVERRIDE_RULES } from './rules/overrides.js';
import type { Rule } from './rules/rule.js';
import { WINDOW } from './window.js';

/** It never holds the text that was found, so it is safe in a receipt or a log. */
export interface Finding {
  rule: string;
  pointer: string;
}

const MAX_FINDINGS = 32;
const MAX_KEYS = 256;
const MAX_ENCODINGS = 2;
const SHORTEST_MATCH = 4;

export const RULES: readonly Rule[] = [
  ...[...OVERRIDE_RULES, ...LANGUAGE_RULES, ...DIRECTIVE_RULES],
  ...[...MARKUP_RULES, ...EXFILTRATION_RULES, ...CREDENTIAL_RULES],
];

/** What a policy may waive. */
export const RULE_IDS: readonly string[] = [...RULES, ...CHARACTER_RULES].map(({ id }) => id);

let matcher: Matcher | undefined;

/** Where each rule matches, in order. Offsets are in `text`, however the match was disguised. */
export function scanText(text: string): Match[] {
  return matchesIn(text, MAX_ENCODINGS).sort(byStart);
}

/** The id of a credential rule that matches. */
export function looksLikeCredential(text: string): string | undefined {
  return scanText(text).find(({ rule }) => rule.startsWith('credential.'))?.rule;
}

/** Scans every string and key but base64 media, and stops at {@link MAX_FINDINGS}. */
export function scanJson(value: Json, waived: readonly string[]): Finding[] {
  return findingsIn(value, (rule) => !waived.includes(rule), MAX_FINDINGS);
}

/** Enough findings of each rule to give what {@link scanJson} would, whatever is waived. */
export function scanForEachRule(value: Json): Finding[] {
  const counts = new Map<string, number>();
  const hasRoom = (rule: string): boolean => {
    const count = counts.get(rule) ?? 0;
    counts.set(rule, count + 1);
    return count < MAX_FINDINGS;
  };
  return findingsIn(value, hasRoom, Infinity);
}

/** Scans a large value on another thread, so that {@link scanJson} need not. */
export async function scanAhead(value: JsonObject): Promise<void> {
  const large = largeValue(value);
  const lane = large && laneOf(weightOf(value));
  if (large === undefined || large.findings || lane === undefined) return;
  noteLarge(value, { ...large, findings: await lane.run<Finding[]>('scan', null, [large.text]) });
}

function findingsIn(value: Json, counts: (rule: string) => boolean, most: number): Finding[] {
  const findings: Finding[] = [];
  const path: (string | number)[] = [];
  const here = (): string => path.map(shownKey).reduce(childPointer, '');
  const isClean = (text: string): boolean => {
    const matches = matchesIn(text, MAX_ENCODINGS);
    if (matches.length === 0) return true;
    const pointer = here();
    for (const rule of new Set(matches.sort(byStart).map((match) => match.rule))) {
      if (counts(rule)) findings.push({ rule, pointer });
    }
    return false;
  };
  // Rows repeat their keys.
  const cleanKeys = new Set<string>();
  const visit = (part: Json | undefined): void => {
    const known = largeValue(part)?.findings;
    if (known) {
      for (const { rule, pointer } of known) {
        if (counts(rule)) findings.push({ rule, pointer: here() + pointer });
      }
    } else if (typeof part === 'string') isClean(part);
    else if (isArray(part)) {
      for (let index = 0; index < part.length && findings.length < most; index += 1) {
        path.push(index);
        visit(part[index]);
        path.pop();
      }
    } else if (isObject(part)) {
      for (const key of Object.keys(part)) {
        if (findings.length >= most || isMedia(part, key)) continue;
        path.push(key);
        if (!cleanKeys.has(key) && isClean(key) && cleanKeys.size < MAX_KEYS) cleanKeys.add(key);
        visit(part[key]);
        path.pop();
      }
    }
  };
  visit(value);
  return findings.slice(0, most);
}

function matchesIn(text: string, encodings: number): Match[] {
  const matches: Match[] = [];
  if (text.length < SHORTEST_MATCH) return matches;
  const encoded: Encoded[] = [];
  WINDOW.open(text, matches);
  while (WINDOW.advance()) {
    const runs = (matcher ??= new Matcher(RULES, WINDOW)).find(matches);
    if (encodings > 0 && runs.length > 0) addDecoded(encoded, WINDOW, runs);
  }
  for (const { start, end, bytes } of encoded) {
    const rules = new Set(matchesIn(bytes.toString(), encodings - 1).map(({ rule }) => rule));
    for (const rule of rules) addMatch(matches, { rule, start, end });
  }
  return matches;
}

function byStart(a: Match, b: Match): number {
  return a.start - b.start;
}

function shownKey(key: string | number): string {
  const name = String(key);
  return /^[\w$@./-]{0,40}$/.test(name) && scanText(name).length === 0 ? name : '…';
}

/** The bytes of an image, a sound or a binary resource. Plain text in their place is scanned. */
export function isMedia(holder: JsonObject, key: string): boolean {
  if (key !== 'data' && key !== 'blob') return false;
  const { [key]: bytes, mimeType } = holder;
  if (typeof bytes !== 'string' || typeof mimeType !== 'string') return false;
  return !/^text\/|json|xml|yaml/i.test(mimeType) && !/[^A-Za-z\d+/=]/.test(bytes);
}
