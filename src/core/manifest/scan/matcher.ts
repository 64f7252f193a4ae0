import { codeAt, CueFinder } from './cues.js';
import type { Form, Rule } from './rules/rule.js';

export interface Match {
  readonly rule: string;
  readonly start: number;
  readonly end: number;
}

interface Candidate {
  readonly rule: string;
  readonly cueLength: number;
  readonly startsWord: boolean;
  readonly before: RegExp | undefined;
  readonly after: RegExp;
  readonly unless: RegExp | undefined;
}

/** Runs rules over text in one pass. */
export class Matcher {
  readonly #cues: CueFinder<Candidate>;

  constructor(rules: readonly Rule[]) {
    const cues = rules.flatMap(({ id, forms }) => forms.flatMap((form) => candidatesOf(id, form)));
    this.#cues = new CueFinder(cues);
  }

  find(text: string): Match[] {
    const matches: Match[] = [];
    this.#cues.search(text, (candidates, cueEnd) => {
      for (const candidate of candidates) {
        const start = cueEnd - candidate.cueLength;
        const end = endOfMatch(candidate, text, start);
        if (end !== undefined) matches.push({ rule: candidate.rule, start, end });
      }
    });
    return matches;
  }
}

function candidatesOf(rule: string, form: Form): [string, Candidate][] {
  const before = form.before && new RegExp(`(?<=${form.before.source})`, `${form.before.flags}y`);
  const after = new RegExp(form.after.source, `${form.after.flags}y`);
  const { unless } = form;
  return form.cues.map((cue) => [
    cue,
    { rule, cueLength: cue.length, startsWord: /^[a-z]/.test(cue), before, after, unless },
  ]);
}

function endOfMatch(candidate: Candidate, text: string, start: number): number | undefined {
  const { before, after, unless, cueLength, startsWord } = candidate;
  if (startsWord && start > 0 && isAlphanumeric(codeAt(text, start - 1))) return undefined;
  if (before) before.lastIndex = start;
  if (before?.test(text) === false) return undefined;
  after.lastIndex = start + cueLength;
  if (!after.test(text)) return undefined;
  return unless?.test(text.slice(start, after.lastIndex)) ? undefined : after.lastIndex;
}

function isAlphanumeric(code: number): boolean {
  const lower = code | 0x20;
  return (lower >= 0x61 && lower <= 0x7a) || (code >= 0x30 && code <= 0x39);
}
