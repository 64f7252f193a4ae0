import { setTimeout as sleep } from 'node:timers/promises';

import { MAX_DISORDER_MS } from './format.js';
import { type ChainEntry, type Filter, history } from './history.js';

const POLL_MS = 1000;

/** As `history`, and then each new row once, until `signal` aborts. A call comes when it has ended. */
export async function* followHistory(
  folder: string,
  filter: Filter,
  signal: AbortSignal,
): AsyncGenerator<ChainEntry> {
  const latest = new Map<string, number>();
  let { since } = filter;
  do {
    const began = Date.now();
    const before = new Map(latest);
    for await (const row of history(folder, { ...filter, since })) {
      if (row['outcome'] === 'running') continue;
      // A call with no outcome comes when its chain has ended, and under its intent's number.
      const line = row['outcome'] === 'unknown' ? `${row.chain} unknown` : row.chain;
      if (row.seq <= (before.get(line) ?? -1)) continue;
      latest.set(line, Math.max(row.seq, latest.get(line) ?? -1));
      yield row;
    }
    since = Math.max(filter.since ?? 0, began - 3 * MAX_DISORDER_MS);
  } while (await sleep(POLL_MS, true, { signal }).catch(() => false));
}
