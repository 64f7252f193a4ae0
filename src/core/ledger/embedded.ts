import { readdir } from 'node:fs/promises';
import { join } from 'node:path';

import { digestBytes } from '../json/digest.js';
import type { Clock } from '../platform/clock.js';
import { isChange, LONGEST_MARK_MS } from '../policy/boundary.js';
import { BUILT_IN } from '../policy/policy.js';
import type { Home } from '../storage/home.js';
import type { Database } from '../storage/sqlite.js';
import { checkCharge, checkLeaseUse, type Spend, spendsOf } from './budgets.js';
import type { FormerFleet } from './carry.js';
import {
  type Claim,
  covers,
  type LeaseFacts,
  type Ledger,
  type MarkRow,
  type PolicyReset,
  type RecordedReset,
  type Revocation,
  revocationsFor,
  type Seen,
} from './ledger.js';
import { type KeyedRun, openLedgerFile, Tables } from './tables.js';
import { CAPACITY, UseCounts } from './use-counts.js';
import { isNewest, versionToReset } from './versions.js';
import {
  checkStep,
  endStep,
  interrupts,
  isOpen,
  runKey,
  takeStep,
  targetsOf,
} from './workflows.js';

/**
 * The ledger of a gate that shares state only with the other processes of its home. Proofs and
 * lease use stay in memory, since a lease dies with its gate process. All else is in SQLite.
 */
export async function openEmbeddedLedger(
  home: Home,
  clock: Clock,
  capacity: number = CAPACITY,
): Promise<Ledger> {
  const folder = await home.folder('ledger');
  const database = await openLedgerFile(join(folder, 'ledger.db'));
  const fleets: FormerFleet[] = [];
  try {
    for (const file of await readdir(folder)) {
      const [, name] = /^fleet-([\w-]+)\.db$/.exec(file) ?? [];
      if (name)
        fleets.push(await (await import('./carry.js')).FormerFleet.open(home, name, database));
    }
  } catch (error) {
    for (const opened of [database, ...fleets]) opened.close();
    throw error;
  }
  return new EmbeddedLedger(database, fleets, () => Math.floor(clock()), capacity);
}

/* eslint-disable @typescript-eslint/require-await -- Each reads and writes in one step, which makes it atomic. */
class EmbeddedLedger implements Ledger {
  readonly #tables: Tables;
  readonly #proofs: UseCounts;
  readonly #leases: UseCounts;

  constructor(
    private readonly database: Database,
    private readonly fleets: readonly FormerFleet[],
    private readonly clock: Clock,
    capacity: number,
  ) {
    this.#tables = new Tables(database);
    this.#proofs = new UseCounts('proofs', capacity, clock);
    this.#leases = new UseCounts('leases', capacity, clock);
  }

