import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../../errors/errors.js';
import { isArray, isObject, type Json } from '../../json/json.js';
import type { Limits } from '../limits.js';
import { HttpRefusal } from './incoming.js';

/** About what V8 needs for the smallest object, or for a short string and its place. */
const VALUE_BYTES = 64;
/** A smaller body can't take long to parse, and is not worth timing. */
const SMALL_BYTES = 8192;
/** Timers are no finer than this. */
const SHORTEST_REST_MS = 2;

export type AllowanceLimits = Pick<Limits, 'requestsPerSecond' | 'openRequests' | 'bufferBytes'>;

/** One request's part of its caller's allowance. */
export interface Share {
  /** Raises what the request holds to this many bytes. @throws HttpRefusal */
  readonly hold: (bytes: number) => void;
  /** Counts bytes that are held already, and so can't be refused. */
  readonly owe: (bytes: number) => void;
  /** Parses in the caller's turn: after a long parse, its next large body waits as long. */
  readonly parse: <T>(body: Buffer, parser: (body: Buffer) => T) => T | Promise<T>;
  readonly release: () => void;
}

interface Account {
  /** How many requests it may still make at once. They come back at the allowed rate. */
  credit: number;
  creditedAt: number;
  open: number;
  bytes: number;
  restsUntil: number;
}

/** Holds each caller to a rate, a number of open requests, and a part of the memory and time. */
export class Allowances {
  readonly #accounts = new Map<string, Account>();
  #sweptAt = 0;
  #bytes = 0;

  constructor(
    private readonly limits: AllowanceLimits,
    private readonly now = (): number => performance.now(),
  ) {}

  /** @throws HttpRefusal */
  enter(owner: string): Share {
    const { requestsPerSecond, openRequests } = this.limits;
    const account = this.#credited(owner);
    if (account.credit < 1) {
      throw tooMuch(`makes over ${requestsPerSecond} requests a second`, 'requestsPerSecond');
    }
    if (account.open >= openRequests) {
      throw tooMuch(`has ${openRequests} requests open`, 'openRequests');
    }
    account.credit -= 1;
    account.open += 1;
    let held = 0;
    const owe = (bytes: number): void => {
      account.bytes += bytes - held;
      this.#bytes += bytes - held;
      held = bytes;
    };
    const hold = (bytes: number): void => {
      if (bytes <= held) return;
      this.#checkRoom(account, bytes - held);
      owe(bytes);
    };
    const release = (): void => {
      owe(0);
      account.open -= 1;
    };
    const parse: Share['parse'] = (body, parser) =>
      body.length <= SMALL_BYTES ? parser(body) : this.#inTurn(account, () => parser(body));
    return { hold, owe, parse, release };
  }

  async #inTurn<T>(account: Account, work: () => T): Promise<T> {
    const rest = (): number => account.restsUntil - this.now();
    while (rest() > SHORTEST_REST_MS) await sleep(rest());
    const start = this.now();
    try {
      return work();
    } finally {
      account.restsUntil = Math.max(account.restsUntil, start) + 2 * (this.now() - start);
    }
  }

  /** No caller may hold more than it leaves free, so there is always room for another. */
  #checkRoom(account: Account, more: number): void {
    const { bufferBytes } = this.limits;
    if (account.bytes + more <= bufferBytes - this.#bytes - more) return;
    throw tooMuch(`would hold over its part of ${bufferBytes} bytes of messages`, 'bufferBytes');
  }

  #credited(owner: string): Account {
    const now = this.now();
    if (now - this.#sweptAt > 10_000) this.#sweep(now);
    const rate = this.limits.requestsPerSecond;
    let account = this.#accounts.get(owner);
    if (account === undefined) {
      account = { credit: rate, creditedAt: now, open: 0, bytes: 0, restsUntil: 0 };
      this.#accounts.set(owner, account);
    }
    account.credit = Math.min(rate, account.credit + ((now - account.creditedAt) * rate) / 1000);
    account.creditedAt = now;
    return account;
  }

  /** After a second at rest, an account is the same as a new one. */
  #sweep(now: number): void {
    this.#sweptAt = now;
    for (const [owner, { open, creditedAt, restsUntil }] of this.#accounts) {
      if (open === 0 && now - Math.max(creditedAt, restsUntil) > 1000) this.#accounts.delete(owner);
    }
  }
}

/** The memory that a parsed value takes, apart from its text. */
export function overheadOf(value: Json | undefined): number {
  let bytes = VALUE_BYTES;
  if (isArray(value)) for (const item of value) bytes += overheadOf(item);
  else if (isObject(value)) for (const key in value) bytes += VALUE_BYTES + overheadOf(value[key]);
  return bytes;
}

function tooMuch(what: string, setting: keyof AllowanceLimits): HttpRefusal {
  const why = `This caller ${what}. Try again, or raise limits.${setting}.`;
  return new HttpRefusal(429, new AcleError('limit_exceeded', why), { 'retry-after': '1' });
}
