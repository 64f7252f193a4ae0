import { AcleError } from '../../errors/errors.js';
import type { Log } from '../../errors/log.js';
import { digestBytes } from '../../json/digest.js';
import type { Clock } from '../../platform/clock.js';
import { BUILT_IN } from '../../policy/policy.js';
import type { Home } from '../../storage/home.js';
import { checkLeaseUse } from '../budgets.js';
import { carryToFleet, type Destination } from '../carry.js';
import { fieldOf, markField, markIn, nameIn, policyGroup } from '../fields.js';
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
} from '../ledger.js';
import type { Row } from '../mirror.js';
import { CAPACITY, UseCounts } from '../use-counts.js';
import { isNewest, tooManyPolicies, versionToReset } from '../versions.js';
import { parseAddress } from './address.js';
import { SharedApprovals } from './approvals.js';
import { RedisBoard } from './board.js';
import { ADD_SPENDS } from './claim-scripts.js';
import { Claims } from './claims.js';
import {
  NOTE_POLICY,
  RAISE,
  READ_STANDING,
  RESET_BUDGETS,
  RESET_POLICY,
  STATUS,
  TRY_WRITE,
} from './epoch-scripts.js';
import { Replicas } from './replicas.js';
import { Store } from './store.js';

const BUDGET_RESETS = ['budgets reset'];

export interface BudgetReset {
  readonly by: string;
  readonly reason: string;
  readonly at: number;
}

export interface FleetStatus {
  readonly epoch: string;
  /** When the loss that began this epoch was noticed. */
  readonly lostAt: number | undefined;
  /** Whether each budget counts as spent for its window from then. */
  readonly budgetsHeld: boolean;
  /** Until when that denies calls, by the longest window that a gate's policy has. */
  readonly closedUntil: number | undefined;
  readonly resets: BudgetReset[];
}

/**
 * The ledger that a fleet shares. Only the replica that owns a lease's instance admits it, so its
 * uses are counted in memory, where nothing that happens to Redis can bring them back.
 */
export class RedisLedger implements Ledger {
  readonly approvals: SharedApprovals;
  readonly replicas: Replicas;
  readonly board: RedisBoard;
  readonly #claims: Claims;
  readonly #proofs: UseCounts;
  readonly #leases: UseCounts;

  private constructor(private readonly store: Store) {
    const board = (this.board = new RedisBoard(store));
    this.approvals = new SharedApprovals(board);
    this.replicas = new Replicas(board, store.clock);
    this.#claims = new Claims(store);
    this.#proofs = new UseCounts('proofs', CAPACITY, store.clock);
    this.#leases = new UseCounts('leases', CAPACITY, store.clock);
  }

  static async open(home: Home, url: string, clock: Clock, log: Log): Promise<RedisLedger> {
    return new RedisLedger(
      await Store.open(home, parseAddress(url), () => Math.floor(clock()), log),
    );
  }

  /** Takes over what the home's own ledger holds, so that moving here forgets none of it. */
  async carryOver(home: Home): Promise<void> {
    const { store } = this;
    const fleet: Destination = {
      mirror: store.mirror,
      raise: (rows) => store.run(RAISE, { rows }),
      spend: (spends) => store.run(ADD_SPENDS, { spends }),
    };
    await carryToFleet(home, fleet, store.clock());
    await store.pull();
  }

