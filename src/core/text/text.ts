import { distance } from 'fastest-levenshtein';

/** Controls, line separators and invisible formatting, which includes bidirectional overrides. */
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;

/** One line in which nothing can act on a terminal or forge a log entry. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (character) =>
    character
      .split('')
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
      .join(''),
  );
}

/** Like {@link printable}, but keeps line breaks and tabs. */
export function printableLines(text: string): string {
  return text.replace(/\r\n/g, '\n').replace(/[^\n\t]+/g, printable);
}

/** Someone else's text, shortened and quoted for a message. */
export function quote(text: string, limit = 120): string {
  return printable(JSON.stringify(text.length > limit ? `${text.slice(0, limit)}…` : text));
}

/** A URL for a message. Its query, and each part of its path that could be a key, are left out. */
export function shownUrl({ origin, pathname }: URL): string {
  return origin + pathname.replace(/[^/]{8,}/g, '…');
}

/** ` Did you mean "x" or "y"?`, or nothing if no name is near. */
export function suggest(name: string, known: Iterable<string>): string {
  const typed = name.slice(0, 200).toLowerCase();
  const near = [...known]
    .map((candidate) => ({ candidate, edits: distance(typed, candidate.toLowerCase()) }))
    .filter(
      ({ candidate, edits }) =>
        edits <= Math.max(2, typed.length / 3) ||
        (typed.length > 2 && candidate.toLowerCase().includes(typed)),
    )
    .sort((a, b) => a.edits - b.edits)
    .slice(0, 3)
    .map(({ candidate }) => quote(candidate));
  return near.length === 0 ? '' : ` Did you mean ${near.join(' or ')}?`;
}

/** One word of a command that a message suggests, safe to paste into a shell. */
export function shellWord(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${printable(word).replaceAll("'", `'\\''`)}'`;
}

/** Such as `2 × email`, for each effect. */
export function listEffects(effects: Readonly<Record<string, number>> = {}): string[] {
  return Object.entries(effects).map(([name, count]) => `${count} × ${name}`);
}
