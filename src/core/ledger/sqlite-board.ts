import type { Clock } from '../platform/clock.js';
import type { Database } from '../storage/sqlite.js';
import { type Board, GRACE_MS, type Notice } from './board.js';

interface Row {
  readonly id: string;
  readonly expiresAt: number;
  readonly body: string;
  readonly answer: string | null;
}

/* eslint-disable @typescript-eslint/require-await -- Never yielding is what makes each atomic. */
export class SqliteBoard implements Board {
  constructor(
    private readonly database: Database,
    private readonly clock: Clock,
  ) {}

  async post(board: string, { id, expiresAt, body }: Omit<Notice, 'answer'>): Promise<void> {
    const row = [board, JSON.stringify(id), Math.ceil(expiresAt), body];
    this.database.transaction(() => {
      this.database.run('DELETE FROM notices WHERE expiresAt < ?', this.clock() - GRACE_MS);
      this.database.run('REPLACE INTO notices VALUES (?, ?, ?, ?, NULL)', ...row);
    });
  }

  async list(board: string): Promise<Notice[]> {
    const sql = 'SELECT * FROM notices WHERE board = ? AND expiresAt > ?';
    return this.database.all<Row>(sql, board, this.clock()).map(noticeOf);
  }

  async read(board: string, id: string): Promise<Notice | undefined> {
    const sql = 'SELECT * FROM notices WHERE board = ? AND id = ? AND expiresAt > ?';
    return this.database.all<Row>(sql, board, JSON.stringify(id), this.clock()).map(noticeOf)[0];
  }

  async answer(board: string, id: string, answer: string): Promise<boolean> {
    const sql = `UPDATE notices SET answer = ?
      WHERE board = ? AND id = ? AND expiresAt > ? AND answer IS NULL`;
    return this.database.run(sql, answer, board, JSON.stringify(id), this.clock()) > 0;
  }

  async take(board: string, id: string): Promise<Notice | undefined> {
    const sql = 'DELETE FROM notices WHERE board = ? AND id = ? RETURNING *';
    return this.database.all<Row>(sql, board, JSON.stringify(id)).map(noticeOf)[0];
  }
}

function noticeOf({ id, expiresAt, body, answer }: Row): Notice {
  return { id: JSON.parse(id) as string, expiresAt, body, answer: answer ?? undefined };
}
