import { join } from 'node:path';

import type { Home } from '../storage/home.js';
import { Database } from '../storage/sqlite.js';
import type { Spend } from './budgets.js';
import { spendsIn } from './fields.js';

const MIGRATIONS = [
  `CREATE TABLE standing (field TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;
   CREATE TABLE epoch (only INTEGER PRIMARY KEY CHECK (only = 1), id TEXT NOT NULL) STRICT;`,
  `CREATE TABLE spends (field TEXT PRIMARY KEY, parts TEXT NOT NULL, expiresAt INTEGER NOT NULL) STRICT;
   CREATE INDEX spends_expiry ON spends (expiresAt);
   -- What the home's own ledger gave the fleet of each spend.
   CREATE TABLE given (
     expiresAt INTEGER, field TEXT, amount INTEGER NOT NULL,
     PRIMARY KEY (expiresAt, field)) STRICT, WITHOUT ROWID;
   -- The value of each standing row that last passed between the two, in either direction.
   CREATE TABLE carried (field TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;`,
];

export type Row = readonly [field: string, value: number];

/**
 * A replica's copy on disk of what must outlast Redis's data or the home's place in the fleet, and
 * of the epoch that it last joined.
 */
export class Mirror {
  private constructor(private readonly database: Database) {}

  static async open(home: Home, name: string): Promise<Mirror> {
    const path = join(await home.folder('ledger'), `fleet-${name}.db`);
    return new Mirror(await Database.open(path, MIGRATIONS));
  }

  get epoch(): string {
    return this.database.all<{ id: string }>('SELECT id FROM epoch')[0]?.id ?? '';
  }

  set epoch(id: string) {
    this.database.run('REPLACE INTO epoch VALUES (1, ?)', id);
  }

  /** It writes only if something differs. */
  async put(rows: readonly Row[]): Promise<void> {
    const sql = 'SELECT 1 FROM standing WHERE field = ? AND value = ?';
    const changed = rows.filter((row) => this.database.all(sql, ...row).length === 0);
    if (changed.length === 0) return;
    await this.database.write(() => {
      for (const row of changed) this.database.run('REPLACE INTO standing VALUES (?, ?)', ...row);
    });
  }

  /** The rows of every group that begins with these parts. */
  within(group: readonly string[]): Row[] {
    const start = JSON.stringify(group).slice(0, -1);
    return this.#rows('WHERE field > ? AND field < ?', start, `${start}~`);
  }

  page(after: string, limit: number): Row[] {
    return this.#rows('WHERE field > ? ORDER BY field LIMIT ?', after, limit);
  }

  all(): Row[] {
    return this.#rows('');
  }

  /** Takes spends as Redis writes them, and drops those that have expired. */
  async putSpends(
    spends: readonly (readonly [field: string, parts: string])[],
    now: number,
  ): Promise<void> {
    if (spends.length === 0) return;
    await this.database.write(() => {
      for (const [field, parts] of spends) {
        const latest = spendsIn(parts).reduce((at, spend) => Math.max(at, spend.expiresAt), 0);
        this.database.run('REPLACE INTO spends VALUES (?, ?, ?)', field, parts, latest);
      }
      this.database.run('DELETE FROM spends WHERE expiresAt <= ?', now);
      this.database.run('DELETE FROM given WHERE expiresAt <= ?', now);
    });
  }

  spends(field: string): Spend[] {
    const sql = 'SELECT parts FROM spends WHERE field = ?';
    return spendsIn(this.database.all<{ parts: string }>(sql, field)[0]?.parts ?? '');
  }

  given(field: string, { expiresAt }: Spend): number {
    const sql = 'SELECT amount FROM given WHERE expiresAt = ? AND field = ?';
    return this.database.all<{ amount: number }>(sql, expiresAt, field)[0]?.amount ?? 0;
  }

  noteGiven(spends: readonly (Spend & { field: string })[]): void {
    this.database.transaction(() => {
      for (const { expiresAt, field, amount } of spends) {
        this.database.run('REPLACE INTO given VALUES (?, ?, ?)', expiresAt, field, amount);
      }
    });
  }

  carried(field: string): number | undefined {
    const sql = 'SELECT value FROM carried WHERE field = ?';
    return this.database.all<{ value: number }>(sql, field)[0]?.value;
  }

  noteCarried(rows: readonly Row[]): void {
    this.database.transaction(() => {
      for (const row of rows) this.database.run('REPLACE INTO carried VALUES (?, ?)', ...row);
    });
  }

  close(): void {
    this.database.close();
  }

  #rows(where: string, ...values: (string | number)[]): Row[] {
    return this.database
      .all<{ field: string; value: number }>(`SELECT * FROM standing ${where}`, ...values)
      .map(({ field, value }) => [field, value]);
  }
}
