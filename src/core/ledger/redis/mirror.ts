import { join } from 'node:path';

import type { Home } from '../../base/home.js';
import { Database } from '../../base/sqlite.js';

const MIGRATIONS = [
  `CREATE TABLE standing (field TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT, WITHOUT ROWID;
   CREATE TABLE epoch (only INTEGER PRIMARY KEY CHECK (only = 1), id TEXT NOT NULL) STRICT;`,
];

export type Row = readonly [field: string, value: number];

/** Both parts are JSON, so neither holds the line break between them. */
export function fieldOf(group: readonly string[], name: unknown): string {
  return `${JSON.stringify(group)}\n${JSON.stringify(name)}`;
}

export function nameIn(field: string): unknown {
  return JSON.parse(field.slice(field.indexOf('\n') + 1));
}

/** A replica's copy on disk of what must outlast Redis's data, and of the epoch it last joined. */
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
  put(rows: readonly Row[]): void {
    const sql = 'SELECT 1 FROM standing WHERE field = ? AND value = ?';
    const changed = rows.filter((row) => this.database.all(sql, ...row).length === 0);
    if (changed.length === 0) return;
    this.database.transaction(() => {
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

  close(): void {
    this.database.close();
  }

  #rows(where: string, ...values: (string | number)[]): Row[] {
    return this.database
      .all<{ field: string; value: number }>(`SELECT * FROM standing ${where}`, ...values)
      .map(({ field, value }) => [field, value]);
  }
}
