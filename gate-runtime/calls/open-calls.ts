import { AcleError } from '../../src/core/errors/errors.js';
import { weightOf } from '../../src/core/json/large.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { Quota } from '../../src/core/mcp/quota.js';
import type { Call } from './call.js';

/** About what a call takes besides its arguments and its result. */
const CALL_BYTES = 16 * 1024;

/** Calls that outlast their request. None is kept past `limits.callSeconds`. */
export class OpenCalls<T extends { readonly call: Call }> {
  readonly #byKey = new Map<string, T[]>();
  /** Oldest first. */
  readonly #kept = new Map<T, { key: string; timer: NodeJS.Timeout; bytes: number }>();
  readonly #quota: Quota;

  constructor(private readonly limits: Limits) {
    this.#quota = new Quota(limits.bufferBytes);
  }

  add(key: string, entry: T): void {
    const bytes = CALL_BYTES + weightOf(entry.call.admitted.arguments);
    if (!this.#makeRoom(entry, bytes)) {
      const cause = "This caller's open tasks and questions fill its part of limits.bufferBytes.";
      throw new AcleError('limit_exceeded', `${cause} End some, or raise that limit.`);
    }
    const { callSeconds } = this.limits;
    const expire = (): void => {
      this.take(key, entry);
      const why = `The call was still open after ${callSeconds} s (limits.callSeconds).`;
      void abandon(entry.call, new AcleError('timeout', why));
    };
    this.#kept.set(entry, { key, timer: setTimeout(expire, callSeconds * 1000).unref(), bytes });
    this.#quota.add(ownerOf(entry), bytes);
    this.#byKey.set(key, [...(this.#byKey.get(key) ?? []), entry]);
  }

  /** Counts the result that an ended call keeps. With no room, it can be fetched no more. */
  addResult(entry: T, bytes: number): void {
    const kept = this.#kept.get(entry);
    if (kept === undefined) return;
    if (!this.#makeRoom(entry, bytes)) {
      this.take(kept.key, entry);
      return;
    }
    kept.bytes += bytes;
    this.#quota.add(ownerOf(entry), bytes);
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
    const kept = this.#kept.get(entry);
    clearTimeout(kept?.timer);
    this.#quota.add(ownerOf(entry), -(kept?.bytes ?? 0));
    return this.#kept.delete(entry);
  }

  /** A task that has ended is kept only so that its result can be fetched again. */
  #makeRoom(entry: T, bytes: number): boolean {
    const owner = ownerOf(entry);
    for (const isWhose of [(other: T) => ownerOf(other) === owner, () => true]) {
      for (const [other, { key }] of this.#kept) {
        if (this.#quota.fits(owner, bytes)) return true;
        if (other !== entry && other.call.hasEnded && isWhose(other)) this.take(key, other);
      }
    }
    return this.#quota.fits(owner, bytes);
  }

  async close(): Promise<void> {
    const stopped = new AcleError('unreachable', 'The gate stopped while the call was open.');
    await Promise.all([...this.#kept.keys()].map(({ call }) => abandon(call, stopped)));
  }
}

function ownerOf({ call }: { readonly call: Call }): string {
  return call.admitted.principal.id;
}

async function abandon(call: Call, reason: AcleError): Promise<void> {
  await call.abort(reason.with({ ran: true })).catch(() => undefined);
}
