import { readFileSync, readlinkSync } from 'node:fs';
import { open, readFile, rm, stat, truncate, utimes, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { basename, join } from 'node:path';

import { orUndefined } from '../../src/core/errors/errors.js';
import type { SigningKey } from '../../src/core/identity/keys.js';
import { digestBytes, digestJson } from '../../src/core/json/digest.js';
import type { JsonObject } from '../../src/core/json/json.js';
import { isAlive } from '../../src/core/platform/process.js';
import { createFile } from '../../src/core/storage/write-file.js';
import { dayOf, isChainId, linesOf, listChains, namesIn } from './files.js';
import { MAX_LINE_BYTES, opensNewer, parseEntry } from './format.js';
import { checkMac } from './keyed.js';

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

/**
 * Moves a crashed chain's torn last line aside, and says where the chain ends and whether the MAC
 * there holds. It is safe for several processes to do so at once. A newer acle's chain is left to
 * it, and gives nothing.
 */
export async function recoverChain(
  folder: string,
  chain: string,
  gateKey: SigningKey,
): Promise<JsonObject | undefined> {
  const files = (await listChains(join(folder, dayOf(chain)))).find(({ id }) => id === chain);
  if (await isNewerChain(files?.segments ?? [])) return undefined;
  let torn: JsonObject | undefined;
  // A crash just after a rotation leaves the newest file with no whole line.
  for (const path of files?.segments.toReversed() ?? []) {
    const { line, rest, restAt } = await readEnd(path);
    if (rest.length > 0) {
      await createFile(`${path}.torn`, rest, 0o600);
      await truncate(path, restAt);
      torn = { file: `${basename(path)}.torn`, bytes: rest.length, digest: digestBytes(rest) };
    }
    const seq = parseEntry(line)?.seq;
    if (seq === undefined) continue;
    const end = { seq, hash: digestBytes(line), mac: checkMac(line, gateKey) };
    return { crashed: chain, end, torn };
  }
  return { crashed: chain, torn };
}

async function isNewerChain(segments: readonly string[]): Promise<boolean> {
  for await (const { bytes } of linesOf(segments)) return opensNewer(bytes);
  return false;
}

/** A file's last whole line, and whatever follows it. */
async function readEnd(path: string): Promise<{ line: Buffer; rest: Buffer; restAt: number }> {
  const file = await open(path);
  try {
    const { size } = await file.stat();
    const from = Math.max(0, size - 2 * MAX_LINE_BYTES - 2);
    const { buffer, bytesRead } = await file.read(Buffer.alloc(size - from), 0, size - from, from);
    const tail = buffer.subarray(0, bytesRead);
    const end = tail.lastIndexOf('\n') + 1;
    const whole = tail.subarray(0, Math.max(0, end - 1));
    const line = whole.subarray(whole.lastIndexOf('\n') + 1);
    return { line, rest: tail.subarray(end), restAt: from + end };
  } finally {
    await file.close();
  }
}
