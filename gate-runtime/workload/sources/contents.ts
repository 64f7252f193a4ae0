import { closeSync, constants, fstatSync, openSync, readFileSync, type Stats } from 'node:fs';

import { reasonOf } from '../../../src/core/config/user-file.js';
import { AcleError } from '../../../src/core/errors/errors.js';
import { digestJson } from '../../../src/core/json/digest.js';
import { printable } from '../../../src/core/text/text.js';

export interface SourceFile {
  /** Its place in the copy. */
  readonly path: string;
  /** Where the original is. */
  readonly source: string;
}

/** Derives files, such as bytecode, from a copy's own sources before the copy is sealed. */
export interface Compiler {
  readonly id: string;
  run(folder: string): Promise<void>;
}

/** Everything that a private copy holds. */
export interface Contents {
  readonly files: readonly SourceFile[];
  readonly links?: ReadonlyMap<string, string> | undefined;
  readonly texts?: ReadonlyMap<string, string> | undefined;
  readonly compiler?: Compiler | undefined;
  /** For the code of an unconfined server, which can write in its copy: the original's folder. */
  readonly origin?: string | undefined;
}

/** The digest of each file's bytes, by path. */
export type Listing = ReadonlyMap<string, string>;

/** Covers paths and bytes, and nothing else: no location, time, owner or mode. */
export function digestListing(listing: Iterable<readonly [string, string]>): string {
  return digestJson(Object.fromEntries(listing));
}

export function readSource(source: string): Buffer {
  try {
    // Without O_NONBLOCK, a named pipe put in a file's place would hang the gate.
    const descriptor = openSync(source, constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      if (!fstatSync(descriptor).isFile()) throw new Error('it is not a regular file');
      return readFileSync(descriptor);
    } finally {
      closeSync(descriptor);
    }
  } catch (error) {
    throw unmeasurable(source, error);
  }
}

export function unmeasurable(source: string, error: unknown): AcleError {
  const cause = `Can't measure ${printable(source)}: ${printable(reasonOf(error))}.`;
  return new AcleError('workload_mismatch', `${cause} Restore it, or reinstall the server.`);
}

/** The change time is what makes this sound: no unprivileged call can set it back. */
export function stampOf({ ino, size, mode, mtimeMs, ctimeMs }: Stats): string {
  return `${ino}:${size}:${mode}:${mtimeMs}:${ctimeMs}`;
}
