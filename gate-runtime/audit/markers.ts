import { readFileSync, readlinkSync } from 'node:fs';
import { readFile, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';

import { systemCode } from '../../src/core/errors/errors.js';
import { digestJson } from '../../src/core/json/digest.js';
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
    writeFile(path, `${pidSpace()} ${process.pid}\n`, { mode: 0o600 }),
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
    const [space, pid] = marker[0].split(' ');
    const silent = Date.now() - marker[1].mtimeMs > STALE_MS;
    const gone = space === pidSpace() && !exists(Number(pid));
    states.set(chain, silent || gone ? 'crashed' : 'running');
  }
  return states;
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

function exists(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return systemCode(error) !== 'ESRCH';
  }
}