  async useProof(id: string, expiresAt: number, madeAt?: number): Promise<boolean> {
    const key = digestBytes(id);
    if (expiresAt < this.store.clock() || this.#proofs.uses(key, expiresAt) !== 0) return false;
    this.#proofs.add(key, expiresAt);
    return this.#claims.useProof(key, expiresAt, madeAt);
  }

  progress(claim: Omit<Claim, 'call' | 'lease'>): Promise<string[]> {
    return this.#claims.progress(claim);
  }

  async consume(claim: Claim): Promise<void> {
    const { boundary, lease } = claim;
    // Taken before Redis is asked, or a second call could slip in meanwhile.
    if (lease) {
      checkLeaseUse(boundary, this.#leases.uses(lease.id, lease.expiresAt));
      this.#leases.add(lease.id, lease.expiresAt);
    }
    try {
      await this.#claims.consume(claim);
    } catch (error) {
      if (lease) this.#leases.release(lease.id);
      throw error;
    }
  }

  settle(claim: Claim, succeeded: boolean): Promise<void> {
    return this.#claims.settle(claim, succeeded);
  }

  /** Revocations and policy versions are decided in Redis, and kept on every replica's disk too. */
  async revoke(server: string, revocation: Revocation): Promise<void> {
    const rows: Row[] = [[fieldOf(['revoked', server], revocation), this.store.clock()]];
    await this.store.run(RAISE, { rows });
    await this.store.pull();
  }

  async revocationOf(server: string, lease: LeaseFacts): Promise<Revocation | undefined> {
    const candidates = revocationsFor(lease);
    const fields = candidates.map((revocation) => fieldOf(['revoked', server], revocation));
    const [, ...times] = await this.store.run<string | null>(READ_STANDING, { fields });
    const found = candidates.find((one, at) => times[at] && covers(one, Number(times[at]), lease));
    // The only copy of a revocation may be on the disk of a replica that is down.
    if (found !== undefined || lease.issuedAt >= this.store.lossSeenAt) return found;
    const cause = 'The ledger lost its data after the lease was issued, so it may be revoked.';
    throw new AcleError('lease_revoked', `${cause} Ask for a new one.`);
  }

  async notePolicy(server: string, owner: string, policy: Seen): Promise<void> {
    const { id, version } = policy;
    if (id === BUILT_IN) return;
    const field = fieldOf(policyGroup(server, owner), id);
    const [status, highest] = await this.store.run(NOTE_POLICY, { field, version });
    if (status === 'full') throw tooManyPolicies(server);
    if (isNewest(server, owner, policy, [{ id, version: Number(highest) }])) {
      await this.store.pull();
    }
  }

  async providerPolicies(server: string): Promise<Seen[]> {
    await this.store.pull();
    return seenIn(this.store.mirror.within(policyGroup(server, 'provider')));
  }

  async resetPolicy(server: string, reset: PolicyReset): Promise<RecordedReset> {
    await this.store.pull();
    const rows = this.store.mirror.within(['policy', server, reset.owner]);
    const now = this.store.clock();
    const recorded = { ...reset, from: versionToReset(server, reset, seenIn(rows)), at: now };
    const fields = rows.map(([field]) => field).filter((field) => nameIn(field) === reset.id);
    const record = fieldOf(['reset', server], recorded);
    await this.store.run(RESET_POLICY, { now, fields, to: reset.to, record });
    await this.store.pull();
    return recorded;
  }

  policyResets(server: string): Promise<RecordedReset[]> {
    return this.#records(['reset', server]);
  }

  async marks(agent: string | undefined): Promise<MarkRow[]> {
    await this.store.pull();
    const rows = this.store.mirror.within(agent === undefined ? ['mark'] : ['mark', agent]);
    return rows.map(([field, at]) => markIn(field, at));
  }

  /** Like a revocation, a mark is on a replica's disk too, and so outlasts a loss of Redis's data. */
  async raiseMarks(marks: readonly MarkRow[]): Promise<void> {
    await this.store.run(RAISE, { rows: marks.map((it): Row => [markField(it), it.at]) });
    await this.store.pull();
  }

  async check(): Promise<number | undefined> {
    this.#proofs.checkClock();
    const [, spentAt] = await this.store.run(TRY_WRITE, {});
    return spentAt ? Number(spentAt) : undefined;
  }

  noteWindow(windowMs: number): void {
    this.store.longestWindowMs = Math.max(this.store.longestWindowMs, windowMs);
  }

  async status(): Promise<FleetStatus> {
    const [, epoch = '', lostAt, spentAt, window] = await this.store.run(STATUS, {});
    const resets = await this.#records<BudgetReset>(BUDGET_RESETS);
    const opensAt = Number(spentAt) + Number(window);
    const closedUntil = spentAt && opensAt > this.store.clock() ? opensAt : undefined;
    return {
      epoch,
      closedUntil,
      lostAt: lostAt ? Number(lostAt) : undefined,
      budgetsHeld: !!spentAt,
      resets,
    };
  }

  /**
   * Lets budgets start afresh after a loss, and records that for good.
   *
   * @throws `usage` if no loss holds them
   */
  async resetBudgets({ by, reason }: Omit<BudgetReset, 'at'>): Promise<void> {
    const now = this.store.clock();
    const field = fieldOf(BUDGET_RESETS, { by, reason, at: now });
    const [status] = await this.store.run(RESET_BUDGETS, { now, field });
    if (status !== 'ok') throw nothingToReset();
    await this.store.pull();
  }

  close(): Promise<void> {
    return this.store.close();
  }

  /** The records of one group, oldest first. */
  async #records<T>(group: readonly string[]): Promise<T[]> {
    await this.store.pull();
    const rows = this.store.mirror.within(group).sort((a, b) => a[1] - b[1]);
    return rows.map(([field]) => nameIn(field) as T);
  }
}

export function nothingToReset(): AcleError {
  const advice = 'To allow more than a budget does, raise it in the policy.';
  return new AcleError('usage', `No loss of data holds this ledger's budgets. ${advice}`);
}

function seenIn(rows: readonly Row[]): Seen[] {
  return rows.map(([field, version]) => ({ id: String(nameIn(field)), version }));
}
