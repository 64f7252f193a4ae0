import { statSync } from 'node:fs';
import { homedir } from 'node:os';
import { isAbsolute } from 'node:path';

import { reasonOf } from '../../src/core/config/user-file.js';
import { AcleError, systemCode } from '../../src/core/errors/errors.js';
import { follow, isWithin, isWithinAny } from '../../src/core/platform/paths.js';
import { quote } from '../../src/core/text/text.js';
import type { Launch } from './options.js';

const KERNEL_VIEWS = ['/proc', '/dev'];

/** The declared paths, with every link followed. */
export interface Declared {
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  /** What this instance or any other of the server's may write. */
  readonly changeable: readonly string[];
  /** The links by which the manifest names them. */
  readonly links: readonly string[];
}

export function checkDeclared(launch: Launch): Declared {
  const { reads, writes, othersWrite = [], home, log } = launch;
  const all = [...reads, ...writes];
  all.forEach(checkExists);
  const realOf = (paths: readonly string[]): string[] => [
    ...new Set(paths.map((path) => follow(path).real)),
  ];
  const writable = realOf(writes);
  const changeable = realOf([...writes, ...othersWrite]);
  for (const path of all) checkDestination(path, changeable, home.root);
  const wide = writable.find((path) => isWithin(path, follow(homedir()).real));
  if (wide !== undefined) {
    const risk = 'so the server can read your keys and change the programs that you keep there';
    log.warn(`The write path ${quote(wide)} covers your home folder, ${risk}. Narrow it.`);
  }
  return {
    reads: realOf(reads).filter((path) => !isWithinAny(writable, path)),
    // A mount can't be removed or replaced, so a path in a writable folder gets none of its own.
    writes: writable.filter((path) => !writable.some((it) => it !== path && isWithin(it, path))),
    changeable,
    links: [...new Set(all.flatMap((path) => follow(path).links))],
  };
}

export function checkExists(path: string): void {
  if (!isAbsolute(path)) throw refuse(path, 'is not absolute. Give the whole path');
  try {
    statSync(path);
  } catch (error) {
    const cause =
      systemCode(error) === 'ENOENT' ? 'does not exist' : `can't be used: ${reasonOf(error)}`;
    const message = `The declared path ${quote(path, 400)} ${cause}.`;
    throw new AcleError('input_unreadable', `${message} Create it, or declare another.`);
  }
}

function checkDestination(path: string, writable: readonly string[], home: string): void {
  const { real, links } = follow(path);
  if (isWithin(home, real)) throw refuse(path, "is in acle's own home. Declare another");
  if (isWithinAny(KERNEL_VIEWS, real)) {
    throw refuse(path, "can't be shared: the sandbox has its own /proc and /dev. Remove it");
  }
  // An earlier instance may have planted such a link, to be handed its target at this launch.
  const planted = links.find((link) =>
    writable.some((folder) => isWithin(folder, link) && !isWithin(folder, real)),
  );
  if (planted !== undefined) {
    const cause = `leads out through ${quote(planted, 400)}, a link that the server can change`;
    throw refuse(path, `${cause}. If you mean ${quote(real, 400)}, declare that`);
  }
}

function refuse(path: string, why: string): AcleError {
  return new AcleError('input_invalid', `The declared path ${quote(path, 400)} ${why}.`);
}
