const GATHERED = 1024;

/** The bytes of one message as they arrive. */
export class Chunks {
  size = 0;
  #parts: Buffer[] = [];
  #recent = { count: 0, bytes: 0 };

  add(chunk: Buffer): void {
    this.size += chunk.length;
    this.#parts.push(chunk);
    this.#recent.bytes += chunk.length;
    if ((this.#recent.count += 1) < GATHERED) return;
    // Each piece costs a hundred bytes, and a sender may make them one byte long.
    const areTiny = this.#recent.bytes < GATHERED * 1024;
    if (areTiny) this.#parts.push(Buffer.concat(this.#parts.splice(-GATHERED)));
    this.#recent = { count: 0, bytes: 0 };
  }

  /** Gives them all, and starts afresh. */
  take(): Buffer[] {
    const parts = this.#parts;
    [this.size, this.#parts, this.#recent] = [0, [], { count: 0, bytes: 0 }];
    return parts;
  }
}

export function joined(parts: readonly Buffer[]): Buffer {
  return parts.length === 1 && parts[0] ? parts[0] : Buffer.concat(parts);
}
