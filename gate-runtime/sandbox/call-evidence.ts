import { existsSync, readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { homedir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { orUndefined } from '../../src/core/errors/errors.js';
import { namesIn } from '../../src/core/platform/disk.js';
import { isWithin } from '../../src/core/platform/paths.js';
import { entryAt, filesAt, inRealFolder, TICK_MS } from './paths.js';
import { mayRunLater } from './runs-later.js';

const SAMPLE_MS = 25;
const MAX_CHANGES = 1000;
/** What a server's processes may say to each other while they write a file. */
const SLACK_BYTES = 256;

/** How many bytes a sandbox has written so far: anywhere but to the gate, and to a disk. */
export interface Written {
  readonly anywhere: number;
  readonly toDisk: number;
}

/** Adds up the kernel's counters. Those of a process that has ended pass to its parent. */
export function writtenBy(init: number, outputs: readonly Socket[]): Written {
  const sentToGate = outputs.reduce((sum, { bytesRead }) => sum + bytesRead, 0);
  const proc = `/proc/${init}/root/proc`;
  const counters = namesIn(proc)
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

  /** Whether the sandbox wrote enough bytes for this path, at the moment when it was written. */
  mayHaveWritten(path: string): boolean {
    const { size, anywhere } = this.#writtenWith([path]);
    return anywhere >= Math.max(1, size);
  }

  /** Whether what the sandbox wrote at that moment is these paths, and next to nothing else. */
  wroteJust(paths: readonly string[]): boolean {
    const { size, anywhere, toDisk } = this.#writtenWith(paths);
    // Node wakes its threads with writes of 8 bytes, and a read can dirty a file's access time.
    const mayBeWakeUps = anywhere % 8 === 0 && size % 8 !== 0;
    return (
      toDisk > 0 && size > 0 && !mayBeWakeUps && anywhere >= size && anywhere <= size + SLACK_BYTES
    );
  }

  /** Whether nothing changed but these paths, the folders above them and their temporary files. */
  changedOnly(paths: readonly string[]): boolean {
    return [...this.#changes].every((change) =>
      paths.some((path) => change.startsWith(path) || isWithin(change, path)),
    );
  }

  /** The size of these paths, and what the sandbox wrote around the times when they were written. */
  #writtenWith(paths: readonly string[]): Written & { size: number } {
    const entries = paths.flatMap(filesAt).flatMap((file) => entryAt(file) ?? []);
    const times = entries.map(({ mtimeMs }) => mtimeMs);
    const [from, to] = [Math.min(...times) - 1, Math.max(...times) + TICK_MS];
    const before = this.#samples.findLast(({ at }) => at < from) ?? this.#samples[0];
    const after = this.#samples.find(({ at }) => at > to) ?? this.#samples.at(-1);
    const grown = (key: keyof Written): number => (after?.[key] ?? 0) - (before?.[key] ?? 0);
    const size = entries.reduce((sum, entry) => sum + entry.size, 0);
    return { size, anywhere: grown('anywhere'), toDisk: grown('toDisk') };
  }

  #sample(): void {
    const now = { ...this.written(), at: Date.now() };
    // Of a run of equal samples, only the first and the last say anything.
    const run = this.#samples.slice(-2).filter(({ anywhere }) => anywhere === now.anywhere);
    if (run.length === 2) this.#samples.pop();
    this.#samples.push(now);
  }
}

/**
 * The text and each of its words, read as paths. A word counts by its last name alone if acle can't
 * tell which folder it leads to: a relative one may pass a link, and a server may respell a name.
 */
function pathsIn(text: string): string[] {
  return [...(text.length < 4096 ? [text] : []), ...text.split(/[\s"'`<>()[\],;=&|]+/)]
    .map((word) => join(word.replace(/^file:\/\//, '').replace(/^~(?=\/)/, homedir)))
    .map((word) => word.replace(/^(\.\.\/|\$\{?\w+\}?\/)+|\/$/g, ''))
    .map((it) => (it.startsWith('/') && existsSync(dirname(it)) ? inRealFolder(it) : basename(it)))
    .map((word) => word.normalize());
}
