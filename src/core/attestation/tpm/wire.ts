import { AcleError } from '../../errors/errors.js';

/** TPM 2.0 Library, Part 2, section 6.3. */
export const ALG = {
  rsa: 0x01,
  aes: 0x06,
  sha256: 0x0b,
  null: 0x10,
  ecdsa: 0x18,
  ecc: 0x23,
  cfb: 0x43,
} as const;

export function refusal(message: string): AcleError {
  return new AcleError('workload_mismatch', message);
}

/** Reads one of the TPM's big-endian structures. Too few bytes or too many are a refusal. */
export class Reader {
  #at = 0;

  constructor(
    private readonly data: Buffer,
    private readonly noun: string,
  ) {}

  bytes(count: number): Buffer {
    if (count > this.data.length - this.#at) throw refusal(`The ${this.noun} is cut short.`);
    return this.data.subarray(this.#at, (this.#at += count));
  }

  uint(width: 1 | 2 | 4): number {
    return this.bytes(width).readUIntBE(0, width);
  }

  /** A TPM2B. */
  sized(): Buffer {
    return this.bytes(this.uint(2));
  }

  /** A P-256 coordinate or scalar, from which a TPM may drop leading zeros. */
  scalar(): Buffer {
    const value = this.sized();
    if (value.length > 32) throw refusal(`The ${this.noun} holds a number too large for P-256.`);
    return Buffer.concat([Buffer.alloc(32 - value.length), value]);
  }

  /** Whether the next 16-bit fields are these. */
  follows(...fields: number[]): boolean {
    return fields.every((field) => this.uint(2) === field);
  }

  end(): void {
    if (this.#at < this.data.length) throw refusal(`The ${this.noun} has bytes after its end.`);
  }
}

export function uint(width: 2 | 4, value: number): Buffer {
  const bytes = Buffer.alloc(width);
  bytes.writeUIntBE(value, 0, width);
  return bytes;
}

export function sized(bytes: Buffer): Buffer {
  return Buffer.concat([uint(2, bytes.length), bytes]);
}
