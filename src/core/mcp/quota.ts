/** Bytes that callers share. No one may hold more than it leaves free, so another always has room. */
export class Quota {
  readonly #held = new Map<string, number>();
  #total = 0;

  constructor(private readonly limit: number) {}

  fits(owner: string, more: number): boolean {
    return (this.#held.get(owner) ?? 0) + more <= this.limit - this.#total - more;
  }

  /** Counts bytes whether or not they fit. A negative number gives them back. */
  add(owner: string, bytes: number): void {
    const held = (this.#held.get(owner) ?? 0) + bytes;
    this.#total += bytes;
    if (held === 0) this.#held.delete(owner);
    else this.#held.set(owner, held);
  }
}
