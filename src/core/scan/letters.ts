import { ESCAPE_LEADS } from './escapes.js';
import { CHARACTER_RULES, type CharacterRule } from './rules/characters.js';

/** A longer expansion, such as of an Arabic ligature, spells nothing that a rule looks for. */
export const LONGEST_PLAIN = 3;

// A Cyrillic letter is here in both cases or in neither, since rules in Russian match either.
const FOREIGN = 'авекмнорстухіјѕԁһАВЕКМНОРСТУХІЈЅԀҺοανιρΑΒΕΖΗΙΚΜΝΟΡΤΥΧıɡ‘’“”‐–—\0';
const LATIN = 'abekmhopctyxijsdhABEKMHOPCTYXIJSDHoavipABEZHIKMNOPTYXig\'\'""--- ';
/** Beyond the first plane, only these hold letters or nothing: styled letters, and tags. */
const STYLED = /[\u{1d400}-\u{1d7ff}\u{1f100}-\u{1f1ff}\u{e0000}-\u{e01ef}]/u;

/** What a character comes to, and the rule that counts it if a person can't see it. */
interface Letter {
  readonly plain: string;
  readonly rule: CharacterRule | undefined;
}

/** For each code unit that is known to come to just one, that one. {@link letterOf} fills it. */
export const PLAIN_UNITS = new Uint16Array(0x10000);
const others = new Map<number, Letter>();
const SYMBOL: Letter = { plain: '\ufffd', rule: undefined };

export function letterOf(point: number): Letter {
  const known = others.get(point);
  if (known) return known;
  const character = String.fromCodePoint(point);
  if (point > 0xffff && !STYLED.test(character)) return SYMBOL;
  const plain = plainOf(character);
  const rule = CHARACTER_RULES.find(({ characters }) => characters.test(character));
  const isSimple = point <= 0xffff && plain.length === 1 && !/\p{Cs}/u.test(character);
  if (isSimple && !ESCAPE_LEADS.includes(character)) PLAIN_UNITS[point] = plain.charCodeAt(0);
  else others.set(point, { plain, rule });
  return { plain, rule };
}

/** A rule's own letters, as they are when the scanned text has them. */
export function plainLetters(text: string): string {
  return text.replace(/\P{ASCII}/gu, plainOf);
}

/** Without its style and accents, or nothing if it is invisible. A look-alike becomes Latin. */
function plainOf(character: string): string {
  const plain = character
    .replace(/[\u{e0020}-\u{e007e}]/u, (tag) => String.fromCharCode(tag.charCodeAt(1) - 0xdc00))
    .normalize('NFKD')
    .replace(/[\p{Default_Ignorable_Code_Point}\p{M}]/gu, '')
    .normalize('NFC')
    .replace(/[^]/g, (letter) => LATIN[FOREIGN.indexOf(letter)] ?? letter);
  return plain.length > LONGEST_PLAIN ? SYMBOL.plain : plain;
}
