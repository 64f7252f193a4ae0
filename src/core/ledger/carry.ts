import { existsSync } from 'node:fs';
import { join } from 'node:path';

import type { Home } from '../storage/home.js';
import { withLock } from '../storage/lock.js';
import type { Database } from '../storage/sqlite.js';
import type { Spend } from './budgets.js';
import {
  fieldOf,
  groupIn,
  markField,
  markIn,
  nameIn,
  policyGroup,
  type Scope,
  spendField,
} from './fields.js';
import type { RecordedReset, Revocation } from './ledger.js';
import { Mirror, type Row } from './mirror.js';
import { openLedgerFile, Tables } from './tables.js';

/*
 * A home that moves to a fleet's ledger, or back to its own, keeps what was spent, what was revoked
 * and the policy versions that were seen. Workflow runs begin again, which allows nothing more.
 */

const PAGE = 500;

export type FieldSpend = Spend & { readonly field: string };

/** A fleet's ledger, as far as it takes what a home brings. */
export interface Destination {
  readonly mirror: Mirror;
  raise(rows: readonly Row[]): Promise<unknown>;
  spend(spends: readonly FieldSpend[]): Promise<unknown>;
}

/**
 * Gives a fleet whatever the home's own ledger has gained since the last time. Each page is noted
 * after Redis has it, so a crash in between counts it twice and never loses it.
 */
export async function carryToFleet(home: Home, fleet: Destination, now: number): Promise<void> {
  const path = join(await home.folder('ledger'), 'ledger.db');
  if (!existsSync(path)) return;
  const { mirror } = fleet;
  await withLock(path, async () => {
    const database = await openLedgerFile(path);
    try {
      const rows = newRows(standingOf(database), new Map(mirror.all()), mirror);
      for (const page of pagesOf(rows)) {
        await fleet.raise(page);
        mirror.noteCarried(page);
      }
      const spends = spendsOf(database, now)
        .map((total) => ({ ...total, due: total.amount - mirror.given(total.field, total) }))
        .filter(({ due }) => due > 0);
      for (const page of pagesOf(spends)) {
        await fleet.spend(
          page.map(({ field, expiresAt, due }) => ({ field, expiresAt, amount: due })),
        );
        mirror.noteGiven(page);
      }
    } finally {
      database.close();
    }
  });
}

/** What a home's own ledger takes from its copy of one fleet's. */
export class FormerFleet {
  private constructor(private readonly mirror: Mirror) {}

  /** Brings the fleet's revocations, policy versions and resets into `database`. */
  static async open(home: Home, name: string, database: Database): Promise<FormerFleet> {
    const mirror = await Mirror.open(home, name);
    try {
      const find = (): Row[] => newRows(mirror.all(), new Map(standingOf(database)), mirror);
      if (find().length > 0) {
        // Found again under the lock, since another process of the home may be doing the same.
        const rows = database.transaction(() => {
          const found = find();
          for (const row of found) putStanding(database, row);
          return found;
        });
        mirror.noteCarried(rows);
      }
      return new FormerFleet(mirror);
    } catch (error) {
      mirror.close();
      throw error;
    }
  }

  /** What was spent in the fleet, less what the home itself brought there and still counts. */
  spends(scope: Scope, key: string): Spend[] {
    const field = spendField(scope, key);
    return this.mirror
      .spends(field)
      .map((spend) => ({ ...spend, amount: spend.amount - this.mirror.given(field, spend) }))
      .filter(({ amount }) => amount > 0);
  }

  close(): void {
    this.mirror.close();
  }
}

/**
 * The rows that the other ledger should take. A value is carried only once, or it would undo a
 * `policy reset` that was made there afterwards.
 */
function newRows(rows: readonly Row[], other: ReadonlyMap<string, number>, mirror: Mirror): Row[] {
  return rows.filter(
    ([field, value]) => value >= (other.get(field) ?? 0) && value !== mirror.carried(field),
  );
}

function spendsOf(database: Database, now: number): FieldSpend[] {
  return database
    .all<Scope & Spend & { key: string }>('SELECT * FROM spends WHERE expiresAt > ?', now)
    .map((row) => ({
      field: spendField(row, row.key),
      expiresAt: row.expiresAt,
      amount: row.amount,
    }));
}

/** A home's revocations, policy versions, resets and marks, as a fleet holds them. */
function standingOf(database: Database): Row[] {
  const all = <T>(table: string): (T & { server: string })[] =>
    database.all(`SELECT * FROM ${table}`);
  return [
    ...new Tables(database).marks(undefined).map((it): Row => [markField(it), it.at]),
    ...all<{ key: string; at: number }>('revocations').map(({ server, key, at }): Row => [
      fieldOf(['revoked', server], JSON.parse(key)),
      at,
    ]),
    ...all<{ owner: string; id: string; version: number }>('policies').map(
      ({ server, owner, id, version }): Row => [fieldOf(policyGroup(server, owner), id), version],
    ),
    ...all<{ reset: string }>('resets').map(({ server, reset }): Row => {
      const recorded = JSON.parse(reset) as RecordedReset;
      return [fieldOf(['reset', server], recorded), recorded.at];
    }),
  ];
}

function putStanding(database: Database, [field, value]: Row): void {
  const [[kind, server = '', , owner = 'provider'], name] = [groupIn(field), nameIn(field)];
  const tables = new Tables(database);
  if (kind === 'revoked') tables.addRevocation(server, name as Revocation, value);
  if (kind === 'mark') tables.raiseMark(markIn(field, value));
  if (kind === 'policy') tables.putSeen(server, owner, { id: String(name), version: value });
  if (kind === 'reset') {
    // Only its record. The version that it left is a row of its own.
    const sql = 'INSERT INTO resets SELECT ?, ? EXCEPT SELECT * FROM resets';
    database.run(sql, server, JSON.stringify(name));
  }
}

function pagesOf<T>(items: readonly T[]): T[][] {
  const length = Math.ceil(items.length / PAGE);
  return Array.from({ length }, (_, page) => items.slice(page * PAGE, (page + 1) * PAGE));
}
