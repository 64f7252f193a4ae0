import { createRequire } from 'node:module';

import { orUndefined } from '../errors/errors.js';
import { quote } from '../text/text.js';
import { checkDeadline, requireWatchdog } from './deadline.js';

export interface Pattern {
  test(text: string): boolean;
  toString(): string;
}

const MAX_LENGTH = 10_000;

// What `\s` and `\S` mean in ECMAScript. In RE2 they know only ASCII.
const SPACE =
  String.raw`\t-\r \xa0\x{1680}\x{2000}-\x{200a}` +
  String.raw`\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}`;
const NOT_SPACE =
  String.raw`\x00-\x08\x0e-\x1f!-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}` +
  String.raw`\x{202a}-\x{202e}\x{2030}-\x{205e}\x{2060}-\x{2fff}` +
  String.raw`\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`;
const WHOLE_TOKENS: ReadonlyMap<string, string> = new Map([
  ['.', String.raw`[^\n\r\x{2028}\x{2029}]`],
  ['\\s', `[${SPACE}]`],
  ['\\S', `[${NOT_SPACE}]`],
  ['[^]', `[${SPACE}${NOT_SPACE}]`],
  ['[]', `[^${SPACE}${NOT_SPACE}]`],
]);
const TOKEN = /\[(?:\[:\w+:\]|\\.|[^\]\\])*\]|\\.|\./gs;

/**
 * A pattern from an untrusted schema. RE2 runs it in linear time, and also takes the Python and Go
 * spellings that servers emit. Lookarounds and backreferences run natively, under the deadline.
 */
export function compilePattern(source: string): Pattern {
  if (source.length > MAX_LENGTH) throw new Error(`a pattern is over ${MAX_LENGTH} characters`);
  const native =
    orUndefined(() => new RegExp(source, 'u')) ?? orUndefined(() => new RegExp(source));
  const matches = linearMatcher(native ? inRe2Syntax(source) : source) ?? boundedMatcher(native);
  if (!matches) throw new Error(`the pattern ${quote(source)} is not a regular expression`);
  return { test: matches, toString: () => source };
}

type Matcher = (text: string) => boolean;

function inRe2Syntax(source: string): string {
  const inClass = (escape: string): string =>
    escape === '\\s' ? SPACE : escape === '\\S' ? NOT_SPACE : escape;
  return source.replace(
    TOKEN,
    (token) => WHOLE_TOKENS.get(token) ?? token.replace(/\\./gs, inClass),
  );
}

function linearMatcher(source: string): Matcher | undefined {
  const { RE2JS } = createRequire(import.meta.url)('re2js') as typeof import('re2js');
  try {
    const program = RE2JS.compile(RE2JS.translateRegExp(source));
    const size = program.programSize();
    // Linear time is still the text's length times the program's size.
    return (text) => {
      checkDeadline();
      if (text.length * size > 1e6) requireWatchdog();
      return program.test(text);
    };
  } catch {
    return undefined;
  }
}

function boundedMatcher(pattern: RegExp | undefined): Matcher | undefined {
  if (!pattern) return undefined;
  return (text) => {
    requireWatchdog();
    return pattern.test(text);
  };
}
