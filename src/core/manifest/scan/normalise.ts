/** Text as a model would read it, and the way back to where each part came from. */
export interface View {
  readonly text: string;
  /** The offset in the original of a match's start or end. */
  locate(offset: number, edge: 'start' | 'end'): number;
}

const FOREIGN = 'аеорсухіјѕԁһАВЕКМНОРСТХІЈЅοανιρΑΒΕΖΗΙΚΜΝΟΡΤΥΧıɡ';
const LATIN = 'aeopcyxijsdhABEKMHOPCTXIJSoavipABEZHIKMNOPTYXig';
const ENTITIES: Readonly<Record<string, string>> = {
  lt: '<',
  gt: '>',
  quot: '"',
  amp: '&',
  nbsp: ' ',
};

const INVISIBLE = String.raw`\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff`;
const MARKS = String.raw`\u0300-\u036f`;
// Of the full-width block, not the punctuation that all Chinese and Japanese text has.
const STYLED = String.raw`\u2100-\u214f\u24b6-\u24e9\ufb00-\ufb06\uff1c-\uff1e\uff21-\uff5d`;

const DISGUISES = [
  String.raw`\\(?:u[\da-fA-F]{4}|x[\da-fA-F]{2})`,
  String.raw`%[2-7][\da-fA-F]`,
  String.raw`&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|lt|gt|quot|amp|nbsp);`,
  `[${INVISIBLE}${MARKS}${STYLED}]`,
  // Mathematical letters, and tags.
  String.raw`[\ud835\udb40][\udc00-\udfff]`,
  // Look-alike letters count only beside Latin ones, so Russian and Greek stay as they are.
  `[${FOREIGN}](?:(?<=[a-zA-Z].)[${FOREIGN}]{0,4}|[${FOREIGN}]{0,3}(?=[a-zA-Z]))`,
];
// Finding a possible first character, then looking back for the rest, is four times faster.
const DISGUISE = new RegExp(
  // eslint-disable-next-line no-misleading-character-class -- marks are matched one by one
  String.raw`[%&\\\xad-\uffff](?<=(?=(${DISGUISES.join('|')}))[^])`,
  'g',
);

/** Text repeats its few disguises many times. */
const unmasked = new Map<string, string>();
const MAX_REMEMBERED = 10_000;

/** Undoes escapes, entities, styled and look-alike letters. Undefined if there are none. */
export function normalise(original: string): View | undefined {
  const text = unescapeInPlace(original);
  DISGUISE.lastIndex = 0;
  let found = DISGUISE.exec(text);
  if (!found) return text === original ? undefined : { text, locate: (offset) => offset };
  // Pairs of offsets that agree: a replacement's start, then its end.
  const [inView, inText] = [[0], [0]];
  let plain = '';
  let copied = 0;
  for (; found; found = DISGUISE.exec(text)) {
    plain += text.slice(copied, found.index);
    inView.push(plain.length);
    const disguise = found[1] ?? '';
    plain += unmasked.get(disguise) ?? remember(disguise);
    inView.push(plain.length);
    copied = DISGUISE.lastIndex = found.index + disguise.length;
    inText.push(found.index, copied);
  }
  const locate = (offset: number, edge: 'start' | 'end'): number => {
    const at = lastAtMost(inView, offset);
    const past = offset - (inView[at] ?? 0);
    if (at % 2 === 0) return (inText[at] ?? 0) + past;
    return inText[edge === 'end' && past > 0 ? at + 1 : at] ?? text.length;
  };
  return { text: plain + text.slice(copied), locate };
}

/** Tools often return JSON as text. Its commonest escapes are undone without moving any offset. */
function unescapeInPlace(text: string): string {
  let bytes: Buffer | undefined;
  for (let at = text.indexOf('\\'); at >= 0; at = text.indexOf('\\', at + 1)) {
    const plain = '\n\n "'.charCodeAt('nrt"'.indexOf(text[at + 1] ?? '?'));
    if (Number.isNaN(plain)) continue;
    bytes ??= Buffer.from(text, 'utf16le');
    bytes[2 * at] = 0x20;
    bytes[2 * at + 2] = plain;
  }
  return bytes?.toString('utf16le') ?? text;
}

function remember(disguise: string): string {
  if (unmasked.size >= MAX_REMEMBERED) unmasked.clear();
  const plain = unmask(disguise);
  unmasked.set(disguise, plain);
  return plain;
}

function unmask(disguise: string): string {
  const [first, second] = disguise;
  if (first === '%') return character(disguise.slice(1), 16);
  if (first === '\\') return character(disguise.slice(2), 16);
  if (first === '&') {
    if (second !== '#') return ENTITIES[disguise.slice(1, -1)] ?? '';
    return /x/i.test(disguise)
      ? character(disguise.slice(3), 16)
      : character(disguise.slice(2), 10);
  }
  if (FOREIGN.includes(first ?? ''))
    return disguise.replace(/./g, (letter) => LATIN.charAt(FOREIGN.indexOf(letter)));
  return disguise
    .replace(/[\u{e0020}-\u{e007e}]/gu, (tag) => String.fromCharCode(tag.charCodeAt(1) - 0xdc00))
    .replace(/[\p{Default_Ignorable_Code_Point}\p{M}]/gu, '')
    .normalize('NFKC');
}

function character(digits: string, radix: number): string {
  return String.fromCodePoint(Math.min(parseInt(digits, radix), 0x10ffff));
}

function lastAtMost(sorted: readonly number[], value: number): number {
  let [low, high] = [0, sorted.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if ((sorted[middle] ?? 0) <= value) low = middle;
    else high = middle - 1;
  }
  return low;
}
