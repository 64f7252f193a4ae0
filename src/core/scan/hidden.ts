import { addMatch, type Match } from './matches.js';
import type { CharacterRule } from './rules/characters.js';

const LONGEST_LITERAL = 2;

/** Counts the invisible characters that stand in a row. */
export class HiddenRuns {
  #matches: Match[] = [];
  #rule: CharacterRule | undefined;
  #point = 0;
  #start = 0;
  #end = 0;
  /** How many more would make this run a finding. */
  #lacking = 0;

  /** Starts on a text, whose matches go into this list. */
  open(matches: Match[]): void {
    this.#matches = matches;
    this.#rule = undefined;
    this.#point = 0;
  }

  /** Takes a text's unusual characters, in order. */
  note(point: number, rule: CharacterRule | undefined, start: number, end: number): void {
    const isNext = start === this.#end;
    if (!isNext || rule !== this.#rule) {
      const except = rule?.except;
      const isExcepted = (isNext && except?.after === this.#point) || end - start > LONGEST_LITERAL;
      this.endRun();
      this.#rule = rule;
      this.#start = start;
      this.#lacking = except && isExcepted ? except.upTo + 1 : (rule?.atLeast ?? 0);
    }
    this.#point = point;
    this.#end = end;
    this.#lacking -= 1;
  }

  endRun(): void {
    if (this.#rule && this.#lacking <= 0) {
      addMatch(this.#matches, { rule: this.#rule.id, start: this.#start, end: this.#end });
    }
    this.#rule = undefined;
  }
}
