import { open, truncate } from 'node:fs/promises';
import { basename, join } from 'node:path';

import type { SigningKey } from '../../src/core/identity/keys.js';
import { digestBytes } from '../../src/core/json/digest.js';
import type { JsonObject } from '../../src/core/json/json.js';
import { createFile } from '../../src/core/storage/write-file.js';
import { dayOf, linesOf, listChains } from './files.js';
import { MAX_LINE_BYTES, opensNewer, parseEntry } from './format.js';
import { checkMac } from './keyed.js';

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
