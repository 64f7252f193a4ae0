import { execFile } from 'node:child_process';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';

import { AcleError, orUndefined } from '../../src/core/errors/errors.js';
import { ancestorsOf, isWithinAny } from '../../src/core/platform/paths.js';
import type { Home } from '../../src/core/storage/home.js';
import { quote } from '../../src/core/text/text.js';
import { mountPoints } from './mounted.js';
import { PINS } from './mounts.js';
import { entryAt } from './paths.js';
import type { Programs } from './programs.js';

/** A file that is being saved again and again may slip from under several mounts. */
const MAX_TRIES = 20;

/**
 * One `mount` makes all of a batch. It keeps the host's root, so that it runs nothing of the
 * sandbox's, and has the sandbox's root as its working folder. It would read the kernel's list of
 * mounts again for every row, so it is given a short stand-in as /proc. The shell has to outlive
 * it, because that stand-in goes with the last process of the shell's namespace.
 */
const MOUNT_SCRIPT = `"$mount" --no-mtab --bind "$folder" /proc &&
"$nsenter" --mount="$init/ns/mnt" --root=/ --wd="$init/root" \\
  "$mount" --all --fstab /proc/fstab --no-canonicalize --no-mtab --internal-only
exit`;

interface LockOptions {
  /** A process in the user namespace that owns the sandbox, and the first process inside it. */
  readonly outer: number;
  readonly init: number;
  readonly writes: readonly string[];
  readonly programs: Programs;
  readonly home: Home;
}

/**
 * Makes paths read-only in a sandbox that is already built, by mounting each on itself.
 *
 * The folders above them are pinned, so that the server can't move one aside. Linux refuses to
 * rename a folder that is a mount point anywhere in the namespace. The pins are therefore made in
 * a second view of the tree, since in the server's own they would stop files from being moved
 * between folders.
 */
export class Locks {
  constructor(private readonly options: LockOptions) {}

  /** @throws `sandbox_unavailable` if one of the paths stays writable */
  async lock(paths: readonly string[]): Promise<void> {
    let complaint = '';
    for (let tries = 0; paths.length > 0; tries += 1) {
      const mounts = orUndefined(() => mountPoints(this.options.init));
      // The sandbox has ended.
      if (mounts === undefined) return;
      const open = paths.filter((path) => this.#isWritable(path, mounts));
      const pins = this.#pinsFor(paths).filter((path) => !mounts.has(PINS + path));
      const missing = [...open, ...pins.filter((path) => this.#isShown(path))];
      if (missing[0] === undefined) return;
      if (tries === MAX_TRIES) throw failure(missing[0], complaint);
      // A mount that the host made with noexec can be made read-only only with it.
      const flags = `rbind,ro,nosuid,nodev${tries % 3 === 2 ? ',noexec' : ''}`;
      complaint = await this.#mount([
        ...(mounts.has(PINS) ? [] : [row('/', PINS, 'rbind')]),
        ...pins.map((path) => row(PINS + path, PINS + path, 'rbind')),
        ...open.map((path) => row(path, path, flags)),
      ]);
    }
  }

  #isWritable(path: string, mounts: ReadonlyMap<string, 'ro' | 'rw'>): boolean {
    const nearest = [path, ...ancestorsOf(path)].find((it) => mounts.has(it));
    return mounts.get(nearest ?? '') !== 'ro' && this.#isShown(path);
  }

  /** Whether the server sees the host's own entry there, and no private one. */
  #isShown(path: string): boolean {
    const [host, inside] = [entryAt(path), entryAt(`/proc/${this.options.init}/root${path}`)];
    if (host === undefined || host.isSymbolicLink()) return false;
    return host.dev === inside?.dev && host.ino === inside.ino;
  }

  #pinsFor(paths: readonly string[]): string[] {
    const { writes } = this.options;
    return [...new Set(paths.flatMap(ancestorsOf))]
      .filter((path) => isWithinAny(writes, path) && !writes.includes(path))
      .sort((a, b) => a.length - b.length);
  }

  /** Gives what `mount` complained of. Whether the mounts took effect is read from the kernel. */
  async #mount(rows: readonly string[]): Promise<string> {
    const { outer, init, programs, home } = this.options;
    const folder = await mkdtemp(join(home.root, '.mounts-'));
    try {
      await mkdir(join(folder, 'self'));
      await writeFile(join(folder, 'self', 'mountinfo'), '1 1 0:0 / / rw - none none rw\n');
      await writeFile(join(folder, 'fstab'), rows.join(''));
      // Copies from elsewhere may need the real /proc to find their libraries.
      const [nsenter, mount] = [programs.needInside('nsenter'), programs.needInside('mount')];
      const words = [
        ...[`--user=/proc/${outer}/ns/user`, '--preserve-credentials'],
        ...[programs.need('unshare'), '--mount', '/bin/sh', '-c', MOUNT_SCRIPT],
      ];
      const env = { nsenter, mount, folder, init: `${init}` };
      return await new Promise((done) => {
        execFile(programs.need('nsenter'), words, { env, cwd: '/proc' }, (...[, , said]) =>
          done(said),
        );
      });
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }
}

/** A line of fstab, in which every byte that could mean something is written in octal. */
function row(source: string, target: string, flags: string): string {
  const escaped = (path: string): string =>
    Buffer.from(path)
      .toString('latin1')
      .replace(/[^\w/.-]/g, (byte) => `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`);
  return `.${escaped(source)} .${escaped(target)} none ${flags} 0 0\n`;
}

function failure(path: string, complaint: string): AcleError {
  const cause = `Can't keep the server from changing ${quote(path, 400)}, which other programs run or obey`;
  const detail = complaint === '' ? '' : ` (${quote(complaint.trim(), 400)})`;
  return new AcleError('sandbox_unavailable', `${cause}${detail}. Declare a narrower write path.`);
}
