/** Runs asynchronous jobs one at a time, in order. A job that fails doesn't stop the next one. */
export class Mutex {
  #last: Promise<unknown> = Promise.resolve();

  run<T>(job: () => Promise<T>): Promise<T> {
    const done = this.#last.then(job);
    this.#last = done.then(forget, forget);
    return done;
  }

  /** Resolves when the jobs that were queued so far have ended. */
  idle(): Promise<unknown> {
    return this.#last;
  }
}

/** A job's result may be large, and must not live until the next job. */
function forget(): undefined {
  return undefined;
}
