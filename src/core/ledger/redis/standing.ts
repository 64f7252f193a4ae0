import { AcleError } from '../../errors/errors.js';
import { BUILT_IN } from '../../policy/policy.js';
import { fieldOf, nameIn, policyGroup } from '../fields.js';
import {
  covers,
  type LeaseFacts,
  type PolicyReset,
  type RecordedReset,
  type Revocation,
  revocationsFor,
  type Seen,
} from '../ledger.js';
import type { Row } from '../mirror.js';
import { isNewest, MAX_POLICIES, tooManyPolicies, versionToReset } from '../versions.js';
import { RAISE } from './epoch-scripts.js';
import { guarded } from './prelude.js';
import type { Store } from './store.js';

const READ = guarded('plain', `return {'ok', unpack(call('HMGET', standing, unpack(a.fields)))}`);

const NOTE_POLICY = guarded(
  'durable',
  String.raw`local highest = call('HGET', standing, a.field)
local others = tonumber(call('HGET', groups, string.match(a.field, '^[^\n]*'))) or 0
if not highest and others >= ${MAX_POLICIES} then return {'full'} end
raise(a.field, a.version)
return {'ok', highest or '0'}`,
);

const RESET_POLICY = guarded(
  'durable',
  `for _, field in ipairs(a.fields) do
  if (tonumber(call('HGET', standing, field)) or 0) > a.to then stand(field, a.to) end
end
stand(a.record, a.now)
return {'ok'}`,
);

/** Revocations and policy versions: decided in Redis, and kept on every replica's disk too. */
export class Standing {
  constructor(private readonly store: Store) {}

  async revoke(server: string, revocation: Revocation): Promise<void> {
    const rows: Row[] = [[fieldOf(['revoked', server], revocation), this.store.clock()]];
    await this.store.run(RAISE, { rows });
    await this.store.pull();
  }

  async revocationOf(server: string, lease: LeaseFacts): Promise<Revocation | undefined> {
    const candidates = revocationsFor(lease);
    const fields = candidates.map((revocation) => fieldOf(['revoked', server], revocation));
    const [, ...times] = await this.store.run<string | null>(READ, { fields });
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

  /** The records of one group, oldest first. */
  async records<T>(group: readonly string[]): Promise<T[]> {
    await this.store.pull();
    const rows = this.store.mirror.within(group).sort((a, b) => a[1] - b[1]);
    return rows.map(([field]) => nameIn(field) as T);
  }
}

function seenIn(rows: readonly Row[]): Seen[] {
  return rows.map(([field, version]) => ({ id: String(nameIn(field)), version }));
}
