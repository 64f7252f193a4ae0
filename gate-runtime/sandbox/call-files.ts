import { closeSync, fstatSync, openSync, statfsSync } from 'node:fs';

import { type AcleError, messageOf } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import {
  isArray,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
} from '../../src/core/json/json.js';
import { largeValue, weightOf } from '../../src/core/json/large.js';
import { withNote } from '../../src/core/mcp/acle-meta.js';
import type { Answer } from '../../src/core/mcp/message.js';
import { TurnCache } from '../../src/core/platform/turn.js';
import type { Home } from '../../src/core/storage/home.js';
import { HomeFiles } from './home-files.js';
import { O_PATH } from './paths.js';
import type { PrivateHome } from './private-home.js';
import type { CallTexts, PrivateFolder, SavedFiles } from './saved-files.js';
import type { WriteGuard } from './write-guard.js';

/** A server may write a file some time after the answer that names it. */
const LATE = { calls: 16, bytes: 4 * 1024 * 1024, largeMs: 10_000, checkMs: 1000 };
/** Many servers report a failure as an ordinary result. */
const READS_AS_FAILURE =
  /^(\w+ )?error\b|\b((error|warning|fatal):|cannot) [^\n]{0,400}(resource busy|read-only file system)/i;

/** What a sandbox does about the files that one call writes. */
export interface CallFiles {
  /** Must settle before the server hears of the call. */
  resume(): Promise<unknown> | undefined;
  /** Gives the failure that the call has earned, if it made a file that would run unconfined. */
  pause(): Promise<AcleError | undefined>;
  /** Keeps what the call saved, and adds notes on that and on the writes that were refused. */
  finish(answer: Answer, manifestName: string): Promise<Answer>;
}

interface SandboxFilesOptions {
  readonly init: number;
  /** The folders that are held in memory, and vanish with the sandbox. */
  readonly scratch: readonly string[];
  /** The host's own paths. */
  readonly shared: readonly string[];
  readonly privateHome: PrivateHome | undefined;
  readonly guard: WriteGuard | undefined;
  readonly home: Home;
  readonly log: Log;
}

/** Looks after the files of one sandbox's calls. */
export class SandboxFiles {
  readonly #folders: (PrivateFolder & { usage: string })[];
  readonly #timer = setInterval(() => void this.#keepLate(), LATE.checkMs).unref();
  readonly #recent: (CallTexts & { bytes: number; endedAt: number })[] = [];
  #saved: Promise<SavedFiles> | undefined;
  #checkedAt = 0;
  readonly #looks = new TurnCache<'usage', number>();

