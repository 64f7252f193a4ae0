import { Worker } from 'node:worker_threads';

import { AcleError, messageOf, systemCode } from '../errors/errors.js';
import { Mutex } from './mutex.js';
import { joinInSlices } from './turn.js';

/** A thread that has had no job for this long ends, and so gives its memory back. */
const IDLE_MS = 20_000;

export interface Job {
  readonly name: string;
  readonly input: unknown;
  readonly bytes: Uint8Array;
}

/** One thread, which starts with its first job and does one at a time. */
export class Lane {
  readonly #queue = new Mutex();
  #worker: Worker | undefined;
  #idle: NodeJS.Timeout | undefined;

  constructor(private readonly script: URL) {}

  /** `T` is the caller's word for what the job gives. The thread gets `parts` as one buffer. */
  run<T>(name: string, input: unknown, parts: readonly (string | Uint8Array)[]): Promise<T> {
    return this.#queue.run(async () => {
      const bytes = await joinInSlices(parts);
      clearTimeout(this.#idle);
      const worker = (this.#worker ??= new Worker(this.script));
      try {
        return await new Promise<T>((resolve, reject) => {
          worker.once('message', resolve).once('error', reject).ref();
          worker.postMessage({ name, input, bytes } satisfies Job, [bytes.buffer]);
        });
      } catch (error) {
        this.#end();
        throw failure(error);
      } finally {
        worker.removeAllListeners('message').removeAllListeners('error').unref();
        this.#idle = setTimeout(() => this.#end(), IDLE_MS).unref();
      }
    });
  }

  #end(): void {
    void this.#worker?.terminate();
    this.#worker = undefined;
  }
}

function failure(error: unknown): AcleError {
  if (systemCode(error) !== 'ERR_WORKER_OUT_OF_MEMORY') {
    return new AcleError('unreachable', `A worker thread of the gate failed: ${messageOf(error)}`);
  }
  const advice = "Send less, or raise the gate's --max-old-space-size.";
  return new AcleError(
    'limit_exceeded',
    `The gate has too little memory for the message. ${advice}`,
  );
}
