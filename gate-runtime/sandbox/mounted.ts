import { closeSync, fstatSync, openSync, readFileSync, readlinkSync, statSync } from 'node:fs';

import { AcleError } from '../../src/core/base/errors.js';
import { quote } from '../../src/core/base/text.js';
import { orUndefined } from './child.js';

/** Names a file without opening it, so a FIFO doesn't block and no read permission is needed. */
const O_PATH = 0o10000000;

/**
 * bwrap follows links, and a running instance could put one in a path's place between the check of
 * that path and its mount. So before the server starts, each mount is compared with what the host
 * has at that very path.
 */
export function checkMounted(init: number, paths: readonly string[]): void {
  if (paths.length === 0) return;
  const points = orUndefined(() => mountPoints(init));
  for (const path of paths) {
    if (points?.has(path) && orUndefined(() => isHostsOwn(path, init))) continue;
    const cause = `The declared path ${quote(path, 400)} changed while the sandbox was being built.`;
    throw new AcleError('sandbox_unavailable', `${cause} Check what writes there, and try again.`);
  }
}

function mountPoints(init: number): Set<string> {
  const rows = readFileSync(`/proc/${init}/mountinfo`, 'utf8').split('\n');
  const unescaped = (field = ''): string =>
    field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  return new Set(rows.map((row) => unescaped(row.split(' ')[4])));
}

function isHostsOwn(path: string, init: number): boolean {
  const inside = statSync(`/proc/${init}/root${path}`, { bigint: true });
  const descriptor = openSync(path, O_PATH);
  try {
    const { dev, ino } = fstatSync(descriptor, { bigint: true });
    const isDirect = readlinkSync(`/proc/self/fd/${descriptor}`) === path;
    return isDirect && dev === inside.dev && ino === inside.ino;
  } finally {
    closeSync(descriptor);
  }
}
