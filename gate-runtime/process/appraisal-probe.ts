import { setTimeout as sleep } from 'node:timers/promises';

import { messageOf } from '../../src/core/errors/errors.js';
import type { Served } from './served.js';

/** Anyone may ask, and calls queue for the same TPM, so it gets this long between two tries. */
const REST_MS = 5000;
/** A TPM may be slower than whoever asks, who then gets the answer before. */
const WAIT_MS = 500;

/** Finds out whether one server can be appraised, whether or not anyone calls it. */
export class AppraisalProbe {
  #passed = true;
  #restsUntil = 0;
  #waited: Promise<void> | undefined;

  constructor(private readonly served: Served) {}

  async passes(): Promise<boolean> {
    if (performance.now() >= this.#restsUntil) {
      this.#waited = Promise.race([this.#try(), sleep(WAIT_MS, undefined, { ref: false })]);
    }
    await this.#waited;
    return this.#passed;
  }

  async #try(): Promise<void> {
    this.#restsUntil = Infinity;
    try {
      await this.served.tryAppraisal();
      this.#passed = true;
    } catch (error) {
      const cause = 'The gate is not ready, since it gets no appraisal.';
      if (this.#passed) this.served.log.warn(`${cause} ${messageOf(error)}`);
      this.#passed = false;
    }
    this.#restsUntil = performance.now() + REST_MS;
  }
}
