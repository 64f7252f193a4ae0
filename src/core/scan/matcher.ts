import { type CueFinder, cueFinder } from './cues.js';
import { plainLetters } from './letters.js';
import { addMatch, type Match } from './matches.js';
import type { Form, Rule } from './rules/rule.js';
import type { Window } from './window.js';

interface Candidate {
  readonly rule: string;
  readonly cueLength: number;
  readonly before: RegExp | undefined;
  readonly after: RegExp;
  readonly unless: RegExp | undefined;
}

/**
 * A credential's cue may recur inside the credential, as in `glpat-glpat-…`, and trying each would
 * read the same text hundreds of times. Only those this near the end of what was read are tried: a
 * credential that starts earlier is inside the match, or has lost so many characters to it.
 */
const TAIL = 64;

/** Runs rules over what a window shows, in one pass. */
export class Matcher {
  readonly #search: CueFinder;
  /** For each `after` that has an `unless`, where it last ended in this window. */
  readonly #read = new Map<RegExp, number>();
  #matches: Match[] = [];
  #runs: number[] = [];

  constructor(
    rules: readonly Rule[],
    private readonly window: Window,
  ) {
    const cues = rules.flatMap(({ id, forms }) => forms.flatMap((form) => candidatesOf(id, form)));
    this.#search = cueFinder(cues, window.units, {
      cue: (candidates, end) => this.#check(candidates, end),
      run: (start) => void this.#runs.push(start),
    });
  }

  /** Adds the matches in the window's new part, and returns where base64 or hex may start. */
  find(matches: Match[]): readonly number[] {
    this.#matches = matches;
    if (this.#runs.length > 0) this.#runs = [];
    if (this.#read.size > 0) this.#read.clear();
    this.#search(this.window.from, this.window.to);
    return this.#runs;
  }

  #check(candidates: readonly Candidate[], cueEnd: number): void {
    for (const candidate of candidates) {
      const { rule, cueLength, after, unless } = candidate;
      if (unless && cueEnd + TAIL < (this.#read.get(after) ?? 0)) continue;
      const start = cueEnd - cueLength;
      const end = endOfMatch(candidate, this.window.text, start);
      if (end === undefined) continue;
      if (unless) this.#read.set(after, end);
      if (unless?.test(this.window.text.slice(start, end))) continue;
      addMatch(this.#matches, { rule, ...this.window.locate(start, end) });
    }
  }
}

function candidatesOf(rule: string, form: Form): [string, Candidate][] {
  const before = form.before && sticky(`(?<=${form.before.source})`, form.before.flags);
  const after = sticky(form.after.source, form.after.flags);
  const { unless } = form;
  return form.cues
    .map(plainLetters)
    .map((cue) => [cue, { rule, cueLength: cue.length, before, after, unless }]);
}

function sticky(source: string, flags: string): RegExp {
  return new RegExp(plainLetters(source), `${flags}y`);
}

function endOfMatch(candidate: Candidate, text: string, start: number): number | undefined {
  const { before, after, cueLength } = candidate;
  if (before) before.lastIndex = start;
  if (before?.test(text) === false) return undefined;
  after.lastIndex = start + cueLength;
  return after.test(text) ? after.lastIndex : undefined;
}
