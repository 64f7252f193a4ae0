import { own } from '../../src/core/json/json.js';
import { printable } from '../../src/core/text/text.js';
import { type ChainFiles, listChains, startOf } from './files.js';
import { openChains, type WriterState } from './recovery.js';
import {
  ChainCheck,
  type ChainOptions,
  type Pruning,
  type Recovery,
  type Witness,
} from './verify-chain.js';

export interface VerifyOptions extends ChainOptions {
  readonly witnesses?: readonly Witness[];
  /** The folder is an extract: older files and other chains may be missing from it. */
  readonly partial?: boolean;
}

export type Verification = {
  chains: number;
  entries: number;
  /** Entries at the ends of chains that could not be verified. They count in `entries` too. */
  unsigned: number;
  /** Calls that began in a gate that is gone, and have no outcome. */
  unknown: number;
  /** The first sign of tampering in each chain. The log is intact only if there is none. */
  readonly faults: string[];
  /** What an operator should know, though it is no sign of tampering. */
  readonly notes: string[];
};

interface Ending {
  readonly writer: WriterState | undefined;
  readonly recovery: Recovery | undefined;
}

export async function verifyAudit(folder: string, options: VerifyOptions): Promise<Verification> {
  const { witnesses: given = [], partial = false } = options;
  const { chains, writers } = await survey(folder);
  const witnesses = new Map<string, Witness[]>();
  const add = (witness: Witness): void => {
    if (witnesses.get(witness.chain)?.push(witness)) return;
    witnesses.set(witness.chain, [witness]);
  };
  given.forEach(add);
  const recoveries = new Map<string, Recovery>();
  const checks = new Map<string, ChainCheck>();
  // Newest first, since later chains record the ends of crashed ones. The second round is for
  // a chain that crashed after its recoverer began.
  for (const files of [...chains.toReversed(), ...chains]) {
    const [earlier, known] = [checks.get(files.id), [...(witnesses.get(files.id) ?? [])]];
    if (earlier?.witnesses.length === known.length) continue;
    const check = await new ChainCheck(files, options, known).run();
    checks.set(files.id, check);
    for (const recovery of earlier ? [] : check.recoveries) {
      if (!recoveries.get(recovery.chain)?.torn) recoveries.set(recovery.chain, recovery);
      if (recovery.end) add(recovery.end);
    }
  }

  const result = { chains: chains.length, entries: 0, unsigned: 0, unknown: 0 };
  const report: Verification = { ...result, faults: [], notes: [] };
  const prunings = [...checks.values()].flatMap((check) => (check.fault ? [] : check.prunings));
  for (const [id, check] of [...checks].reverse()) {
    if (!partial && check.first > prunedUpTo(id, prunings)) {
      const cause = `The ${check.first} entries before this one were removed or moved.`;
      check.fault = `${check.firstLine ?? id}: ${cause} If they were archived, pass --partial.`;
    }
    judge(id, check, { writer: writers.get(id), recovery: recoveries.get(id) }, partial, report);
  }
  for (const witness of partial ? given : [...witnesses.values()].flat()) {
    const check = checks.get(witness.chain);
    if (check && !check.isBefore(witness)) continue;
    const place = `entry ${witness.seq} of chain ${printable(witness.chain)}`;
    if (witness.seq >= prunedUpTo(witness.chain, prunings)) {
      report.faults.push(`${witness.source} names ${place}, which is not in this log.`);
    } else if (!witness.afterCrash) {
      report.notes.push(`${witness.source} names ${place}, which "acle audit prune" removed.`);
    }
  }
  return report;
}

/** How many of a chain's first entries are on record as pruned. */
function prunedUpTo(id: string, prunings: readonly Pruning[]): number {
  return prunings.reduce((most, { before, kept }) => {
    const first = own(kept, id) ?? (Date.parse(startOf(id)) < before ? Infinity : 0);
    return typeof first === 'number' ? Math.max(most, first) : most;
  }, 0);
}

/** Gates may start, stop and recover meanwhile. In this order none is taken for a cut chain. */
async function survey(
  folder: string,
): Promise<{ chains: ChainFiles[]; writers: Map<string, WriterState> }> {
  const before = new Set((await listChains(folder)).map(({ id }) => id));
  const writers = await openChains(folder);
  const chains = await listChains(folder);
  for (const { id } of chains) if (!before.has(id)) writers.set(id, 'running');
  return { chains, writers };
}

function judge(
  id: string,
  check: ChainCheck,
  { writer, recovery }: Ending,
  partial: boolean,
  report: Verification,
): void {
  report.entries += check.entries;
  if (check.fault !== undefined) {
    report.faults.push(check.fault);
    return;
  }
  report.unsigned += check.unsigned;
  if (writer === 'running') return;
  report.unknown += check.unfinished.size;
  const torn = check.torn && `${check.torn.path}:${check.torn.number}`;
  if (torn) report.notes.push(`${torn}: The last line is torn, and was left out.`);
  if (recovery?.torn) {
    report.notes.push(`Chain ${id} had a torn last line, kept in ${printable(recovery.torn)}.`);
  }
  if (check.stopped) return;
  if (writer ?? recovery) {
    const doubt = 'Only a checkpoint or receipt kept elsewhere can show that its end is all there.';
    report.notes.push(`The gate of chain ${id} did not stop in order. ${doubt}`);
  } else {
    const cause = `Chain ${id} has no last checkpoint, and no crash is on record.`;
    if (partial) report.notes.push(`${cause} It may go on elsewhere.`);
    else report.faults.push(`${cause} Its tail was cut. If this is an extract, pass --partial.`);
  }
}
