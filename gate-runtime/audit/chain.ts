import { closeSync, fdatasync, fsyncSync, ftruncateSync, openSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';

import type { Clock } from '../../src/core/base/clock.js';
import { digestBytes, randomId } from '../../src/core/base/digest.js';
import { AcleError } from '../../src/core/base/errors.js';
import type { Home } from '../../src/core/base/home.js';
import { type JsonObject, stringifyJson } from '../../src/core/base/json.js';
import { reasonOf } from '../../src/core/base/user-file.js';

const syncData = promisify(fdatasync);

// eslint-disable-next-line @typescript-eslint/consistent-type-definitions -- It must be a JsonObject.
export type Place = {
  readonly chain: string;
  readonly seq: number;
  /** The digest of the entry's line, which the next entry holds as `prev`. */
  readonly hash: string;
};

/**
 * One gate process's audit log: JSON Lines, each holding the digest of the line before. Every
 * process has its own file, so those that share a home never fork a chain.
 */
export class AuditChain {
  #seq = 0;
  #hash: string | undefined;
  #bytes = 0;
  #closed = false;
  #syncing: Promise<void> | undefined;
  #nextSync: Promise<void> | undefined;

  private constructor(
    private readonly id: string,
    private readonly path: string,
    private readonly file: number,
    private readonly clock: Clock,
  ) {}

  static async open(home: Home, about: JsonObject, clock: Clock): Promise<AuditChain> {
    const id = `${new Date(clock()).toISOString().replace(/[-:]|\.\d+/g, '')}-${randomId()}`;
    const folder = await home.folder('audit');
    const path = join(folder, `${id}.jsonl`);
    try {
      const chain = new AuditChain(id, path, openSync(path, 'wx', 0o600), clock);
      chain.append('start', { format: 1, chain: id, ...about });
      syncFolder(folder);
      return chain;
    } catch (error) {
      throw error instanceof AcleError ? error : unwritable(path, error);
    }
  }

  /** Hands an entry to the kernel, so that it survives the gate's death. */
  append(event: string, facts: JsonObject): Place {
    const time = new Date(this.clock()).toISOString();
    const line = stringifyJson({ seq: this.#seq, prev: this.#hash, time, event, ...facts });
    this.#write(Buffer.from(`${line}\n`));
    this.#hash = digestBytes(line);
    return { chain: this.id, seq: this.#seq++, hash: this.#hash };
  }

  /** Settles when all that was appended is on disk. Callers that wait together share one sync. */
  sync(): Promise<void> {
    if (this.#syncing) {
      const next = (): Promise<void> => {
        this.#nextSync = undefined;
        return this.#syncing ?? this.sync();
      };
      return (this.#nextSync ??= this.#syncing.then(next, next));
    }
    return (this.#syncing = syncData(this.file)
      .catch((error: unknown) => Promise.reject(unwritable(this.path, error)))
      .finally(() => (this.#syncing = undefined)));
  }

  async close(): Promise<void> {
    try {
      this.append('stop', {});
      this.#closed = true;
      await this.sync();
    } finally {
      this.#closed = true;
      closeSync(this.file);
    }
  }

  /** A write that fails part-way is taken back, so the chain goes on once there is room again. */
  #write(bytes: Buffer): void {
    if (this.#closed) throw new AcleError('unreachable', 'The gate is shutting down.');
    try {
      for (let done = 0; done < bytes.length; ) {
        done += writeSync(this.file, bytes, done, bytes.length - done, this.#bytes + done);
      }
      this.#bytes += bytes.length;
    } catch (error) {
      ftruncateSync(this.file, this.#bytes);
      throw unwritable(this.path, error);
    }
  }
}

/** Makes the new file's name durable. Windows can't open a folder, and needs no such step. */
function syncFolder(folder: string): void {
  if (process.platform === 'win32') return;
  const handle = openSync(folder, 'r');
  fsyncSync(handle);
  closeSync(handle);
}

function unwritable(path: string, error: unknown): AcleError {
  const cause = `Can't write the audit log ${path}: ${reasonOf(error)}.`;
  return new AcleError('unreachable', `${cause} Calls are denied until that is fixed.`);
}
