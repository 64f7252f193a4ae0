const [PERCENT, BACKSLASH, LOWER_U] = [0x25, 0x5c, 0x75];
const DIGITS = Int8Array.from({ length: 256 }, (_, byte) =>
  '0123456789abcdef'.indexOf(String.fromCharCode(byte).toLowerCase()),
);
const SHORT_ESCAPES = Uint8Array.from({ length: 256 }, (_, byte) =>
  '"\\/\b\f\n\r\t'.charCodeAt('"\\/bfnrt'.indexOf(String.fromCharCode(byte))),
);

/** The bytes with one layer of URL and JSON escapes undone. Undefined if they have none. */
export function unescaped(bytes: Buffer): Buffer | undefined {
  let plain: Buffer | undefined;
  let [length, copied] = [0, 0];
  let [percent, backslash] = [next(bytes, PERCENT, 0), next(bytes, BACKSLASH, 0)];
  for (let at; (at = Math.min(percent, backslash)) < bytes.length;) {
    const [value, size] = at === percent ? [hexAt(bytes, at + 1, 2), 3] : jsonEscapeAt(bytes, at);
    if (value >= 0) {
      plain ??= Buffer.allocUnsafe(bytes.length);
      length = append(plain, length, bytes, copied, at);
      if (size <= 3 || value < 0x80) plain[length++] = value;
      else length += plain.write(String.fromCodePoint(value), length);
      copied = at + size;
    }
    const from = Math.max(copied, at + 1);
    if (percent < from) percent = next(bytes, PERCENT, from);
    if (backslash < from) backslash = next(bytes, BACKSLASH, from);
  }
  return plain?.subarray(0, append(plain, length, bytes, copied, bytes.length));
}

/** A code point, or a negative number if there is no escape, and how many bytes it takes. */
function jsonEscapeAt(bytes: Buffer, at: number): [value: number, size: number] {
  if (bytes[at + 1] !== LOWER_U) return [SHORT_ESCAPES[bytes[at + 1] ?? 0] || -1, 2];
  const high = hexAt(bytes, at + 2, 4);
  const isPair = high >> 10 === 0x36 && bytes[at + 6] === BACKSLASH && bytes[at + 7] === LOWER_U;
  const low = isPair ? hexAt(bytes, at + 8, 4) : -1;
  return low >> 10 === 0x37 ? [0x10000 + ((high & 0x3ff) << 10) + (low & 0x3ff), 12] : [high, 6];
}

/** Negative unless all are digits. */
function hexAt(bytes: Buffer, start: number, count: number): number {
  let value = 0;
  for (let at = start; at < start + count; at += 1) {
    value = (value << 4) | (DIGITS[bytes[at] ?? 0] ?? -1);
  }
  return value;
}

// A native call costs as much as a loop over this many bytes, and escapes often come close together.
const NEAR = 32;

function next(bytes: Buffer, byte: number, from: number): number {
  const near = Math.min(from + NEAR, bytes.length);
  for (let at = from; at < near; at += 1) if (bytes[at] === byte) return at;
  const at = bytes.indexOf(byte, near);
  return at < 0 ? bytes.length : at;
}

/** Copies a part of `source` to the end of `target`, and gives the new end. */
function append(
  target: Buffer,
  length: number,
  source: Buffer,
  start: number,
  end: number,
): number {
  if (end - start > NEAR) return length + source.copy(target, length, start, end);
  for (let at = start; at < end; at += 1) target[length + at - start] = source[at] ?? 0;
  return length + end - start;
}
