import type { Clock } from '../../platform/clock.js';
import type { RedisBoard } from './board.js';

const BOARD = 'replicas';

/** Where each replica of a fleet takes what the others forward to it. */
export class Replicas {
  constructor(
    private readonly board: RedisBoard,
    private readonly clock: Clock,
  ) {}

  /** A replica repeats this well within `lifetimeMs`, which also lists it again after a loss. */
  announce(id: string, url: string, lifetimeMs: number): Promise<void> {
    return this.board.post(BOARD, { id, body: url, expiresAt: this.clock() + lifetimeMs });
  }

  async urlOf(id: string): Promise<string | undefined> {
    return (await this.board.read(BOARD, id))?.body;
  }

  async list(): Promise<{ id: string; url: string }[]> {
    const notices = await this.board.list(BOARD);
    return notices
      .map(({ id, body }) => ({ id, url: body }))
      .sort((a, b) => (a.id < b.id ? -1 : 1));
  }

  /** Notes which replica has the open call `key`. Each has its own board, to cost the same always. */
  hold(key: string, replica: string, lifetimeMs: number): Promise<void> {
    const expiresAt = this.clock() + lifetimeMs;
    return this.board.post(`holder:${key}`, { id: key, body: replica, expiresAt });
  }

  async holderOf(key: string): Promise<string | undefined> {
    return (await this.board.read(`holder:${key}`, key))?.body;
  }

  async withdraw(id: string): Promise<void> {
    await this.board.take(BOARD, id);
  }
}
