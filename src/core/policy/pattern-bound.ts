import { createRequire } from 'node:module';

import { LRUCache } from 'lru-cache';
import type * as Re2 from 're2js';

import { messageOf } from '../errors/errors.js';
import { quote } from '../text/text.js';
import { type Breach, doubtful, outside } from './boundary.js';

/** Matching is linear in the text, but also in the pattern, which a Host may have chosen. */
const MAX_STATES = 5000;
export const MAX_WORK = 20_000_000;

const compiled = new LRUCache<string, Re2.RE2JS>({ max: 256 });

/** Why a pattern can't be used, if it can't. */
export function patternFault(pattern: string): string | undefined {
  try {
    return compile(pattern).programSize() > MAX_STATES ? 'it is too large' : undefined;
  } catch (error) {
    return messageOf(error);
  }
}

/** The most steps that matching can take. {@link MAX_WORK} of them take up to about a second. */
export function patternWork(pattern: string, text: string): number {
  return compile(pattern).programSize() * text.length;
}

export function patternBreach(pattern: string, text: string): Breach | undefined {
  if (patternWork(pattern, text) > MAX_WORK) {
    return doubtful(`is too long to match against ${quote(pattern)}`);
  }
  if (compile(pattern).testExact(text)) return undefined;
  // `.` stops at a line break, which must not be a way past a condition such as `.*DROP.*`.
  return (text.includes('\n') ? doubtful : outside)(`does not match ${quote(pattern)}`);
}

function compile(pattern: string): Re2.RE2JS {
  const known = compiled.get(pattern);
  if (known) return known;
  // Loaded on first use, and by `require` because checking a bound is synchronous.
  const { RE2JS } = createRequire(import.meta.url)('re2js') as typeof Re2;
  const program = RE2JS.compile(pattern);
  compiled.set(pattern, program);
  return program;
}
