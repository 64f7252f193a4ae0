import {
  closeSync,
  fdatasync,
  fdatasyncSync,
  fstatSync,
  ftruncateSync,
  openSync,
  readSync,
  rmSync,
  statSync,
  writeFileSync,
  writeSync,
} from 'node:fs';
import { open } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';

const syncData = promisify(fdatasync);

export type Damage = 'removed' | 'replaced' | 'cut';

/** One file of a chain. It holds whole lines only, whatever fails. */
export class Segment {
  readonly #file: number;
  #bytes = 0;
  #ragged = false;
  /** A failed sync may drop these from the kernel's cache, and the next one would not notice. */
  readonly #unsynced: { bytes: Buffer; at: number }[] = [];
  #mustRewrite = false;
  #named = false;
  #syncing: Promise<void> | undefined;
  #nextSync: Promise<void> | undefined;

  constructor(readonly path: string) {
    this.#file = openSync(path, 'wx+', 0o600);
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** A write that fails part-way is taken back, so the chain goes on once there is room again. */
  write(bytes: Buffer): void {
    this.#trim();
    try {
      this.#writeAt(bytes, this.#bytes);
    } catch (error) {
      this.#ragged = true;
      this.#trim();
      throw error;
    }
    this.#unsynced.push({ bytes, at: this.#bytes });
    this.#bytes += bytes.length;
  }

  /** Settles when all that was written is on disk. Callers that wait together share one sync. */
  sync(): Promise<void> {
    if (this.#syncing === undefined) {
      return (this.#syncing = this.#flush().finally(() => (this.#syncing = undefined)));
    }
    const next = (): Promise<void> => {
      this.#nextSync = undefined;
      return this.#syncing ?? this.sync();
    };
    return (this.#nextSync ??= this.#syncing.then(next, next));
  }

  /** How someone has taken the file from under its writer, if they have. */
  damage(): Damage | undefined {
    const [named, own] = [statSync(this.path, { throwIfNoEntry: false }), fstatSync(this.#file)];
    if (named === undefined) return 'removed';
    if (named.ino !== own.ino) return 'replaced';
    if (this.#bytes === 0) return undefined;
    // A write to a file that was emptied gives it its size again, with zeros in front.
    const first = Buffer.alloc(1);
    readSync(this.#file, first, 0, 1, 0);
    return own.size < this.#bytes || first[0] === 0 ? 'cut' : undefined;
  }

  /** Saves what can still be read of a damaged file. Nothing more may be written to it. */
  salvage(damage: Damage): void {
    if (damage === 'cut') {
      const [oldest] = this.#unsynced;
      if (oldest && oldest.at > 0) this.#writeAt(Buffer.from('\n'), oldest.at - 1);
      this.#mustRewrite = true;
      return;
    }
    const path = damage === 'removed' ? this.path : `${this.path}.found`;
    const copy = openSync(path, 'w', 0o600);
    try {
      const block = Buffer.alloc(2 ** 20);
      for (
        let at = 0, size;
        (size = readSync(this.#file, block, 0, block.length, at)) > 0;
        at += size
      ) {
        writeFileSync(copy, block.subarray(0, size));
      }
      fdatasyncSync(copy);
    } catch (error) {
      rmSync(path, { force: true });
      throw error;
    } finally {
      closeSync(copy);
    }
  }

  /** Blocks until the file is on disk, so that no crash leaves a gap before the next one. */
  finish(): void {
    this.#trim();
    this.#repair();
    this.#mustRewrite = true;
    fdatasyncSync(this.#file);
    this.#mustRewrite = false;
  }

  async close(): Promise<void> {
    try {
      await this.sync();
    } finally {
      closeSync(this.#file);
    }
  }

  async #flush(): Promise<void> {
    const count = this.#unsynced.length;
    if (count === 0) return;
    try {
      this.#repair();
      await Promise.all([syncData(this.#file), this.#named || syncNames(this.path)]);
    } catch (error) {
      this.#mustRewrite = true;
      throw error;
    }
    this.#named = true;
    this.#unsynced.splice(0, count);
  }

  #repair(): void {
    if (this.#mustRewrite) for (const { bytes, at } of this.#unsynced) this.#writeAt(bytes, at);
    this.#mustRewrite = false;
  }

  #trim(): void {
    if (this.#ragged) ftruncateSync(this.#file, this.#bytes);
    this.#ragged = false;
  }

  #writeAt(bytes: Buffer, at: number): void {
    for (let done = 0; done < bytes.length;) {
      done += writeSync(this.#file, bytes, done, bytes.length - done, at + done);
    }
  }
}

/** Makes the file's name and its folder's durable. Windows can't open a folder, and needn't. */
async function syncNames(path: string): Promise<void> {
  if (process.platform === 'win32') return;
  for (const folder of [dirname(path), dirname(dirname(path))]) {
    const handle = await open(folder);
    await handle.sync().finally(() => handle.close());
  }
}
