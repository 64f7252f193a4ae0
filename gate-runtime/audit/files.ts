import { createReadStream } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';

import { reasonOf } from '../../src/core/config/user-file.js';
import { AcleError, systemCode } from '../../src/core/errors/errors.js';
import { randomId } from '../../src/core/json/digest.js';
import type { Home } from '../../src/core/storage/home.js';
import { MAX_LINE_BYTES } from './format.js';

const CHAIN = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z-[0-9a-f-]{36}$/;
const SEGMENT = /^(.+)\.(\d{4,})\.jsonl$/;
const NEWLINE = 10;

export interface ChainFiles {
  readonly id: string;
  /** Paths, oldest first. */
  readonly segments: readonly string[];
}

export interface Line {
  readonly bytes: Buffer;
  readonly path: string;
  readonly number: number;
  /** False at the end of a file that has no last line break, and for a line beyond all bounds. */
  readonly whole: boolean;
}

export function auditFolder(home: Home): string {
  return join(home.root, 'audit');
}

export function newChainId(now: number): string {
  return `${new Date(now).toISOString().replace(/[-:]|\.\d+/g, '')}-${randomId()}`;
}

export function isChainId(name: string): boolean {
  return CHAIN.test(name);
}

/** The second in which a chain began, written as entries write times. */
export function startOf(id: string): string {
  return id.replace(CHAIN, '$1-$2-$3T$4:$5:$6.000Z');
}

/** A chain stays in the folder of the day on which it began. */
export function dayOf(id: string): string {
  return startOf(id).slice(0, 10);
}

export function segmentPath(folder: string, id: string, index: number): string {
  return join(folder, dayOf(id), `${id}.${String(index).padStart(4, '0')}.jsonl`);
}

/** The chains in a folder and in its day folders, oldest first. */
export async function listChains(folder: string): Promise<ChainFiles[]> {
  const days = (await namesIn(folder)).filter((name) => /^\d{4}-\d\d-\d\d$/.test(name));
  const found = new Map<string, { index: number; path: string }[]>();
  for (const place of [folder, ...days.map((day) => join(folder, day))]) {
    for (const name of await namesIn(place)) {
      const [, id = '', index] = SEGMENT.exec(name) ?? [];
      if (!isChainId(id)) continue;
      const part = { index: Number(index), path: join(place, name) };
      if (!found.get(id)?.push(part)) found.set(id, [part]);
    }
  }
  return [...found]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([id, parts]) => ({
      id,
      segments: parts.sort((a, b) => a.index - b.index).map(({ path }) => path),
    }));
}

/** Empty if there is no such folder. */
export async function namesIn(folder: string): Promise<string[]> {
  try {
    return await readdir(folder);
  } catch (error) {
    if (systemCode(error) === 'ENOENT') return [];
    throw unreadable(folder, error);
  }
}

/**
 * The lines of some files, as the bytes that were hashed. It holds one chunk at a time. With
 * `start`, each file is read and numbered from that byte on.
 */
export async function* linesOf(paths: readonly string[], start = 0): AsyncGenerator<Line> {
  for (const path of paths) {
    let [rest, number]: [Buffer, number] = [Buffer.alloc(0), 0];
    try {
      for await (const chunk of createReadStream(path, { start }) as AsyncIterable<Buffer>) {
        rest = Buffer.concat([rest, chunk]);
        for (let end; (end = rest.indexOf(NEWLINE)) >= 0; rest = rest.subarray(end + 1)) {
          yield { bytes: rest.subarray(0, end), path, number: (number += 1), whole: true };
        }
        if (rest.length <= MAX_LINE_BYTES) continue;
        yield { bytes: rest, path, number: number + 1, whole: false };
        rest = Buffer.alloc(0);
      }
    } catch (error) {
      throw unreadable(path, error);
    }
    if (rest.length > 0) yield { bytes: rest, path, number: number + 1, whole: false };
  }
}

function unreadable(path: string, error: unknown): AcleError {
  const cause = `Can't read the audit log ${path}: ${reasonOf(error)}.`;
  return new AcleError('input_unreadable', `${cause} Check the path, and run as the gate's user.`);
}
