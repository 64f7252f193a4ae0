import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../../errors/errors.js';
import { overheadOf } from '../../json/large.js';
import { Mutex } from '../../platform/mutex.js';
import { laneFor, readLarge } from '../large-message.js';
import type { Limits } from '../limits.js';
import { type Message, parseMessage, toWire } from '../message.js';
import { Quota } from '../quota.js';
import { HttpRefusal } from './incoming.js';

/** A smaller body can't take long to parse, and is not worth timing. */
const SMALL_BYTES = 8192;
/** Timers are no finer than this. */
const SHORTEST_REST_MS = 2;

export type AllowanceLimits = Pick<Limits, 'requestsPerSecond' | 'openRequests' | 'bufferBytes'>;

/** One request's part of its caller's allowance. */
export interface Share {
  /** Raises what the request holds to this many bytes. @throws HttpRefusal */
  readonly hold: (bytes: number) => void;
  /** Notes how much of its reply is unread. False if the caller's unread bytes are past its part. */
  readonly unread: (bytes: number) => boolean;
  /** Parses in the caller's turn, and holds what the message takes. @throws MalformedMessage */
  readonly read: (body: Buffer) => Promise<Message>;
  readonly release: () => void;
}

interface Account {
  /** How many requests it may still make at once. They come back at the allowed rate. */
  credit: number;
  creditedAt: number;
  open: number;
  restsUntil: number;
  large?: Mutex;
}

/** Holds each caller to a rate, a number of open requests, and a part of the memory and time. */
export class Allowances {
  readonly #accounts = new Map<string, Account>();
  #sweptAt = 0;
  readonly #requests: Quota;
  readonly #replies: Quota;

  constructor(
    private readonly limits: AllowanceLimits,
    private readonly now = (): number => performance.now(),
  ) {
    this.#requests = new Quota(limits.bufferBytes);
    this.#replies = new Quota(limits.bufferBytes);
  }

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
    let [held, behind, isOpen] = [0, 0, true];
    const hold = (bytes: number): void => {
      if (bytes <= held) return;
      if (!this.#requests.fits(owner, bytes - held) || !this.#replies.fits(owner, 0)) {
        const { bufferBytes } = this.limits;
        throw tooMuch(
          `would hold over its part of ${bufferBytes} bytes of messages`,
          'bufferBytes',
        );
      }
      this.#requests.add(owner, bytes - held);
      held = bytes;
    };
    const unread = (bytes: number): boolean => {
      if (!isOpen) return true;
      this.#replies.add(owner, bytes - behind);
      behind = bytes;
      return this.#replies.fits(owner, 0);
    };
    const release = (): void => {
      unread(0);
      this.#requests.add(owner, -held);
      isOpen = false;
      account.open -= 1;
    };
    const read = async (body: Buffer): Promise<Message> => {
      const message = await this.#parse(account, body);
      hold(body.length + overheadOf(toWire(message)));
      return message;
    };
    return { hold, unread, read, release };
  }

  /** A caller has one message at a time with the worker threads, so it can't fill their queues. */
  #parse(account: Account, body: Buffer): Message | Promise<Message> {
    const lane = laneFor([body]);
    if (lane) {
      const read = async (): Promise<Message> =>
        (await readLarge(lane, [body], { from: 'caller' })).message;
      return (account.large ??= new Mutex()).run(read);
    }
    if (body.length <= SMALL_BYTES) return parseMessage(body);
    return this.#inTurn(account, () => parseMessage(body));
  }

  /** After a long parse on this thread, the caller's next one waits as long. */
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

  #credited(owner: string): Account {
    const now = this.now();
    if (now - this.#sweptAt > 10_000) this.#sweep(now);
    const rate = this.limits.requestsPerSecond;
    let account = this.#accounts.get(owner);
    if (account === undefined) {
      account = { credit: rate, creditedAt: now, open: 0, restsUntil: 0 };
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

function tooMuch(what: string, setting: keyof AllowanceLimits): HttpRefusal {
  const why = `This caller ${what}. Try again, or raise limits.${setting}.`;
  return new HttpRefusal(429, new AcleError('limit_exceeded', why), { 'retry-after': '1' });
}
