import type { Boundary } from '../policy/boundary.js';

/** What one call asks to use up. */
export interface Claim {
  /** The manifest's name. State is kept apart for each. */
  readonly server: string;
  readonly principal: string;
  /** Identifies this call, for {@link Ledger.settle}. */
  readonly call: string;
  readonly boundary: Boundary;
  /** Absent for a low-risk call. `after` is what {@link Ledger.progress} gave at issuance. */
  readonly lease?: {
    readonly id: string;
    readonly expiresAt: number;
    readonly after: readonly string[];
  };
}

/** Revoking a subject or a workload voids the leases issued for it up to that moment. */
export type Revocation =
  | { readonly lease: string }
  | { readonly subject: string }
  /** A workload's digest or an instance's id. */
  | { readonly workload: string };

export interface LeaseFacts {
  readonly id: string;
  readonly subject: string;
  readonly workload: string;
  readonly instance: string;
  readonly issuedAt: number;
}

/** The highest version seen of one policy. */
export interface Seen {
  readonly id: string;
  readonly version: number;
}

/** An operator's decision to accept a lower version of a policy again. */
export interface PolicyReset {
  readonly owner: 'host' | 'provider';
  readonly id: string;
  /** The version that becomes the highest seen. */
  readonly to: number;
  readonly by: string;
  readonly reason: string;
}

export type RecordedReset = PolicyReset & { readonly from: number; readonly at: number };

/** When an agent last got one mark. `src/core/flows/marks.ts` gives the keys their meaning. */
export interface MarkRow {
  readonly agent: string;
  readonly key: string;
  readonly at: number;
}

/** All state that admission reads or uses up. Times are milliseconds since the epoch. */
export interface Ledger {
  /**
   * Marks a proof as used until `expiresAt`, in one step. False if it already was, or may have
   * been: it was made (`madeAt`) before the ledger lost its data.
   *
   * @throws `limit_exceeded` rather than forget a proof that is still good
   */
  useProof(id: string, expiresAt: number, madeAt?: number): Promise<boolean>;

  /**
   * For each of the boundary's workflow steps, a digest of the steps that came before it.
   * Consumes nothing.
   *
   * @throws `out_of_order` or `budget_exhausted` if the claim could not be consumed now
   */
  progress(claim: Omit<Claim, 'call' | 'lease'>): Promise<string[]>;

  /**
   * Uses up the lease's call, the budgets and the workflow steps: all of them or none.
   *
   * @throws `lease_spent`, `lease_expired`, `budget_exhausted` or `out_of_order`
   */
  consume(claim: Claim): Promise<void>;

  /**
   * Records how a consumed call ended. Only a success lets the next workflow step follow. Every
   * consumed call is settled, and before its caller hears the result.
   */
  settle(claim: Claim, succeeded: boolean): Promise<void>;

  revoke(server: string, revocation: Revocation): Promise<void>;

  /** @throws `lease_revoked` if the lease is older than a loss of the ledger's data */
  revocationOf(server: string, lease: LeaseFacts): Promise<Revocation | undefined>;

  /**
   * Raises the highest version seen of a policy. `owner` is `provider`, or a Host's principal.
   *
   * @throws `policy_downgrade` if a higher one was seen
   */
  notePolicy(server: string, owner: string, policy: Seen): Promise<void>;

  /** The highest version seen of each of the provider's policies. */
  providerPolicies(server: string): Promise<Seen[]>;

  /**
   * Lowers the highest version seen, for the provider or for every Host, and records it for good.
   *
   * @throws `usage` if no higher version was seen
   */
  resetPolicy(server: string, reset: PolicyReset): Promise<RecordedReset>;

  /** Oldest first. */
  policyResets(server: string): Promise<RecordedReset[]>;

  /** Those of one agent, or of all. */
  marks(agent: string | undefined): Promise<MarkRow[]>;

  /** Keeps the later of two times for one key. */
  raiseMarks(rows: readonly MarkRow[]): Promise<void>;

  /**
   * For a readiness check. Gives the time from which a loss of data has closed all budgets, if any.
   *
   * @throws `unreachable` if a call could not be recorded now
   */
  check(): Promise<number | undefined>;

  /** Tells a shared ledger the longest window of a provider's budgets, for `acle ledger status`. */
  noteWindow?(windowMs: number): void;

  close(): Promise<void>;
}

/** Every revocation that could void a lease. */
export function revocationsFor({ id, subject, workload, instance }: LeaseFacts): Revocation[] {
  return [{ lease: id }, { subject }, { workload }, { workload: instance }];
}

/** Whether one of those, last made at `at`, does. */
export function covers(revocation: Revocation, at: number, lease: LeaseFacts): boolean {
  return 'lease' in revocation || lease.issuedAt <= at;
}
