import { closeSync, openSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

import type Libsql from 'libsql';

import { newerError } from '../config/format-version.js';
import { reasonOf } from '../config/user-file.js';
import { AcleError, messageOf, systemCode } from '../errors/errors.js';
import { Mutex } from '../platform/mutex.js';
import { TurnCache } from '../platform/turn.js';

const BUSY_MS = 10_000;
/** SQLite's own wait holds the thread, so a write that can wait in turns gets no more than this. */
const BRIEF_MS = 2;
const RETRY_MS = 10;

/** libsql cuts text at a NUL when reading it back, so store other people's text as JSON. */
export type SqlValue = string | number | null;

/** For all of this process's connections, so that a write by one is seen by the others. */
const looks = new TurnCache<string, unknown[]>();

/** One SQLite file that many processes may have open. A commit is on disk when it returns. */
export class Database {
  readonly #statements = new Map<string, Libsql.Statement>();
  #isWriting = false;
  readonly #writers = new Mutex();
  #hasFailed = false;

  private constructor(
    private readonly path: string,
    private readonly connection: Libsql.Database,
  ) {}

  /**
   * Opens the file, making it at mode 0600 if it is missing. The first of `migrations` creates
   * format `first`, and each later one the next format. A file of any other format is refused.
   */
  static async open(path: string, migrations: readonly string[], first = 1): Promise<Database> {
    const { default: Connection } = await import('libsql');
    let database: Database | undefined;
    try {
      createPrivately(path);
      database = new Database(path, new Connection(path));
      await database.#configure(first + migrations.length - 1);
      database.#migrate(migrations, first);
      return database;
    } catch (error) {
      database?.close();
      throw failure(path, error);
    }
  }

  /** Every row of a query. `Row` is the caller's word for what its own schema holds. */
  all<Row>(sql: string, ...values: SqlValue[]): Row[] {
    // Not libsql's `get`: it leaves the query open, which hides other processes' later commits.
    return this.#guarded(() => this.#prepared(sql).all(values) as Row[]);
  }

  /** Like {@link all}, for a query that runs on every call and seldom finds a row. */
  ifAny<Row>(sql: string, ...values: SqlValue[]): Row[] {
    // With no row, `get` has run to the end, in half the time and a tenth of the memory. With one,
    // `all` runs the same statement again, which closes it.
    const look = (): Row[] => {
      const first: unknown = this.#guarded(() => this.#prepared(sql).get(values));
      return first === undefined ? [] : this.all(sql, ...values);
    };
    // Under the write lock, only what is there now will do.
    if (this.#isWriting) return look();
    return looks.get(JSON.stringify([this.path, sql, values]), look) as Row[];
  }

  /** Runs one statement, and gives the number of rows that it changed. */
  run(sql: string, ...values: SqlValue[]): number {
    looks.clear();
    return this.#guarded(() => this.#prepared(sql).run(values).changes);
  }

  /** Runs synchronous work holding the write lock. If it throws, none of it happened. */
  transaction<T>(work: () => T): T {
    this.#execute('BEGIN IMMEDIATE');
    this.#isWriting = true;
    try {
      const result = work();
      this.#execute('COMMIT');
      return result;
    } catch (error) {
      if (this.connection.inTransaction) this.#execute('ROLLBACK');
      throw error;
    } finally {
      this.#isWriting = false;
    }
  }

  /** Like {@link transaction}, but waits for another process's lock without holding the thread. */
  write<T>(work: () => T): Promise<T> {
    const deadline = performance.now() + BUSY_MS;
    return this.#writers.run(async () => {
      for (let tries = 0; ; tries += 1) {
        if (tries > 0) await sleep(RETRY_MS);
        try {
          const result = this.#briefly(() => this.transaction(work));
          this.#hasFailed = false;
          return result;
        } catch (error) {
          const cause = error instanceof Error ? error.cause : undefined;
          if (isBusy(cause) && performance.now() < deadline) continue;
          this.#hasFailed ||= systemCode(cause)?.startsWith('SQLITE_') === true;
          throw error;
        }
      }
    });
  }

  /** For a readiness check. After a write has failed, it tries one of its own. */
  check(): void {
    const format = this.#guarded(() => this.#format());
    if (!this.#hasFailed) return;
    this.#briefly(() => this.transaction(() => this.#execute(`PRAGMA user_version = ${format}`)));
    this.#hasFailed = false;
  }

  close(): void {
    this.#statements.clear();
    if (this.connection.open) this.connection.close();
  }

  async #configure(known: number): Promise<void> {
    this.connection.exec(`PRAGMA busy_timeout = ${BUSY_MS}`);
    for (let waited = 0; ; waited += 20) {
      try {
        // First, since a change of journal rewrites the file's header.
        if (this.#format() > known) throw newerError(this.path);
        this.connection.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL');
        return;
      } catch (error) {
        // SQLite doesn't wait for the lock when two processes turn a new file to WAL at once.
        if (!isBusy(error) || waited >= BUSY_MS) throw error;
        await sleep(20);
      }
    }
  }

  #migrate(migrations: readonly string[], first: number): void {
    const latest = first + migrations.length - 1;
    if (this.#format() === latest) return;
    this.transaction(() => {
      // Again under the lock, since a newer acle may have migrated it meanwhile.
      const format = this.#format();
      if (format > latest) throw newerError(this.path);
      if (format > 0 && format < first) throw new Error(`no release wrote its format, ${format}`);
      for (const sql of migrations.slice(format && format - first + 1)) this.#execute(sql);
      this.#execute(`PRAGMA user_version = ${latest}`);
    });
  }

  #briefly<T>(work: () => T): T {
    if (!this.connection.open) throw new AcleError('unreachable', `${this.path} was closed.`);
    this.#execute(`PRAGMA busy_timeout = ${BRIEF_MS}`);
    try {
      return work();
    } finally {
      this.#execute(`PRAGMA busy_timeout = ${BUSY_MS}`);
    }
  }

  #format(): number {
    const [row] = this.#prepared('PRAGMA user_version').all([]) as { user_version: number }[];
    return row?.user_version ?? 0;
  }

  #prepared(sql: string): Libsql.Statement {
    const statement = this.#statements.get(sql) ?? this.connection.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }

  #execute(sql: string): void {
    this.#guarded(() => this.connection.exec(sql));
  }

  #guarded<T>(work: () => T): T {
    try {
      return work();
    } catch (error) {
      throw failure(this.path, error);
    }
  }
}

