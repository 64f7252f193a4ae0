import { readdirSync, readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { homedir } from 'node:os';
import { basename, dirname, join } from 'node:path';

import { orUndefined } from '../../src/core/platform/disk.js';
import { follow } from '../../src/core/platform/links.js';
import { isWithin } from '../../src/core/platform/paths.js';
import { entryAt, filesAt } from './paths.js';
import { mayRunLater } from './runs-later.js';

const SAMPLE_MS = 25;
/** The kernel stamps files by a clock that lags by up to one tick. */
const TICK_MS = 10;
const MAX_CHANGES = 1000;

/** How many bytes a sandbox has written so far: anywhere but to the gate, and to a disk. */
export interface Written {
  readonly anywhere: number;
  readonly toDisk: number;
}

/** Adds up the kernel's counters. Those of a process that has ended pass to its parent. */
export function writtenBy(init: number, outputs: readonly Socket[]): Written {
  const sentToGate = outputs.reduce((sum, { bytesRead }) => sum + bytesRead, 0);
  const proc = `/proc/${init}/root/proc`;
  const counters = (orUndefined(() => readdirSync(proc)) ?? [])
    .filter((name) => /^\d+$/.test(name))
    .map((pid) => orUndefined(() => readFileSync(`${proc}/${pid}/io`, 'latin1')) ?? '');
  const total = (row: RegExp): number =>
    counters.reduce((sum, text) => sum + Number(row.exec(text)?.[1] ?? 0), 0);
  return { anywhere: total(/^wchar: (\d+)/m) - sentToGate, toDisk: total(/^write_bytes: (\d+)/m) };
}

/**
 * Linux doesn't say who wrote a file. This collects the signs that it was the server, in one call:
 * what the arguments name, when the sandbox wrote, and what else changed.
 */
export class CallEvidence {
  readonly #samples: (Written & { at: number })[] = [];
  readonly #changes = new Set<string>();
  readonly #timer = setInterval(() => this.#sample(), SAMPLE_MS).unref();
  #words: string[] | undefined;

  constructor(
    private readonly texts: () => readonly string[],
    private readonly written: () => Written,
  ) {
    this.#sample();
  }

  sawChange(path: string): void {
    if (this.#changes.size < MAX_CHANGES) this.#changes.add(path);
  }

  end(): void {
    clearInterval(this.#timer);
    this.#sample();
  }

  /** Whether an argument, or a word in one, names this path or a file in it that has changed. */
  names(path: string): boolean {
    this.#words ??= this.texts().flatMap(pathsIn);
    // Moving a folder to `.claude` also makes `.claude/settings.json`.
    const above = mayRunLater(basename(dirname(path))) ? [dirname(path)] : [];
    const start = (this.#samples[0]?.at ?? 0) - TICK_MS;
    const spellings = [path, ...above, ...filesAt(path)]
      .filter((it) => (entryAt(it)?.ctimeMs ?? 0) >= start)
      .map((it) => it.normalize());
    return this.#words.some((word) =>
      spellings.some((it) => (word.startsWith('/') ? it === word : it.endsWith(`/${word}`))),
    );
  }

  /** Whether the sandbox wrote enough bytes, at the moment when this path was last written. */
  mayHaveWritten(path: string, { toDisk = false } = {}): boolean {
    const entries = filesAt(path).flatMap((file) => entryAt(file) ?? []);
    const [newest] = entries.sort((a, b) => b.mtimeMs - a.mtimeMs);
    if (newest === undefined) return false;
    const before = this.#samples.findLast(({ at }) => at < newest.mtimeMs - 1) ?? this.#samples[0];
    const after =
      this.#samples.find(({ at }) => at > newest.mtimeMs + TICK_MS) ?? this.#samples.at(-1);
    if (before === undefined || after === undefined) return false;
    const isEnough = after.anywhere - before.anywhere >= Math.max(1, newest.size);
    return isEnough && (!toDisk || after.toDisk > before.toDisk);
  }

  /** Whether nothing changed but these paths, the folders above them and their temporary files. */
  changedOnly(paths: readonly string[]): boolean {
    return [...this.#changes].every((change) =>
      paths.some((path) => change.startsWith(path) || isWithin(change, path)),
    );
  }

  #sample(): void {
    const now = { ...this.written(), at: Date.now() };
    // Of a run of equal samples, only the first and the last say anything.
    const run = this.#samples.slice(-2).filter(({ anywhere }) => anywhere === now.anywhere);
    if (run.length === 2) this.#samples.pop();
    this.#samples.push(now);
  }
}

/** The text and each of its words, read as paths. */
function pathsIn(text: string): string[] {
  return [...(text.length < 4096 ? [text] : []), ...text.split(/[\s"'`<>()[\],;=&|]+/)]
    .map((word) => join(word.replace(/^file:\/\//, '').replace(/^~(?=\/)/, homedir)))
    .map((word) => word.replace(/^(\.\.\/|\$\{?\w+\}?\/)+|\/$/g, ''))
    .map((it) => (it.startsWith('/') ? join(follow(dirname(it)).real, basename(it)) : it))
    .map((word) => word.normalize());
}
