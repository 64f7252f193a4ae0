import { closeSync, fstatSync, openSync, readFileSync, readlinkSync, statSync } from 'node:fs';

import { AcleError, orUndefined } from '../../src/core/errors/errors.js';
import { quote } from '../../src/core/text/text.js';
import { O_PATH } from './paths.js';

/**
 * bwrap follows links, and a running instance could put one in a path's place between the check of
 * that path and its mount. So before the server starts, each mount is compared with what the host
 * has at that very path. Each mount in a private home must at least be where it was meant to be.
 */
export function checkMounted(
  init: number,
  paths: readonly string[],
  inHome: readonly string[],
): void {
  if (paths.length + inHome.length === 0) return;
  const points = orUndefined(() => mountPoints(init));
  for (const path of [...paths, ...inHome]) {
    const isRight = (): boolean => !paths.includes(path) || isHostsOwn(path, init);
    if (points?.has(path) && orUndefined(isRight)) continue;
    const cause = `The declared path ${quote(path, 400)} changed while the sandbox was being built.`;
    throw new AcleError('sandbox_unavailable', `${cause} Check what writes there, and try again.`);
  }
}

/** A sandbox's mount points, and whether the last mount on each is read-only. */
export function mountPoints(init: number): Map<string, 'ro' | 'rw'> {
  const rows = readFileSync(`/proc/${init}/mountinfo`, 'utf8').trim().split('\n');
  const unescaped = (field = ''): string =>
    field.replace(/\\([0-7]{3})/g, (_, octal: string) => String.fromCharCode(parseInt(octal, 8)));
  return new Map(
    rows.map((row) => {
      const [at, flags] = row.split(' ').slice(4);
      return [unescaped(at), flags?.startsWith('ro') ? 'ro' : 'rw'];
    }),
  );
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
