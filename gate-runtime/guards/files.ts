import type { ObservedFiles } from '../../src/core/receipt/receipt.js';
import type { FileAccess } from '../sandbox/options.js';
import { isOptionalSetting } from '../sandbox/system.js';
import type { TraceMark } from '../sandbox/trace-marks.js';

/** A receipt travels with its result, so each of its lists is bounded. */
const MAX_PATHS = 200;
const MAX_PATH_LENGTH = 400;
const MAX_REPORTS = 1000;

/** What the server did with files while one call ran. */
export class FileRecord {
  isComplete = true;
  readonly #paths = { read: new Set<string>(), write: new Set<string>() };
  readonly #undeclared = new Map<string, ObservedFiles['undeclared'][number]>();

  note({ path: whole, mode, allowed }: FileAccess): void {
    const path = whole.slice(0, MAX_PATH_LENGTH);
    const list = allowed ? this.#paths[mode] : this.#undeclared;
    const key = allowed ? path : `${mode} ${path}`;
    if (list.size >= MAX_PATHS && !list.has(key)) this.isComplete = false;
    else if (allowed) this.#paths[mode].add(key);
    else this.#undeclared.set(key, { path, mode });
  }

  observed(exact: boolean): ObservedFiles {
    const { read, write } = this.#paths;
    return {
      ...{ read: [...read].sort(), written: [...write].sort() },
      ...{ undeclared: [...this.#undeclared.values()] },
      ...{ exact, complete: this.isComplete },
    };
  }
}

/** Shares out the trace of one instance among its calls. */
export class FileMonitor {
  readonly #records = new Set<FileRecord>();
  readonly #reported = new Set<string>();
  #mark: TraceMark | undefined;

  /** `onUndeclared` is told of each distinct attempt once, during a call or between calls. */
  constructor(
    private readonly onUndeclared: (access: FileAccess) => void,
    private readonly onTooMany?: (limit: number) => void,
  ) {}

  readonly onTrace = (mark: TraceMark): void => void (this.#mark = mark);

  readonly onFile = (access: FileAccess): void => {
    if (!access.allowed && access.mode === 'read' && isOptionalSetting(access.path)) return;
    for (const record of this.#records) record.note(access);
    const key = `${access.mode} ${access.path}`;
    if (access.allowed || this.#reported.has(key) || this.#reported.size >= MAX_REPORTS) return;
    this.#reported.add(key);
    this.onUndeclared(access);
    if (this.#reported.size === MAX_REPORTS) this.onTooMany?.(MAX_REPORTS);
  };

  /** The trace trails the server, so a record begins and ends at a mark that is put into it. */
  async resume(record: FileRecord): Promise<void> {
    const isMarked = await this.#mark?.(() => this.#records.add(record));
    if (!isMarked) record.isComplete = false;
  }

  async pause(record: FileRecord): Promise<void> {
    const isMarked = await this.#mark?.(() => this.#records.delete(record));
    this.#records.delete(record);
    if (!isMarked) record.isComplete = false;
  }
}
