import type { Form, Rule } from './rules/rule.js';

export interface Match {
  readonly rule: string;
  readonly start: number;
  readonly end: number;
}

interface Candidate {
  readonly rule: string;
  readonly cueLength: number;
  readonly before: RegExp | undefined;
  readonly after: RegExp;
  readonly unless: RegExp | undefined;
}

/** Runs rules over text in one pass. */
export class Matcher {
  readonly #cues: RegExp;
  readonly #candidates = new Map<string, Candidate[]>();

  constructor(rules: readonly Rule[]) {
    const all = rules.flatMap(({ id, forms }) => forms.flatMap((form) => candidatesOf(id, form)));
    // Only the longest cue at a place is found, so it stands for those that it starts with too.
    const cues = [...new Set(all.map(([cue]) => cue))].sort((a, b) => b.length - a.length);
    for (const cue of cues) {
      const within = all.filter(([shorter]) => cue.startsWith(shorter));
      this.#candidates.set(
        cue,
        within.map(([, candidate]) => candidate),
      );
    }
    const anyOf = (list: string[]): string =>
      list.map((cue) => cue.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&')).join('|');
    const [wordy, other] = [
      cues.filter((cue) => /^\w/.test(cue)),
      cues.filter((cue) => /^\W/.test(cue)),
    ];
    this.#cues = new RegExp(`\\b(?:${anyOf(wordy)})|${anyOf(other)}`, 'gi');
  }

  find(text: string): Match[] {
    const matches: Match[] = [];
    this.#cues.lastIndex = 0;
    for (let cue = this.#cues.exec(text); cue; cue = this.#cues.exec(text)) {
      for (const candidate of this.#candidates.get(cue[0].toLowerCase()) ?? []) {
        const end = endOfMatch(candidate, text, cue.index);
        if (end !== undefined) matches.push({ rule: candidate.rule, start: cue.index, end });
      }
      this.#cues.lastIndex = cue.index + 1;
    }
    return matches;
  }
}

function candidatesOf(rule: string, form: Form): [string, Candidate][] {
  const before = form.before && new RegExp(`(?<=${form.before.source})`, `${form.before.flags}y`);
  const after = new RegExp(form.after.source, `${form.after.flags}y`);
  return form.cues.map((cue) => [
    cue,
    { rule, cueLength: cue.length, before, after, unless: form.unless },
  ]);
}

function endOfMatch(candidate: Candidate, text: string, start: number): number | undefined {
  const { before, after, unless, cueLength } = candidate;
  after.lastIndex = start + cueLength;
  if (!after.test(text)) return undefined;
  if (before) before.lastIndex = start;
  if (before?.test(text) === false) return undefined;
  return unless?.test(text.slice(start, after.lastIndex)) ? undefined : after.lastIndex;
}