  constructor(private readonly options: SandboxFilesOptions) {
    this.#folders = options.scratch.map((at) => {
      const descriptor = openSync(`/proc/${options.init}/root${at}`, O_PATH);
      const [device, usage] = [fstatSync(descriptor).dev, usageOf(descriptor)];
      return { at, descriptor, device, usage, usageChangedAt: 0 };
    });
  }

  readonly of = (args: JsonObject): CallFiles => {
    const [since, asked] = [Date.now(), (): string[] => textsIn(args)];
    const stale: string[] = [];
    const { privateHome, shared } = this.options;
    const inHome =
      privateHome?.folder === undefined ? undefined : new HomeFiles(privateHome, shared);
    let running: ReturnType<WriteGuard['during']> | undefined;
    let failure: AcleError | undefined;
    return {
      resume: () => (running ??= this.options.guard?.during(asked)),
      pause: async () => {
        const ending = running;
        running = undefined;
        const outcome = ending && (await (await ending)());
        stale.push(...(outcome?.stale ?? []));
        return (failure ??= outcome?.failure);
      },
      finish: async (answer, manifestName) => {
        const { result, error } = answer;
        const isWrapped = manifestName.startsWith('local.wrap/');
        const unsaved = inHome?.failure(asked, isWrapped);
        if (unsaved) throw unsaved;
        const hasFailed = result === undefined || result['isError'] === true;
        const parts = result ? result['content'] : [{ text: error['message'] }];
        const failures = (isArray(parts) ? parts : [])
          .map((part) => objectOf(part)['text'])
          .filter((text) => typeof text === 'string')
          .filter((text) => hasFailed || (text.length < 4000 && READS_AS_FAILURE.test(text)));
        const saved = hasFailed
          ? undefined
          : await this.#keep(
              { since, asked, said: () => textsIn(result) },
              weightOf(args) + weightOf(result),
            );
        const isRefused = stale.length + failures.length > 0;
        const explain = isRefused ? (await import('./refused-write.js')).explain : undefined;
        const notes = [
          explain?.(stale, failures, isWrapped),
          saved,
          inHome?.noteOn([args, result].flatMap((it) => (mayNameDotPath(it) ? textsIn(it) : []))),
        ];
        return notes.filter((note) => note !== undefined).reduce(withNote, answer);
      },
    };
  };

  /** Keeps the last files of a server that has ended. */
  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.#keepLate({ isLast: true });
    // A server may exit right after the answer that names a file.
    setTimeout(() => {
      for (const { descriptor } of this.#folders.splice(0)) closeSync(descriptor);
    }, LATE.checkMs).unref();
  }

  async #keep(call: CallTexts, bytes: number): Promise<string | undefined> {
    const { since, asked, said } = call;
    this.#recent.push({ since, asked, said, bytes, endedAt: Date.now() });
    this.#trim();
    if (this.#looks.get('usage', () => this.#lastChange()) === 0) return undefined;
    const saved = await this.#load();
    await saved.keep([call]);
    return saved.takeNote();
  }

  /** The next result says where the copies are. So does the log, since there may be none. */
  async #keepLate({ isLast = false } = {}): Promise<void> {
    const { log } = this.options;
    this.#trim();
    const changedAt = this.#recent.length > 0 ? this.#lastChange() : 0;
    if (changedAt <= (isLast ? 0 : this.#checkedAt)) return;
    this.#checkedAt = changedAt;
    try {
      const note = await (await this.#load()).keep([...this.#recent]);
      if (note !== undefined) log.warn(note);
    } catch (error) {
      log.warn(messageOf(error));
    }
  }

  /** Each recent call keeps its arguments and result in memory, so a large one stays only briefly. */
  #trim(): void {
    const recent = this.#recent;
    const isOver = (): boolean => recent.reduce((sum, { bytes }) => sum + bytes, 0) > LATE.bytes;
    while (recent.length > LATE.calls) recent.shift();
    while (isOver()) {
      if (recent.length === 1 && Date.now() - (recent[0]?.endedAt ?? 0) < LATE.largeMs) return;
      recent.shift();
    }
  }

  /** When the private folders were last seen to grow or shrink, or 0 if they never have. */
  #lastChange(): number {
    for (const folder of this.#folders) {
      const usage = usageOf(folder.descriptor);
      if (usage !== folder.usage) Object.assign(folder, { usage, usageChangedAt: Date.now() });
    }
    return Math.max(0, ...this.#folders.map((it) => it.usageChangedAt));
  }

  #load(): Promise<SavedFiles> {
    return (this.#saved ??= import('./saved-files.js').then(
      ({ SavedFiles }) => new SavedFiles(this.#folders, this.options.home),
    ));
  }
}

function usageOf(descriptor: number): string {
  const { bfree, ffree } = statfsSync(`/proc/self/fd/${descriptor}`);
  return `${bfree} ${ffree}`;
}

/** Saves the walk of a large value, whose text is at hand. */
function mayNameDotPath(value: Json | undefined): boolean {
  return largeValue(value)?.text.includes('/.') ?? true;
}

function textsIn(value: Json | undefined): string[] {
  if (typeof value === 'string') return [value];
  return isArray(value) || isObject(value) ? Object.values(value).flatMap(textsIn) : [];
}
