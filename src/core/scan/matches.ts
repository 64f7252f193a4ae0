export interface Match {
  readonly rule: string;
  readonly start: number;
  readonly end: number;
}

/** A hostile text can match millions of times. Past this many, spans are merged to save memory. */
export const MAX_SPANS = 10_000;

/** No rule and no character is lost by merging; redaction only takes more. */
export function addMatch(matches: Match[], match: Match): void {
  for (let at = MAX_SPANS; at < matches.length; at += 1) {
    const { rule, start, end } = matches[at] ?? match;
    if (rule !== match.rule) continue;
    matches[at] = { rule, start: Math.min(start, match.start), end: Math.max(end, match.end) };
    return;
  }
  matches.push(match);
}
