/*
 * Requests that arrive together can share a look at the outside world, and a write to the server.
 * Nothing is read from a socket while promise jobs run, so a look that is taken during one run of
 * them is later than every request that the run serves.
 */

let next: Promise<void> | undefined;

/** Settles for all its callers at once, when the event loop has read what was waiting. */
export function nextTurn(): Promise<void> {
  return (next ??= new Promise((resolve) => {
    setImmediate(() => {
      next = undefined;
      resolve();
    });
  }));
}

/** Answers that hold until the promise jobs that are running now have ended. */
export class TurnCache<Key, Value> {
  #known: Map<Key, Value> | undefined;

  get(key: Key, look: () => Value): Value {
    if (this.#known === undefined) process.nextTick(() => this.clear());
    const known = (this.#known ??= new Map<Key, Value>());
    if (!known.has(key)) known.set(key, look());
    return known.get(key) as Value;
  }

  clear(): void {
    this.#known = undefined;
  }
}

/** How long sliced work holds the thread at a stretch. */
const SLICE_MS = 0.5;
const SLICE_BYTES = 256 * 1024;

/** Runs long work to its end, and lets the event loop run at its `yield`s. */
export async function runInSlices<T>(work: Generator<void, T>): Promise<T> {
  for (let until = performance.now() + SLICE_MS; ;) {
    const step = work.next();
    if (step.done) return step.value;
    if (performance.now() < until) continue;
    await nextTurn();
    until = performance.now() + SLICE_MS;
  }
}

/** Hands some bytes to `take`, a slice at a time. */
export function* eachSlice(
  parts: readonly Uint8Array[],
  take: (slice: Uint8Array) => void,
): Generator<void, void> {
  for (const part of parts) {
    for (let at = 0; at < part.length; at += SLICE_BYTES) {
      take(part.subarray(at, at + SLICE_BYTES));
      yield;
    }
  }
}

/** Like `Buffer.concat`, into memory of its own. */
export async function joinInSlices(
  parts: readonly (string | Uint8Array)[],
): Promise<Buffer<ArrayBuffer>> {
  const bytes = parts.map((part) => (typeof part === 'string' ? Buffer.from(part) : part));
  const whole = Buffer.allocUnsafeSlow(bytes.reduce((sum, { length }) => sum + length, 0));
  let at = 0;
  await runInSlices(
    eachSlice(bytes, (slice) => {
      whole.set(slice, at);
      at += slice.length;
    }),
  );
  return whole;
}
