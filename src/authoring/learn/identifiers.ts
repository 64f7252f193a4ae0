/* Guesses whether part of a path is an API's own word, or an id that differs by call. */

const VERSION = /^v\d+(?:[._]\d+)*(?:p\d+)?(?:-?(?:alpha|beta|preview)\d*)?$/i;
/** A version with no `v`, which only its place tells from an id. */
const BARE_VERSION = /^(?:\d(?:\.\d+)?|20\d\d-\d\d(?:-\d\d)?)$/;
const LONG_HEX = /^(?=.*\d)[\da-f-]{16,}$/i;
/** `oauth2`, `iso8601`, `oauth2callback`, `x509Certificates`. */
const NAME = /^(?:[A-Za-z]+\d{1,4}(?:[A-Z][a-z]{2,})*|[a-z]{3,}\d{1,3}[a-z]{4,})$/;

/** @param previous the segment before, if there is one */
export function isVersion(segment: string, previous: string | undefined): boolean {
  const isInPlace = previous === undefined || /^(?:api|rest)$/i.test(previous);
  return VERSION.test(segment) || (isInPlace && BARE_VERSION.test(segment));
}

export function holdsIdentifier(text: string): boolean {
  const isRandom = (word: string): boolean => word.length >= 6 && !NAME.test(word);
  return LONG_HEX.test(text) || numberedWords(text).some((it) => /^\d+$/.test(it) || isRandom(it));
}

/** For text that was taken for a name: whether a random id could have that shape by chance. */
export function mayHoldIdentifier(text: string): boolean {
  return numberedWords(text).some((word) => word.length >= 7);
}

function numberedWords(text: string): string[] {
  return text.split(/[^a-z\d]+/i).filter((word) => /\d/.test(word));
}
