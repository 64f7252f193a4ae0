import { spellingsOf } from '../../core/manifest/spellings.js';
import { holdsIdentifier, isVersion } from './identifiers.js';
import { namesRoot, type Variable } from './variables.js';

/** Joins a request's segments. None holds it, while one may hold a slash that was encoded. */
const BREAK = '\0';
/** The server chose the text, so none of it may read as a wildcard or a variable. */
const LITERAL = /^[^\s{}*%?#/\\]*$/;
const WORD = /[\p{L}\p{N}]/u;

/** One place where a path holds an argument. */
export interface Use {
  readonly variable: Variable;
  /** `{name}` or `{+name}`. */
  readonly written: string;
  readonly text: string;
  readonly start: number;
  /** Whether it fills its segments, with nothing beside it. */
  readonly isWhole: boolean;
}

/** What stands between two slashes of a rule. */
export interface Part {
  readonly written: string;
  /** The request's segments that it stands for. */
  readonly seen: readonly string[];
  /** The arguments in them. Under a `*`, these are not bound. */
  readonly uses: readonly Use[];
}

/** A rule's path for a request's: arguments as variables, ids as `*`, and the rest as it is. */
export function templateFor(segments: readonly string[], variables: readonly Variable[]): Part[] {
  const path = segments.join(BREAK);
  const uses = chosen(variables.flatMap((variable) => usesOf(variable, path)));
  const starts = new Map(uses.map((use) => [use.start, use]));
  const parts: Part[] = [];
  let pieces: (string | Use)[] = [];
  for (let at = 0; at <= path.length;) {
    const piece = starts.get(at) ?? path.charAt(at);
    if (piece === BREAK || piece === '') {
      parts.push(partOf(pieces, parts.at(-1)?.seen.at(-1)));
      pieces = [];
    } else {
      pieces.push(piece);
    }
    at += typeof piece === 'string' ? 1 : piece.text.length;
  }
  const root = variables.find(({ value }) => namesRoot(value));
  if (root === undefined || segments.at(-1) !== '') return parts;
  const written = `{+${root.name}}`;
  const use = { variable: root, written, text: '', start: path.length, isWhole: true };
  return parts.with(-1, { written, seen: [''], uses: [use] });
}

function usesOf(variable: Variable, path: string): Use[] {
  const { name, value } = variable;
  const plain = spellingsOf(value, false);
  const spanning = spellingsOf(value)
    .map((text) => text.replaceAll('/', BREAK))
    .filter((text) => !plain.includes(text));
  const forms = [
    ...plain
      .filter((text) => !text.includes(BREAK))
      .map((text) => ({ text, written: `{${name}}` })),
    ...spanning.map((text) => ({ text, written: `{+${name}}` })),
  ];
  const uses: Use[] = [];
  for (const { text, written } of forms.filter((form) => form.text !== '')) {
    for (let start = path.indexOf(text); start >= 0; start = path.indexOf(text, start + 1)) {
      const before = path.slice(start === 0 ? 0 : path.lastIndexOf(BREAK, start - 1) + 1, start);
      const [after = ''] = path.slice(start + text.length).split(BREAK, 1);
      const isWhole = before === '' && after === '';
      if (isWhole || standsApart(before, text, after)) {
        uses.push({ variable, written, text, start, isWhole });
      }
    }
  }
  return uses;
}

/** `abc` is in `abc.json` and `1.4.2` in `v1.4.2`, but `2` is in neither `oauth2` nor `v1.2`. */
function standsApart(before: string, text: string, after: string): boolean {
  if (!WORD.test(text) || WORD.test(after.charAt(0))) return false;
  if (text.length < 3 && isVersion(before + text + after, undefined)) return false;
  return !WORD.test(before.slice(-1)) || (/^[a-z]+$/i.test(before) && /^\d[\d.]{2}/.test(text));
}

/** Whole segments and long values win. Equal arguments take one place each, in their order. */
function chosen(all: readonly Use[]): Use[] {
  const ranked = all.toSorted(
    (a, b) =>
      Number(b.isWhole) - Number(a.isWhole) || b.text.length - a.text.length || a.start - b.start,
  );
  const [uses, taken, used] = [new Array<Use>(), new Set<number>(), new Set<Variable>()];
  for (const first of ranked) {
    const places = Array.from({ length: first.text.length }, (_, at) => first.start + at);
    if (places.some((place) => taken.has(place))) continue;
    const equal = ranked.filter(({ start, text }) => start === first.start && text === first.text);
    const use = equal.find(({ variable }) => !used.has(variable)) ?? first;
    for (const place of places) taken.add(place);
    used.add(use.variable);
    uses.push(use);
  }
  return uses;
}

/** A `*` can only be a whole segment, so an id takes with it any argument that is beside it. */
function partOf(pieces: readonly (string | Use)[], previous: string | undefined): Part {
  const joined = (show: (use: Use) => string): string =>
    pieces.map((piece) => (typeof piece === 'string' ? piece : show(piece))).join('');
  const uses = pieces.filter((piece) => typeof piece !== 'string');
  const [seen, rest] = [joined(({ text }) => text).split(BREAK), joined(() => BREAK)];
  const isFixed = LITERAL.test(rest) && (isVersion(rest, previous) || !holdsIdentifier(rest));
  const written = isFixed ? joined((use) => use.written) : seen.map(() => '*').join('/');
  return { written, seen, uses };
}
