import { ownCopyAdvice } from '../../gate-runtime/sandbox/refused-write.js';
import { describeUnasked } from '../authoring/learn/consent.js';
import type { Need } from '../authoring/learn/proposal.js';
import type { Outcome } from '../authoring/learn/replay.js';
import type { Gap } from '../authoring/learn/request-rules.js';
import { AcleError } from '../core/errors/errors.js';
import type { Change } from '../core/manifest/changes.js';
import { printable, quote, shellWord } from '../core/text/text.js';
import { showChanges } from './manifest-views.js';
import { printJson, say, warn } from './output.js';

interface Learnt {
  readonly file: string;
  readonly dryRun: boolean;
  readonly changes: readonly Change[];
  readonly outcomes: readonly Outcome[];
  readonly unasked: readonly Need[];
  readonly uncalled: readonly string[];
  readonly warnings: readonly string[];
  readonly gaps: readonly Gap[];
}

/**
 * Shows the diff and the next step. A path that nobody could be asked about fails the run only
 * if its tool failed, since servers look for many files that they do without.
 * @throws `approval_required` if the calls would not pass under the proposal for want of consent,
 * or else the code with which a gate would refuse a request that got no rule
 */
export function endLearning(learnt: Learnt, output: 'json' | 'stdout' | 'stderr'): void {
  const { file, dryRun, changes, outcomes, unasked, uncalled, warnings, gaps } = learnt;
  const failures = outcomes.flatMap(({ tool, failure }, index) =>
    failure === undefined ? [] : `Call ${index + 1}, to ${quote(tool)}, failed: ${failure}`,
  );
  const saved = !dryRun && changes.length > 0;
  const data = {
    path: file,
    saved,
    changes,
    calls: outcomes,
    refused: unasked.map((it) => ({ ...it })),
    uncalled,
    warnings,
    unruled: gaps,
  };
  if (output !== 'json') {
    if (changes.length > 0 || gaps.length === 0) showChanges(changes, process[output]);
    for (const text of [...warnings, ...gaps.map(({ message }) => message)]) warn(text);
    for (const failure of failures) warn(printable(failure));
    if (uncalled.length > 0) {
      warn(
        `Never called, so nothing was learnt of: ${uncalled.map((it) => quote(it)).join(', ')}.`,
      );
    }
    const advice = ownCopyAdvice(failures.join('\n'));
    if (advice !== undefined) say(advice);
    if (saved) say(`Saved ${file}. Review it, then run: acle manifest sign ${shellWord(file)}`);
    else if (changes.length > 0) say(`This was a dry run, so ${file} was not changed.`);
  }
  const hasFailed = (tool?: string): boolean =>
    outcomes.some((it) => it.tool === tool && it.failure !== undefined);
  if (unasked.some(({ kind, tool }) => kind === 'endpoints' || hasFailed(tool))) {
    throw new AcleError('approval_required', describeUnasked(unasked), data);
  }
  if (unasked.length > 0) warn(describeUnasked(unasked));
  if (gaps[0]) throw new AcleError(gaps[0].code, describeGaps(gaps, output === 'json'), data);
  const [message] = failures;
  if (message !== undefined) process.exitCode = 1;
  const verdict = message === undefined ? { ok: true } : { ok: false, code: 'tool_error', message };
  if (output === 'json') printJson({ ...verdict, ...data });
}

function describeGaps(gaps: readonly Gap[], isJson: boolean): string {
  const count = gaps.length === 1 ? 'A request' : `${gaps.length} requests`;
  const where = isJson ? 'under "unruled"' : 'above';
  const cause = `${count} got no rule, so the manifest does not cover these calls.`;
  return `${cause} What to do is ${where}.`;
}
