import { existsSync, statSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';

import { AcleError } from '../errors/errors.js';
import { spenderOf } from '../policy/budget.js';
import { Database } from '../storage/sqlite.js';
import { MAX_PER_PRINCIPAL, noRoom, type Spend } from './budgets.js';
import type { Scope } from './fields.js';
import type { MarkRow, RecordedReset, Revocation, Seen } from './ledger.js';
import type { Run } from './workflows.js';

/** The first format that was released. */
const FORMAT = 2;
const SCHEMA = `CREATE TABLE spends (
     server TEXT, principal TEXT, key TEXT, expiresAt INTEGER, amount INTEGER NOT NULL,
     PRIMARY KEY (server, principal, key, expiresAt)) STRICT, WITHOUT ROWID;
   CREATE INDEX spends_expiry ON spends (expiresAt);
   CREATE TABLE runs (
     server TEXT, principal TEXT, key TEXT,
     -- NULL once no step can follow; else the one target, '' for none or '*' for several.
     target TEXT, expiresAt INTEGER NOT NULL, run TEXT NOT NULL,
     PRIMARY KEY (server, principal, key)) STRICT, WITHOUT ROWID;
   CREATE INDEX runs_open ON runs (server, target) WHERE target IS NOT NULL;
   CREATE INDEX runs_expiry ON runs (expiresAt);
   CREATE TABLE revocations (
     server TEXT, key TEXT, at INTEGER NOT NULL,
     PRIMARY KEY (server, key)) STRICT, WITHOUT ROWID;
   CREATE TABLE policies (
     server TEXT, owner TEXT, id TEXT, version INTEGER NOT NULL,
     PRIMARY KEY (server, owner, id)) STRICT, WITHOUT ROWID;
   CREATE TABLE resets (server TEXT NOT NULL, reset TEXT NOT NULL) STRICT;`;
const MARKS = `CREATE TABLE marks (
     -- Both are JSON.
     agent TEXT, key TEXT, at INTEGER NOT NULL, PRIMARY KEY (agent, key)) STRICT, WITHOUT ROWID;
   CREATE INDEX marks_age ON marks (at);`;

/** A marker beside the file tells a ledger that was emptied or removed from one that is new. */
export async function openLedgerFile(path: string): Promise<Database> {
  const marker = `${path}.made`;
  // Read first and written last, so that a ledger which another process is making is not lost.
  const wasMade = existsSync(marker);
  if (wasMade && !statSync(path, { throwIfNoEntry: false })?.size) {
    const cause = `The ledger ${path} was emptied or removed, with its spent budgets and revocations.`;
    const advice = `Restore it from a backup. To start afresh with full budgets, remove ${marker}.`;
    throw new AcleError('input_invalid', `${cause} ${advice}`);
  }
  const database = await Database.open(path, [SCHEMA, MARKS], FORMAT);
  // With no room for it now, the next start makes it.
  if (!wasMade) await writeFile(marker, '', { mode: 0o600 }).catch(() => undefined);
  return database;
}

export interface KeyedRun {
  readonly key: string;
  readonly run: Run;
}

/** The embedded ledger's SQL. It decides nothing, and opens no transaction of its own. */
export class Tables {
  constructor(private readonly database: Database) {}

  spends({ server, principal }: Scope, key: string): Spend[] {
    const sql = `SELECT amount, expiresAt FROM spends
      WHERE server = ? AND principal = ? AND key = ?`;
    return this.database.all<Spend>(sql, server, spenderOf(principal, key), key);
  }

  addSpend({ server, principal }: Scope, key: string, { amount, expiresAt }: Spend): void {
    const sql = `INSERT INTO spends VALUES (?, ?, ?, ?, ?)
      ON CONFLICT DO UPDATE SET amount = amount + excluded.amount`;
    this.database.run(sql, server, spenderOf(principal, key), key, expiresAt, amount);
  }

  run({ server, principal }: Scope, key: string): Run | undefined {
    const sql = 'SELECT run FROM runs WHERE server = ? AND principal = ? AND key = ?';
    const [row] = this.database.all<{ run: string }>(sql, server, principal, key);
    return row && (JSON.parse(row.run) as Run);
  }

  /** Whether anyone may have a run that a later step could still follow. */
  hasOpenRuns(server: string, now: number): boolean {
    const sql = `SELECT 1 FROM runs INDEXED BY runs_open
      WHERE server = ? AND target IS NOT NULL AND expiresAt > ? LIMIT 1`;
    // To the second, so that calls which come together ask the same question.
    return this.database.ifAny(sql, server, now - (now % 1000)).length > 0;
  }

  /** The open runs, or with `targets` at least those that are on one of them or on nothing. */
  openRuns(server: string, targets: readonly string[], now: number): KeyedRun[] {
    const near = targets.length > 0 ? [JSON.stringify([...targets, '', '*'])] : [];
    const sql = `SELECT key, run FROM runs INDEXED BY runs_open
      WHERE server = ? AND target IS NOT NULL AND expiresAt > ?
      ${near.length > 0 ? 'AND target IN (SELECT value FROM json_each(?))' : ''}`;
    const rows = this.database.all<{ key: string; run: string }>(sql, server, now, ...near);
    return rows.map(({ key, run }) => ({ key, run: JSON.parse(run) as Run }));
  }

  putRun(server: string, key: string, run: Run, open: boolean): void {
    const target = run.targets.length > 1 ? '*' : (run.targets[0] ?? '');
    const row = [
      server,
      run.principal,
      key,
      open ? target : null,
      run.expiresAt,
      JSON.stringify(run),
    ];
    this.database.run('REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?)', ...row);
  }

  /** @throws `limit_exceeded` if the principal can have no further key in the table */
  checkRoom(table: 'spends' | 'runs', { server, principal }: Scope): void {
    const sql = `SELECT count(DISTINCT key) AS keys FROM ${table}
      WHERE server = ? AND principal = ?`;
    const [row] = this.database.all<{ keys: number }>(sql, server, principal);
    if ((row?.keys ?? 0) >= MAX_PER_PRINCIPAL) throw noRoom(table);
  }

  dropExpired(now: number): void {
    this.database.run('DELETE FROM spends WHERE expiresAt <= ?', now);
    this.database.run('DELETE FROM runs WHERE expiresAt <= ?', now);
  }

  addRevocation(server: string, revocation: Revocation, at: number): void {
    const sql = `INSERT INTO revocations VALUES (?, ?, ?)
      ON CONFLICT DO UPDATE SET at = max(at, excluded.at)`;
    this.database.run(sql, server, JSON.stringify(revocation), at);
  }

  /** Those of the candidates that were made, and when each was last made. */
  revocations(server: string, candidates: Revocation[]): { revocation: Revocation; at: number }[] {
    const keys = candidates.map((candidate) => JSON.stringify(candidate));
    const sql = `SELECT key, at FROM revocations
      WHERE server = ? AND key IN (${keys.map(() => '?').join()})`;
    const rows = this.database.ifAny<{ key: string; at: number }>(sql, server, ...keys);
    return rows.map(({ key, at }) => ({ revocation: JSON.parse(key) as Revocation, at }));
  }

  seen(server: string, owner: string): Seen[] {
    const sql = 'SELECT id, version FROM policies WHERE server = ? AND owner = ?';
    return this.database.all<Seen>(sql, server, owner);
  }

  /** Whether exactly this version is the highest seen. */
  hasSeen(server: string, owner: string, { id, version }: Seen): boolean {
    const sql = 'SELECT 1 FROM policies WHERE server = ? AND owner = ? AND id = ? AND version = ?';
    return this.database.all(sql, server, owner, id, version).length > 0;
  }

  seenOfHosts(server: string): Seen[] {
    const sql = "SELECT id, version FROM policies WHERE server = ? AND owner != 'provider'";
    return this.database.all<Seen>(sql, server);
  }

  putSeen(server: string, owner: string, { id, version }: Seen): void {
    this.database.run('REPLACE INTO policies VALUES (?, ?, ?, ?)', server, owner, id, version);
  }

  addReset(server: string, reset: RecordedReset): void {
    const sql = `UPDATE policies SET version = min(version, ?)
      WHERE server = ? AND id = ? AND (owner = 'provider') = ?`;
    this.database.run(sql, reset.to, server, reset.id, Number(reset.owner === 'provider'));
    this.database.run('INSERT INTO resets VALUES (?, ?)', server, JSON.stringify(reset));
  }

  marks(agent: string | undefined): MarkRow[] {
    const rows =
      agent === undefined
        ? this.database.all<MarkRow>('SELECT * FROM marks')
        : this.database.all<MarkRow>('SELECT * FROM marks WHERE agent = ?', JSON.stringify(agent));
    return rows.map((row) => ({ ...row, agent: JSON.parse(row.agent) as string }));
  }

  raiseMark({ agent, key, at }: MarkRow): void {
    const sql =
      'INSERT INTO marks VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET at = max(at, excluded.at)';
    this.database.run(sql, JSON.stringify(agent), key, at);
  }

  dropMarks(before: number): void {
    this.database.run('DELETE FROM marks WHERE at < ?', before);
  }

  resets(server: string): RecordedReset[] {
    const sql = "SELECT reset FROM resets WHERE server = ? ORDER BY reset ->> 'at', rowid";
    const rows = this.database.all<{ reset: string }>(sql, server);
    return rows.map(({ reset }) => JSON.parse(reset) as RecordedReset);
  }
}
