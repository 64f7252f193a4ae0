import { posix } from 'node:path';

import { newerError } from '../../src/core/config/format-version.js';
import { isArray, type Json, textOf } from '../../src/core/json/json.js';
import type { Home } from '../../src/core/storage/home.js';
import { auditFolder, type ChainFiles, type Line, linesOf, listChains, startOf } from './files.js';
import { type Entry, MAX_DISORDER_MS, opensNewer, parseEntry } from './format.js';
import { openChains } from './recovery.js';
import { seek } from './seek.js';

export type ChainEntry = Entry & { readonly chain: string };

/**
 * Every entry of a home's audit log, chain by chain, oldest chain first. Nothing is verified, and
 * a line that is no entry is passed over.
 */
export async function* readAudit(home: Home): AsyncGenerator<ChainEntry> {
  for (const chain of await listChains(auditFolder(home))) yield* readChain(chain);
}

/** If `sinceOf` gives a time for a file, most of its earlier entries are left out, and no later one. */
async function* readChain(
  { id, segments }: ChainFiles,
  sinceOf?: () => number | undefined,
): AsyncGenerator<ChainEntry> {
  for (const path of segments) {
    const since = sinceOf?.();
    const start = since === undefined ? 0 : await seek(path, since);
    if (start === undefined) continue;
    if (start > 0) await checkFormatOf(path);
    for await (const line of linesOf([path], start)) {
      if (start === 0 && line.number === 1) checkFormat(line);
      const entry = line.whole ? parseEntry(line.bytes) : undefined;
      if (entry) yield { ...entry, chain: id };
    }
  }
}

async function checkFormatOf(path: string): Promise<void> {
  for await (const first of linesOf([path])) {
    checkFormat(first);
    return;
  }
}

function checkFormat({ bytes, path }: Line): void {
  if (!opensNewer(bytes)) return;
  throw newerError(path, "Upgrade acle, or move that chain's files out of the folder.");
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
  /** Its manifest's name, or its name in the configuration. */
  readonly server?: string | undefined;
  readonly object?: string | undefined;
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
        await advance(rowsOf(chain, writers.get(chain.id) === 'running', filter.since));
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

async function* rowsOf(
  chain: ChainFiles,
  running: boolean,
  since: number | undefined,
): AsyncGenerator<ChainEntry> {
  const intents = new Map<string | undefined, ChainEntry>();
  const earlier = since === undefined ? undefined : new EarlierIntents(chain, since);
  // A call's outcome may have an earlier time than its intent, if the clock was set back.
  const sinceOf = (): number | undefined =>
    [...intents.values()].some(({ time }) => Date.parse(time) >= (since ?? 0)) ? undefined : since;
  for await (const { prev, mac, ...entry } of readChain(chain, sinceOf)) {
    const call = textOf(entry, 'call');
    if (entry.event === 'intent') {
      intents.set(call, entry);
    } else if (entry.event === 'outcome') {
      const isWanted = Date.parse(entry.time) >= (since ?? 0);
      const intent = intents.get(call) ?? (isWanted ? await earlier?.find(call) : undefined);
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

/** The calls that were under way at a time. It looks back only as far as the one asked for. */
class EarlierIntents {
  #open = new Map<string | undefined, ChainEntry>();
  #spanMs = 0;

  constructor(
    private readonly chain: ChainFiles,
    private readonly time: number,
  ) {}

  async find(call: string | undefined): Promise<ChainEntry | undefined> {
    const begun = Date.parse(startOf(this.chain.id));
    while (!this.#open.has(call) && this.#spanMs < Infinity) {
      this.#spanMs = this.time - this.#spanMs < begun ? Infinity : 4 * this.#spanMs || 60_000;
      await this.#read(this.#spanMs < Infinity ? this.time - this.#spanMs : undefined);
    }
    return this.#open.get(call);
  }

  async #read(from: number | undefined): Promise<void> {
    this.#open = new Map();
    for (const path of this.chain.segments) {
      for await (const { prev, mac, ...entry } of readChain(
        { ...this.chain, segments: [path] },
        () => from,
      )) {
        if (Date.parse(entry.time) >= this.time + MAX_DISORDER_MS) break;
        if (entry.event === 'intent') this.#open.set(textOf(entry, 'call'), entry);
        const isOver = entry.event === 'outcome' && Date.parse(entry.time) < this.time;
        if (isOver) this.#open.delete(textOf(entry, 'call'));
      }
    }
  }
}

function matches(
  row: ChainEntry,
  { since, until, outcome, server, subject, object, ...exact }: Filter,
): boolean {
  if (server !== undefined && row['server'] !== server && row['route'] !== server) return false;
  if (subject !== undefined && row['subject'] !== subject && row['name'] !== subject) return false;
  if (object !== undefined && !namesObject(row['object'], object)) return false;
  if (since !== undefined && Date.parse(row.time) < since) return false;
  if (until !== undefined && Date.parse(textOf(row, 'began') ?? row.time) > until) return false;
  if (outcome !== undefined && row['outcome'] !== outcome && row['code'] !== outcome) return false;
  return Object.entries<string | undefined>(exact).every(
    ([name, value]) => value === undefined || row[name] === value,
  );
}

/** A caller may spell one path in many ways, and must not drop out of an answer by it. */
function namesObject(logged: Json | undefined, wanted: string): boolean {
  if (isArray(logged)) return logged.some((item) => namesObject(item, wanted));
  if (typeof logged !== 'string') return logged !== undefined && JSON.stringify(logged) === wanted;
  return posix.join(logged, '.') === posix.join(wanted, '.');
}