/** Exclusive, because closing a descriptor of a file in use would drop this process's locks. */
function createPrivately(path: string): void {
  try {
    closeSync(openSync(path, 'wx', 0o600));
  } catch (error) {
    if (systemCode(error) === 'EEXIST') return;
    const message = `Can't create ${path}: ${reasonOf(error)}. Fix that or choose another path.`;
    throw new AcleError('input_unreadable', message);
  }
}

function isBusy(error: unknown): boolean {
  return systemCode(error)?.startsWith('SQLITE_BUSY') === true;
}

/** By the start of SQLite's code. */
const CAUSES = Object.entries({
  SQLITE_BUSY: 'Another process holds its lock. End that process, or try again.',
  SQLITE_FULL: 'The disk is full. Make room on it.',
  SQLITE_READONLY: 'It is read-only. Check its file system and its permissions.',
  SQLITE_IOERR: 'Check that the disk has room, and can be written.',
});

function failure(path: string, error: unknown): AcleError {
  if (error instanceof AcleError) return error;
  const advice =
    CAUSES.find(([code]) => systemCode(error)?.startsWith(code))?.[1] ??
    'Check the disk, its permissions and "ulimit -n", or restore the file from a backup.';
  const message = `The database ${path} failed: ${messageOf(error)}. ${advice}`;
  return new AcleError('unreachable', message, {}, { cause: error });
}
