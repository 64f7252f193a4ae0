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

const DISGUISE = new RegExp(
  [
    String.raw`\\(?:[nrt]|u[\da-fA-F]{4}|x[\da-fA-F]{2})`,
    String.raw`%[2-7][\da-fA-F]`,
    String.raw`&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|lt|gt|quot|amp|nbsp);`,
    // Invisible characters, combining marks, and the blocks of styled letters.
    String.raw`(?:[\xad\u0300-\u036f\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\u2100-\u214f` +
      String.raw`\u24b6-\u24e9\ufb00-\ufb06\ufe00-\ufe0f\ufeff\uff01-\uff5e]|[\ud835\udb40][\udc00-\udfff]){1,64}`,
    // Look-alike letters count only beside Latin ones, so Russian and Greek stay as they are.
    `[${FOREIGN}](?:(?<=[a-zA-Z].)[${FOREIGN}]{0,8}|[${FOREIGN}]{0,8}(?=[a-zA-Z]))`,
  ].join('|'),
  'g',
);

/** Undoes escapes, entities, styled and look-alike letters. Undefined if there are none. */
export function normalise(text: string): View | undefined {
  DISGUISE.lastIndex = 0;
  let found = DISGUISE.exec(text);
  if (!found) return undefined;
  // Pairs of offsets that agree: a replacement's start, then its end.
  const [inView, inText] = [[0], [0]];
  let plain = '';
  let copied = 0;
  for (; found; found = DISGUISE.exec(text)) {
    plain += text.slice(copied, found.index);
    inView.push(plain.length);
    plain += unmask(found[0]);
    inView.push(plain.length);
    copied = DISGUISE.lastIndex;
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

function unmask(disguise: string): string {
  const [first, second] = disguise;
  if (first === '%') return character(disguise.slice(1), 16);
  if (first === '\\')
    return disguise.length > 2 ? character(disguise.slice(2), 16) : second === 't' ? '\t' : '\n';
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
