import { orUndefined } from '../errors/errors.js';
import type { Json } from '../json/json.js';
import { parseJson } from '../json/parse-json.js';

const [QUOTE, BACKSLASH] = [0x22, 0x5c];
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];
const MAX_BYTES = 4096;

/** The top level of a message that is too long to keep. It tells whose message that was. */
export class Outline {
  readonly #kept: number[] = [];
  #depth = 0;
  #isInString = false;
  #isEscaped = false;

  add(bytes: Buffer): void {
    for (let at = 0; at < bytes.length && this.#kept.length <= MAX_BYTES; at += 1) {
      const byte = bytes[at] ?? 0;
      const wasAtTop = this.#depth <= 1;
      if (this.#isEscaped) this.#isEscaped = false;
      else if (byte === QUOTE) this.#isInString = !this.#isInString;
      else if (this.#isInString) this.#isEscaped = byte === BACKSLASH;
      else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) this.#depth += 1;
      else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) this.#depth -= 1;
      if (wasAtTop || this.#depth <= 1) this.#kept.push(byte);
    }
  }

  /** With every list and object in it emptied. Null if the text was no JSON. */
  get value(): Json {
    return orUndefined(() => parseJson(Buffer.from(this.#kept).toString())) ?? null;
  }
}
