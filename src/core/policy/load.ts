import { basename } from 'node:path';

import { messageOf } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import type { Manifest } from '../manifest/format.js';
import { Mutex } from '../platform/mutex.js';
import type { Owner } from './format.js';
import { buildPolicy, BUILT_IN, type Policy } from './policy.js';

export type { Owner, Policy };

/**
 * Reads a policy and checks it against the manifest that it will govern. With no path, gives the
 * built-in policy, which leaves the manifest's terms as they are.
 *
 * @throws `input_unreadable`, or `input_invalid` with the file, line and column
 */
export async function loadPolicy(
  path: string | undefined,
  owner: Owner,
  manifest: Manifest,
): Promise<Policy> {
  if (path === undefined) {
    return buildPolicy({ format: 1, id: BUILT_IN, version: 0 }, owner, manifest, () => 'no file');
  }
  // Most runs have no policy file, and shouldn't wait for the code that checks one.
  const { readPolicy } = await import('./read.js');
  const { value, placeOf } = await readPolicy(path, owner, manifest);
  const lineOf = (pointer: string): string => basename(placeOf(pointer)).replace(/:\d+$/, '');
  return buildPolicy(value, owner, manifest, lineOf);
}

/** The policy in force in a long-running process. */
export class LivePolicy {
  readonly #mutex = new Mutex();

  /** `load` reads the file and has the ledger note its version, so a downgrade fails it too. */
  static async open(load: () => Promise<Policy>, log: Log): Promise<LivePolicy> {
    return new LivePolicy(await load(), load, log);
  }

  private constructor(
    public current: Policy,
    private readonly load: () => Promise<Policy>,
    private readonly log: Log,
  ) {}

  /** Whether the file was taken. If it wasn't, the log says why and the old policy stays. */
  reload(): Promise<boolean> {
    // One at a time, or a slow read of an older file could finish last.
    return this.#mutex.run(() => this.#replace());
  }

  async #replace(): Promise<boolean> {
    const name = ({ owner, ref }: Policy): string =>
      `The ${owner} policy ${ref.id}, version ${ref.version},`;
    try {
      this.current = await this.load();
      this.log.info(`${name(this.current)} is in force.`);
      return true;
    } catch (error) {
      this.log.warn(`${messageOf(error)} ${name(this.current)} stays in force.`);
      return false;
    }
  }
}
