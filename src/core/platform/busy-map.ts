/**
 * A map whose entries come and go with each call. V8 links a map's outgrown tables to each other, and
 * they still hold what was deleted, so with a plain map every call's objects outlive the young
 * generation. Here a deleted entry leaves only an empty box behind.
 */
export class BusyMap<Key, Value> {
  readonly #boxes = new Map<Key, { value: Value | undefined }>();

  get size(): number {
    return this.#boxes.size;
  }

  has(key: Key): boolean {
    return this.#boxes.has(key);
  }

  get(key: Key): Value | undefined {
    return this.#boxes.get(key)?.value;
  }

  /** The key is kept for longer than the value, so it should be a number or a short text. */
  set(key: Key, value: Value): void {
    this.#boxes.set(key, { value });
  }

  delete(key: Key): boolean {
    const box = this.#boxes.get(key);
    if (box) box.value = undefined;
    return this.#boxes.delete(key);
  }

  keys(): Key[] {
    return [...this.#boxes.keys()];
  }

  values(): Value[] {
    return Array.from(this.#boxes.values(), ({ value }) => value as Value);
  }

  *[Symbol.iterator](): Iterator<[Key, Value]> {
    for (const [key, { value }] of this.#boxes) yield [key, value as Value];
  }
}
