import { AcleError } from '../../errors/errors.js';
import type { Log } from '../../errors/log.js';
import { randomId } from '../../json/digest.js';
import { weightOf } from '../../json/large.js';
import type { Channel, Session } from '../conversation.js';
import { type Limits, MAX_WAITING } from '../limits.js';
import type { Message } from '../message.js';
import { Quota } from '../quota.js';
import { HttpRefusal } from './incoming.js';
import type { Reply } from './reply.js';

const NOT_LISTENING = `A session has no stream open, so the server's messages to it are dropped past ${MAX_WAITING} or its part of limits.bufferBytes.`;

/** A session of the session era, with the stream for messages that belong to no request. */
export class HttpSession<Context> {
  readonly session: Session<Context>;
  #stream: Reply | undefined;
  readonly #waiting: { message: Message; bytes: number }[] = [];
  #hasDropped = false;
  #isClosed = false;

  constructor(
    readonly id: string,
    readonly owner: string,
    begin: (channel: Channel) => Session<Context>,
    private readonly quota: Quota,
    private readonly log: Log,
  ) {
    this.session = begin({
      send: (message) => this.send(message),
      isListening: () => this.#stream !== undefined,
    });
  }

  send(message: Message): void {
    if (this.#stream) this.#stream.send(message);
    else if (!this.#isClosed) this.#keep(message);
  }

  get inUse(): boolean {
    return this.#stream !== undefined || this.session.busy;
  }

  /** A newer stream replaces the older. Returns what to call when the stream has closed. */
  listen(stream: Reply): () => void {
    this.#stream?.end();
    this.#stream = stream;
    stream.open();
    for (const message of this.#take(Infinity)) stream.send(message);
    return () => {
      stream.end();
      if (this.#stream === stream) this.#stream = undefined;
    };
  }

  async close(): Promise<void> {
    this.#stream?.end();
    this.#isClosed = true;
    this.#take(Infinity);
    await this.session.close();
  }

  /** Keeps a message until the client listens. The oldest make room. */
  #keep(message: Message): void {
    const bytes = weightOf(message);
    this.#waiting.push({ message, bytes });
    this.quota.add(this.owner, bytes);
    while (this.#waiting.length > (this.quota.fits(this.owner, 0) ? MAX_WAITING : 0)) {
      this.#take(1);
      if (!this.#hasDropped) this.log.warn(NOT_LISTENING);
      this.#hasDropped = true;
    }
  }

  #take(count: number): Message[] {
    return this.#waiting.splice(0, count).map(({ message, bytes }) => {
      this.quota.add(this.owner, -bytes);
      return message;
    });
  }
}

/** Many clients never end their session, so at the limit the one longest unused makes room. */
export class Sessions<Context> {
  /** In order of last use. */
  readonly #byId = new Map<string, HttpSession<Context>>();
  readonly #waiting: Quota;

  constructor(
    private readonly limits: Pick<Limits, 'sessions' | 'bufferBytes'>,
    private readonly log: Log,
    private readonly newId: () => string = randomId,
  ) {
    this.#waiting = new Quota(limits.bufferBytes / 4);
  }

  open(owner: string, begin: (channel: Channel) => Session<Context>): HttpSession<Context> {
    if (this.#byId.size >= this.limits.sessions) this.#makeRoom(owner);
    const opened = new HttpSession(this.newId(), owner, begin, this.#waiting, this.log);
    this.#byId.set(opened.id, opened);
    return opened;
  }

  /** A stranger's guess and an unknown id look alike. */
  find(id: string, owner: string): HttpSession<Context> | undefined {
    const kept = this.#byId.get(id);
    if (kept?.owner !== owner) return undefined;
    this.#byId.delete(id);
    this.#byId.set(id, kept);
    return kept;
  }

  async close(kept: HttpSession<Context>): Promise<void> {
    this.#byId.delete(kept.id);
    await kept.close();
  }

  broadcast(message: Message): void {
    for (const kept of this.#byId.values()) kept.send(message);
  }

  async closeAll(): Promise<void> {
    await Promise.all([...this.#byId.values()].map((kept) => this.close(kept)));
  }

  /** The newcomer's own sessions go first, so that one caller can't push out the others. */
  #makeRoom(owner: string): void {
    const unused = [...this.#byId.values()].filter((kept) => !kept.inUse);
    const oldest = unused.find((kept) => kept.owner === owner) ?? unused[0] ?? this.#hoarded(owner);
    if (oldest === undefined) {
      const why = `${this.limits.sessions} sessions are in use. Raise limits.sessions.`;
      throw new HttpRefusal(503, new AcleError('limit_exceeded', why));
    }
    void this.close(oldest);
  }

  /** A session that only listens, of a caller who has over half of them all. */
  #hoarded(newcomer: string): HttpSession<Context> | undefined {
    const counts = new Map<string, number>();
    for (const { owner } of this.#byId.values()) counts.set(owner, (counts.get(owner) ?? 0) + 1);
    const most = Math.max(1, this.limits.sessions / 2);
    return [...this.#byId.values()].find(
      ({ owner, session }) =>
        owner !== newcomer && !session.busy && (counts.get(owner) ?? 0) > most,
    );
  }
}
