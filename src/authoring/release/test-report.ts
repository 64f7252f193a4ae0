import { escapeUTF8 } from 'entities';

import { printable, quote } from '../../core/text/text.js';
import type { Expectation } from '../learn/calls-file.js';

/** How a call ended. `outcome` is `ok`, `tool_error` or an error code, as in a receipt. */
export type Ending = Readonly<{ outcome: string; text: string }>;

export type TestResult = Readonly<{
  tool: string;
  outcome: string;
  seconds: number;
  failure?: string;
}>;

/** Why a call did not end as expected, if it didn't. */
export function judge({ outcome, text }: Ending, expected: Expectation = {}): string | undefined {
  const wanted = expected.code ?? (expected.error ? 'tool_error' : 'ok');
  const inWords = (it: string): string =>
    it === 'ok' ? 'success' : it === 'tool_error' ? "a tool's error" : `the refusal ${it}`;
  if (outcome !== wanted)
    return `Expected ${inWords(wanted)}, and got ${inWords(outcome)}: ${quote(text, 600)}`;
  if (expected.text === undefined || text.includes(expected.text)) return undefined;
  return `Expected the text ${quote(expected.text)}, and got ${quote(text, 600)}`;
}

/** A tool that no call covered is a skipped case. */
export function junitXml(
  suite: string,
  results: readonly TestResult[],
  uncovered: readonly string[],
): string {
  // XML can't hold a control character, even escaped.
  const text = (it: string): string => escapeUTF8(printable(it).replace(/[\ufffe\uffff]/g, '?'));
  const testCase = (name: string, seconds: number, inside: string): string =>
    `    <testcase classname="${text(suite)}" name="${text(name)}" time="${seconds.toFixed(3)}">${inside}</testcase>`;
  const failures = results.filter(({ failure }) => failure !== undefined).length;
  const counts = `tests="${results.length + uncovered.length}" failures="${failures}" errors="0" skipped="${uncovered.length}"`;
  return [
    '<?xml version="1.0" encoding="UTF-8"?>',
    `<testsuites ${counts}>`,
    `  <testsuite name="${text(suite)}" ${counts}>`,
    ...results.map(({ tool, seconds, failure }, index) =>
      testCase(
        `${index + 1}: ${tool}`,
        seconds,
        failure === undefined ? '' : `<failure message="${text(failure)}"/>`,
      ),
    ),
    ...uncovered.map((tool) => testCase(tool, 0, '<skipped message="No call covers this tool."/>')),
    '  </testsuite>',
    '</testsuites>\n',
  ].join('\n');
}
