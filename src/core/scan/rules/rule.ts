/**
 * One way that a rule's text can read. The scanner looks for all cues in one pass, and tries
 * `before` and `after` only around a cue. Every repetition in them is bounded, so it is linear.
 */
export interface Form {
  /** Literal text, in lower case. One that starts with a letter must start a word. */
  readonly cues: readonly string[];
  /** Must end where the cue starts. */
  readonly before?: RegExp;
  /** Must start where the cue ends. */
  readonly after: RegExp;
  /** Clears a match in which it is found. */
  readonly unless?: RegExp;
}

export interface Rule {
  /** `family.name`. Policies waive a rule by it, so it never changes. */
  readonly id: string;
  readonly forms: readonly Form[];
}

/** How many characters a form may look at before and after the end of its cue. */
export const REACH = { before: 1024, after: 16_384 } as const;

// No text can be both a gap and the start of a word, or a failing match would try every split.
const GAP = '[\\s_*~`"\',-]{1,24}';
const WORD = '[a-z\\dßæøœ/]{1,24}';

/** A pattern over words, in any case: a space is any gap, and ` ~N ` skips up to N words. */
export function words(...parts: string[]): RegExp {
  const source = parts
    .join('')
    .replace(/ ~(\d+) /g, ` (?:${WORD} ){0,$1}?`)
    .replaceAll(' ', GAP);
  return new RegExp(source, 'i');
}
