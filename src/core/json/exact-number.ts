/** A decimal as ±0.DIGITS × 10^point, with no leading or trailing zero. Zero has no digits. */
interface Decimal {
  readonly negative: boolean;
  readonly digits: string;
  readonly point: bigint;
}

/**
 * A JSON number whose text a double would change: `9007199254740993`, `1.0`, `1e400`. It keeps
 * that text, so what is checked and what is forwarded are the same number.
 */
export class ExactNumber {
  constructor(readonly text: string) {}
}

export type JsonNumber = number | ExactNumber;

/** The nearest double. Never compare it with a limit; use {@link compareNumbers}. */
export function toDouble(value: JsonNumber): number {
  return typeof value === 'number' ? value : Number(value.text);
}

/** Compares decimal values exactly: negative if `a` is the smaller. */
export function compareNumbers(a: JsonNumber, b: JsonNumber): number {
  if (typeof a === 'number' && typeof b === 'number') return a < b ? -1 : Number(a > b);
  // An infinity has no digits, and would otherwise be read as zero.
  if (a === Infinity || b === -Infinity) return 1;
  if (a === -Infinity || b === Infinity) return -1;
  const [x, y] = [toDecimal(a), toDecimal(b)];
  if (signOf(x) !== signOf(y)) return signOf(x) - signOf(y);
  if (x.point !== y.point) return x.point < y.point ? -signOf(x) : signOf(x);
  if (x.digits === y.digits) return 0;
  return x.digits < y.digits ? -signOf(x) : signOf(x);
}

/**
 * ECMAScript's number layout (RFC 8785 §3.2.2.3) applied to the number's own digits. That is the
 * RFC's form wherever a double holds the value, and keeps apart the values that it would merge.
 */
export function canonicalNumber(value: ExactNumber): string {
  const { negative, digits, point } = toDecimal(value);
  if (digits === '') return '0';
  const sign = negative ? '-' : '';
  if (point > 21n || point <= -6n) {
    const fraction = digits.length > 1 ? `.${digits.slice(1)}` : '';
    return `${sign}${digits.charAt(0)}${fraction}e${point > 0n ? '+' : ''}${String(point - 1n)}`;
  }
  const at = Number(point);
  if (at <= 0) return `${sign}0.${'0'.repeat(-at)}${digits}`;
  if (at >= digits.length) return sign + digits.padEnd(at, '0');
  return `${sign}${digits.slice(0, at)}.${digits.slice(at)}`;
}

export function isWhole(value: JsonNumber): boolean {
  const { digits, point } = toDecimal(value);
  return digits.length <= point;
}

/** Whether `value` is a whole number of `step`s, in decimal: 0.3 is a multiple of 0.1. */
export function isMultipleOf(value: JsonNumber, step: JsonNumber): boolean {
  const [x, y] = [toDecimal(value), toDecimal(step)];
  if (x.digits === '' || y.digits === '') return x.digits === '';
  const zeros = x.point - BigInt(x.digits.length) - (y.point - BigInt(y.digits.length));
  if (zeros < 0n) return false;
  // A step of n digits has under 4n factors of 2 or 5, so further zeros change nothing.
  const useful = BigInt(4 * y.digits.length);
  return (BigInt(x.digits) * 10n ** (zeros < useful ? zeros : useful)) % BigInt(y.digits) === 0n;
}

function signOf({ negative, digits }: Decimal): number {
  if (digits === '') return 0;
  return negative ? -1 : 1;
}

function toDecimal(value: JsonNumber): Decimal {
  const text = typeof value === 'number' ? String(value) : value.text;
  const negative = text.startsWith('-');
  // By position, since a message may hold a million of these and each split makes a list.
  const e = Math.max(text.indexOf('e'), text.indexOf('E'));
  const mantissa = text.slice(Number(negative), e < 0 ? undefined : e);
  const dot = mantissa.indexOf('.');
  const all = dot < 0 ? mantissa : mantissa.slice(0, dot) + mantissa.slice(dot + 1);
  const start = all.search(/[1-9]/);
  if (start < 0) return { negative: false, digits: '', point: 0n };
  let end = all.length;
  while (all[end - 1] === '0') end -= 1;
  const shift = BigInt((dot < 0 ? all.length : dot) - start);
  const point = e < 0 ? shift : shift + BigInt(text.slice(e + 1));
  return { negative, digits: all.slice(start, end), point };
}
