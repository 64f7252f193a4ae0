import { AcleError } from '../../errors/errors.js';
import { type Charge, isChange, type Step } from '../../policy/boundary.js';
import { formatDuration } from '../../policy/duration.js';
import { printable } from '../../text/text.js';
import { checkCharge, noRoom, spendsOf } from '../budgets.js';
import { short, spendField, spendsIn } from '../fields.js';
import type { Claim } from '../ledger.js';
import {
  checkStep,
  isOpen,
  leavesObjectOut,
  NO_STEPS,
  type Run,
  runAfter,
  runKey,
  takeStep,
  targetsOf,
} from '../workflows.js';
import { CONSUME, PROGRESS, SETTLE, USE_PROOF } from './claim-scripts.js';
import type { Store } from './store.js';

type Scope = Omit<Claim, 'call' | 'lease'>;

/** Proofs, budgets and workflow runs in Redis. Callers and objects appear there as digests. */
export class Claims {
  constructor(private readonly store: Store) {}

  async useProof(id: string, expiresAt: number, madeAt: number | undefined): Promise<boolean> {
    const input = { field: `proof/${short(id)}`, expiresAt: Math.ceil(expiresAt), madeAt };
    return (await this.store.run(USE_PROOF, input))[0] === 'ok';
  }

  async progress(claim: Scope): Promise<string[]> {
    const steps = claim.boundary.steps.map((step) => ({ field: runField(claim, step) }));
    const [, ...state] = await this.store.run(PROGRESS, { steps, charges: chargesOf(claim) });
    const now = this.store.clock();
    return judge(claim, state, now, (step, run) => checkStep(step, run, now));
  }

  async consume(claim: Claim): Promise<void> {
    const { boundary, call, lease } = claim;
    const [now, reach] = [this.store.clock(), reachOf(claim)];
    if (boundary.charges.length + boundary.steps.length + reach.length === 0) return;
    const steps = boundary.steps.map((step, index) => {
      const after = lease?.after[index] ?? '';
      const run = runAfter(claim, step, after, now);
      return {
        field: runField(claim, step),
        begins: step.index === 0 && after === NO_STEPS,
        after,
        run: { ...run, principal: short(run.principal), marks: marksOf(claim, run) },
        open: isOpen(run, step),
      };
    });
    const spends = [...spendsOf(boundary.charges, now)].map(([key, spend]) => ({
      field: spendField(claim, key),
      ...spend,
    }));
    const input = { now, call, steps, charges: chargesOf(claim), spends, reach };
    const [status, ...state] = await this.store.run(CONSUME, input);
    if (status === 'ok') return;
    if (status === 'runs' || status === 'spends') throw noRoom(status);
    judge(claim, state, now, (step, run) => takeStep(claim, step, run, now));
    throw new AcleError('internal', 'The ledger refused the call for no reason that is known.');
  }

  async settle(claim: Claim, succeeded: boolean): Promise<void> {
    const reach = reachOf(claim);
    const steps = claim.boundary.steps.map((step) => ({
      field: runField(claim, step),
      expiresAt: this.store.clock() + step.withinMs,
      open: succeeded && step.index < step.steps.length - 1,
    }));
    if (steps.length + reach.length === 0) return;
    const state = succeeded ? 'succeeded' : 'failed';
    await this.store.run(SETTLE, { call: claim.call, steps, state, reach });
  }
}

/** Holds a claim to the state that a script gave: when data was lost, the runs, the spends. */
function judge<T>(
  { boundary: { steps, charges } }: Scope,
  [spentAt, ...stored]: string[],
  now: number,
  check: (step: Step, run: Run | undefined) => T,
): T[] {
  const checked = steps.map((step, index) => {
    const text = stored[index];
    return check(step, text ? (JSON.parse(text) as Run) : undefined);
  });
  charges.forEach((charge, index) => {
    if (spentAt) checkLoss(charge, Number(spentAt), now);
    checkCharge(charge, spendsIn(stored[steps.length + index] ?? ''), now);
  });
  return checked;
}

function checkLoss({ amount, windowMs, rule }: Charge, lostAt: number, now: number): void {
  const retryAfterMs = lostAt + windowMs - now;
  if (amount === 0 || retryAfterMs <= 0) return;
  const cause = `The ledger lost its data at ${new Date(lostAt).toISOString()}`;
  const effect = `so this budget counts as spent for ${formatDuration(windowMs)} from then`;
  const advice = `Wait, or have the gate's operator run "acle ledger reset".`;
  const message = `${cause}, ${effect}. Rule: ${printable(rule)}. ${advice}`;
  throw new AcleError('budget_exhausted', message, { rule, retryAfterMs });
}

function chargesOf(claim: Scope): object[] {
  return claim.boundary.charges.map(({ key, amount, limit, windowMs }) => {
    const ofHost = key.startsWith('host:');
    return { field: spendField(claim, key), amount, limit, windowMs, ofHost };
  });
}

/** The lists that an open run is on. With {@link reachOf} it is `interrupts`, as an index. */
function marksOf({ server, principal }: Scope, { targets }: Run): string[] {
  const [place, who] = [short(server), short(principal)];
  const objects = targets.map((target) => `${place} on ${target}|`);
  return [`${place} by ${who}|`, ...(objects.length > 0 ? objects : [`${place} bare ${who}|`])];
}

/** The beginnings of the lists whose runs a call interrupts. */
function reachOf({ server, principal, boundary }: Scope): string[] {
  if (!isChange(boundary)) return [];
  const [place, who] = [short(server), short(principal)];
  if (leavesObjectOut(boundary)) return [`${place} by `];
  const objects = targetsOf(boundary.object?.value).map((target) => `${place} on ${target}|`);
  return objects.length > 0 ? [...objects, `${place} bare ${who}|`] : [`${place} by ${who}|`];
}

function runField({ server, principal }: Scope, step: Step): string {
  return `run:${short(server, principal)}/${short(runKey(step))}`;
}