  async useProof(id: string, expiresAt: number): Promise<boolean> {
    // The caller chose the id, and with it how much memory it would take.
    const key = digestBytes(id);
    if (this.#proofs.uses(key, expiresAt) !== 0) return false;
    this.#proofs.add(key, expiresAt);
    return true;
  }

  async progress(claim: Omit<Claim, 'call' | 'lease'>): Promise<string[]> {
    const { steps, charges } = claim.boundary;
    const now = this.clock();
    const after = steps.map((step) => checkStep(step, this.#tables.run(claim, runKey(step)), now));
    for (const charge of charges) checkCharge(charge, this.#spends(claim, charge.key), now);
    return after;
  }

  async consume(claim: Claim): Promise<void> {
    const { boundary, lease } = claim;
    // Taken before the lock is waited for, or a second call could slip in meanwhile.
    if (lease) {
      checkLeaseUse(boundary, this.#leases.uses(lease.id, lease.expiresAt));
      this.#leases.add(lease.id, lease.expiresAt);
    }
    try {
      if (boundary.charges.length + boundary.steps.length + this.#victims(claim).length === 0)
        return;
      await this.database.write(() => {
        const now = this.clock();
        this.#tables.dropExpired(now);
        this.#takeSteps(claim, now);
        this.#spend(claim, now);
        this.#interrupt(claim);
      });
    } catch (error) {
      if (lease) this.#leases.release(lease.id);
      throw error;
    }
  }

  async settle(claim: Claim, succeeded: boolean): Promise<void> {
    const { server, call, boundary } = claim;
    // A run may have begun while this change was under way, and so have seen the old object.
    if (boundary.steps.length === 0 && this.#victims(claim).length === 0) return;
    await this.database.write(() => {
      for (const step of boundary.steps) {
        const key = runKey(step);
        const run = endStep(this.#tables.run(claim, key), { call, step, succeeded }, this.clock());
        if (run) this.#tables.putRun(server, key, run, isOpen(run, step));
      }
      this.#interrupt(claim);
    });
  }

  async revoke(server: string, revocation: Revocation): Promise<void> {
    await this.database.write(() => this.#tables.addRevocation(server, revocation, this.clock()));
  }

  async revocationOf(server: string, lease: LeaseFacts): Promise<Revocation | undefined> {
    return this.#tables
      .revocations(server, revocationsFor(lease))
      .find(({ revocation, at }) => covers(revocation, at, lease))?.revocation;
  }

  async notePolicy(server: string, owner: string, policy: Seen): Promise<void> {
    // Admission asks on every call, and nearly always about the version that it asked about last.
    if (policy.id === BUILT_IN || this.#tables.hasSeen(server, owner, policy)) return;
    const seen = this.#tables.seen(server, owner);
    if (isNewest(server, owner, policy, seen)) {
      await this.database.write(() => {
        // Asked again under the lock, as another process may have seen a higher one meanwhile.
        if (isNewest(server, owner, policy, this.#tables.seen(server, owner))) {
          this.#tables.putSeen(server, owner, policy);
        }
      });
    }
  }

  async providerPolicies(server: string): Promise<Seen[]> {
    return this.#tables.seen(server, 'provider');
  }

  async resetPolicy(server: string, reset: PolicyReset): Promise<RecordedReset> {
    return this.database.write(() => {
      const { owner } = reset;
      const seen =
        owner === 'host' ? this.#tables.seenOfHosts(server) : this.#tables.seen(server, owner);
      const recorded = { ...reset, from: versionToReset(server, reset, seen), at: this.clock() };
      this.#tables.addReset(server, recorded);
      return recorded;
    });
  }

  async policyResets(server: string): Promise<RecordedReset[]> {
    return this.#tables.resets(server);
  }

  async marks(agent: string | undefined): Promise<MarkRow[]> {
    return this.#tables.marks(agent);
  }

  async raiseMarks(rows: readonly MarkRow[]): Promise<void> {
    await this.database.write(() => {
      this.#tables.dropMarks(this.clock() - LONGEST_MARK_MS);
      for (const row of rows) this.#tables.raiseMark(row);
    });
  }

  async check(): Promise<undefined> {
    this.database.all('SELECT 1 FROM resets LIMIT 1');
    this.database.check();
    this.#proofs.checkClock();
  }

  async close(): Promise<void> {
    for (const opened of [this.database, ...this.fleets]) opened.close();
  }

  #spends(scope: Pick<Claim, 'server' | 'principal'>, key: string): Spend[] {
    return [this.#tables, ...this.fleets].flatMap((ledger) => ledger.spends(scope, key));
  }

  #takeSteps(claim: Claim, now: number): void {
    for (const step of claim.boundary.steps) {
      const key = runKey(step);
      const before = this.#tables.run(claim, key);
      const run = takeStep(claim, step, before, now);
      if (before === undefined) this.#tables.checkRoom('runs', claim);
      this.#tables.putRun(claim.server, key, run, isOpen(run, step));
    }
  }

  #spend(claim: Claim, now: number): void {
    for (const charge of claim.boundary.charges) {
      const spends = this.#spends(claim, charge.key);
      checkCharge(charge, spends, now);
      if (spends.length === 0 && charge.key.startsWith('host:')) {
        this.#tables.checkRoom('spends', claim);
      }
    }
    for (const [key, spend] of spendsOf(claim.boundary.charges, now)) {
      this.#tables.addSpend(claim, key, spend);
    }
  }

  #interrupt(claim: Claim): void {
    for (const { key, run } of this.#victims(claim)) {
      this.#tables.putRun(claim.server, key, { ...run, state: 'interrupted' }, false);
    }
  }

  /** The runs that a call would interrupt. It only reads, and for a read does not even that. */
  #victims(claim: Claim): KeyedRun[] {
    const { server, boundary } = claim;
    if (!isChange(boundary) || !this.#tables.hasOpenRuns(server, this.clock())) return [];
    const targets = targetsOf(boundary.object?.value);
    const open = this.#tables.openRuns(server, targets, this.clock());
    return open.filter(({ run }) => interrupts(claim, targets, run));
  }
}
