import { readFileSync, readlinkSync } from 'node:fs';
import { readFile, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';

import { orUndefined } from '../../src/core/errors/errors.js';
import { digestJson } from '../../src/core/json/digest.js';
import { isAlive } from '../../src/core/platform/process.js';
import { isChainId, namesIn } from './files.js';

/*
 * A chain has a marker in `open/` from its start until it is closed or recovered, so finding
 * crashed chains costs nothing for the many that ended well.
 */

export const RENEW_MS = 30_000;
/** A writer whose process can't be seen from here counts as dead after this long in silence. */
const STALE_MS = 4 * RENEW_MS;

export type WriterState = 'running' | 'crashed';

/** Makes or renews this process's marker. */
export async function mark(folder: string, chain: string): Promise<void> {
  const [path, now] = [join(folder, 'open', chain), new Date()];
  await utimes(path, now, now).catch(() =>
    writeFile(path, `${pidSpace()} ${process.pid} ${birthOf(process.pid) ?? ''}\n`, {
      mode: 0o600,
    }),
  );
}

export async function unmark(folder: string, chain: string): Promise<void> {
  await rm(join(folder, 'open', chain), { force: true });
}

/** Every chain that was neither closed nor recovered. */
export async function openChains(folder: string): Promise<Map<string, WriterState>> {
  const states = new Map<string, WriterState>();
  for (const chain of (await namesIn(join(folder, 'open'))).filter(isChainId)) {
    const path = join(folder, 'open', chain);
    const marker = await Promise.all([readFile(path, 'utf8'), stat(path)]).catch(() => undefined);
    if (marker === undefined) continue;
    const [space, pid, birth] = marker[0].trim().split(' ');
    const silent = Date.now() - marker[1].mtimeMs > STALE_MS;
    const gone = space === pidSpace() && !isAlive(Number(pid));
    // A writer that is still there has only been stopped, or asleep.
    const isThere = space === pidSpace() && birth !== undefined && birth === birthOf(Number(pid));
    states.set(chain, (silent && !isThere) || gone ? 'crashed' : 'running');
  }
  return states;
}

/** When a process began, which tells it from a later one with its id. A zombie has none. */
function birthOf(pid: number): string | undefined {
  const fields = orUndefined(() =>
    readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1)?.split(' '),
  );
  return fields?.[0] === 'Z' ? undefined : fields?.[19];
}

/** Tells apart the machines, boots and containers in which one process id means different things. */
function pidSpace(): string {
  try {
    const boot = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8');
    return digestJson([boot, readlinkSync('/proc/self/ns/pid')]);
  } catch {
    return digestJson(hostname());
  }
}
