import { AcleError } from '../../src/core/errors/errors.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import type { Call } from './call.js';

const MAX_OPEN = 10_000;

/** Calls that outlast their request. None is kept past `limits.callSeconds`. */
export class OpenCalls<T extends { readonly call: Call }> {
  readonly #byKey = new Map<string, T[]>();
  readonly #timers = new Map<T, NodeJS.Timeout>();

  constructor(private readonly limits: Limits) {}

  add(key: string, entry: T): void {
    if (this.#timers.size >= MAX_OPEN) this.#forgetOneThatEnded();
    if (this.#timers.size >= MAX_OPEN) {
      throw new AcleError('limit_exceeded', `${MAX_OPEN} calls are open. Try again later.`);
    }
    const { callSeconds } = this.limits;
    const expire = (): void => {
      this.take(key, entry);
      const why = `The call was still open after ${callSeconds} s (limits.callSeconds).`;
      void abandon(entry.call, new AcleError('timeout', why));
    };
    this.#timers.set(entry, setTimeout(expire, callSeconds * 1000).unref());
    this.#byKey.set(key, [...(this.#byKey.get(key) ?? []), entry]);
  }

  /** The newest, where equal calls are open side by side. */
  find(key: string): T | undefined {
    return this.#byKey.get(key)?.at(-1);
  }

  /** False if another request took it first. */
  take(key: string, entry: T): boolean {
    const others = (this.#byKey.get(key) ?? []).filter((other) => other !== entry);
    if (others.length > 0) this.#byKey.set(key, others);
    else this.#byKey.delete(key);
    clearTimeout(this.#timers.get(entry));
    return this.#timers.delete(entry);
  }

  /** A task that has ended is kept only so that its result can be fetched again. */
  #forgetOneThatEnded(): void {
    for (const [key, entries] of this.#byKey) {
      const ended = entries.find(({ call }) => call.hasEnded);
      if (ended && this.take(key, ended)) return;
    }
  }

  async close(): Promise<void> {
    const stopped = new AcleError('unreachable', 'The gate stopped while the call was open.');
    await Promise.all([...this.#timers.keys()].map(({ call }) => abandon(call, stopped)));
  }
}

async function abandon(call: Call, reason: AcleError): Promise<void> {
  await call.abort(reason.with({ ran: true })).catch(() => undefined);
}
