import { newerError } from '../../src/core/config/format-version.js';
import { textOf } from '../../src/core/json/json.js';
import type { Home } from '../../src/core/storage/home.js';
import { auditFolder, type ChainFiles, linesOf, listChains, startOf } from './files.js';
import { type Entry, opensNewer, parseEntry } from './format.js';
import { openChains } from './recovery.js';

export type ChainEntry = Entry & { readonly chain: string };

/**
 * Every entry of a home's audit log, chain by chain, oldest chain first. Nothing is verified, and
 * a line that is no entry is passed over.
 */
export async function* readAudit(home: Home): AsyncGenerator<ChainEntry> {
  for (const chain of await listChains(auditFolder(home))) yield* readChain(chain);
}

async function* readChain({ id, segments }: ChainFiles): AsyncGenerator<ChainEntry> {
  for await (const { bytes, whole, path, number } of linesOf(segments)) {
    if (number === 1 && opensNewer(bytes)) {
      throw newerError(path, "Upgrade acle, or move that chain's files out of the folder.");
    }
    const entry = whole ? parseEntry(bytes) : undefined;
    if (entry) yield { ...entry, chain: id };
  }
}

/** Each chain's newest checkpoint, to keep somewhere else. */
export async function latestCheckpoints(folder: string): Promise<string[]> {
  const found: string[] = [];
  for (const { id, segments } of await listChains(folder)) {
    let latest: string | undefined;
    // The newest file may have been made a moment ago, and still be empty.
    for await (const entry of readChain({ id, segments: segments.slice(-2) })) {
      if (entry.event === 'checkpoint') latest = textOf(entry, 'jws');
    }
    if (latest !== undefined) found.push(latest);
  }
  return found;
}

export interface Filter {
  /** Milliseconds since the epoch. */
  readonly since?: number | undefined;
  readonly until?: number | undefined;
  readonly subject?: string | undefined;
  readonly tool?: string | undefined;
  /** An outcome, or the code of a denial. */
  readonly outcome?: string | undefined;
  readonly event?: string | undefined;
}

/**
 * What happened, over all chains in order of time. A call's intent and outcome come as one `call`
 * when it ends; one that never did comes at the end of its chain, as `unknown` or `running`.
 */
export async function* history(folder: string, filter: Filter): AsyncGenerator<ChainEntry> {
  const chains = await listChains(folder);
  const writers = await openChains(folder);
  const waiting = chains.filter(({ id }) => !(Date.parse(startOf(id)) > (filter.until ?? NaN)));
  waiting.reverse();
  // Only chains that overlap in time are open at once.
  const heads: { row: ChainEntry; rest: AsyncGenerator<ChainEntry> }[] = [];
  const advance = async (rest: AsyncGenerator<ChainEntry>): Promise<void> => {
    const next = await rest.next();
    if (next.done) return;
    const at = heads.findLastIndex(({ row }) => row.time <= next.value.time);
    heads.splice(at + 1, 0, { row: next.value, rest });
  };
  try {
    for (;;) {
      const [chain, first] = [waiting.at(-1), heads[0]];
      if (chain && (first === undefined || startOf(chain.id) <= first.row.time)) {
        waiting.pop();
        await advance(rowsOf(chain, writers.get(chain.id) === 'running'));
      } else if (first) {
        if (matches(first.row, filter)) yield first.row;
        heads.shift();
        await advance(first.rest);
      } else return;
    }
  } finally {
    for (const { rest } of heads) await rest.return(undefined);
  }
}

async function* rowsOf(chain: ChainFiles, running: boolean): AsyncGenerator<ChainEntry> {
  const intents = new Map<string | undefined, ChainEntry>();
  for await (const { prev, mac, ...entry } of readChain(chain)) {
    const call = textOf(entry, 'call');
    if (entry.event === 'intent') {
      intents.set(call, entry);
    } else if (entry.event === 'outcome') {
      const intent = intents.get(call);
      intents.delete(call);
      yield { ...intent, ...entry, event: 'call', began: intent?.time };
    } else if (entry.event === 'denial') {
      yield { ...entry, outcome: 'denied' };
    } else if (entry.event === 'approval' || entry.event === 'egress') {
      yield { ...entry, outcome: textOf(entry, 'verdict') };
    } else if (entry.event !== 'checkpoint') {
      yield entry;
    }
  }
  const outcome = running ? 'running' : 'unknown';
  for (const intent of intents.values()) {
    yield { ...intent, event: 'call', began: intent.time, outcome };
  }
}

function matches(row: ChainEntry, { since, until, outcome, ...exact }: Filter): boolean {
  if (since !== undefined && Date.parse(row.time) < since) return false;
  if (until !== undefined && Date.parse(textOf(row, 'began') ?? row.time) > until) return false;
  if (outcome !== undefined && row['outcome'] !== outcome && row['code'] !== outcome) return false;
  return Object.entries<string | undefined>(exact).every(
    ([name, value]) => value === undefined || row[name] === value,
  );
}
