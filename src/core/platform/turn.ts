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
