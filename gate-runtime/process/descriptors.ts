import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';

import { asAcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { textOf } from '../../src/core/platform/disk.js';

/** For the gate's own files, and the pipes and listeners of its sandboxes. */
const RESERVED = 512;
const WATCH_MS = 1000;

/** A listener lets in twice its limit, so that it can tell the excess why they are turned away. */
export function descriptorsFor(connections: number): number {
  return 2 * connections + RESERVED;
}

/** How many files this process may have open. Node has raised that to the hard limit. */
export function descriptorLimit(): number {
  return Number(/^Max open files +(\d+)/m.exec(textOf('/proc/self/limits'))?.[1] ?? Infinity);
}

/** `limits.connections`, or fewer if so many would leave the gate no descriptor for its own work. */
export function connectionsThatFit(connections: number, log: Log): number {
  const [limit, needed] = [descriptorLimit(), descriptorsFor(connections)];
  const fitting = Math.floor(Math.max(limit - RESERVED, limit / 2) / 2);
  if (fitting >= connections) return connections;
  const cause = `The gate may open ${limit} file descriptors, so it takes ${fitting} connections at once.`;
  log.warn(`${cause} For all ${connections} (limits.connections), raise "ulimit -n" to ${needed}.`);
  return fitting;
}

/** Notices that descriptors have run out. Node then drops each new connection without a word. */
export class Descriptors {
  #wereShort = false;
  readonly #timer = setInterval(() => this.areShort(), WATCH_MS).unref();

  constructor(private readonly log: Log) {}

  areShort(): boolean {
    try {
      closeSync(openSync(devNull, 'r'));
      this.#wereShort = false;
    } catch (error) {
      if (!this.#wereShort)
        this.log.warn(`New connections are dropped. ${asAcleError(error).message}`);
      this.#wereShort = true;
    }
    return this.#wereShort;
  }

  close(): void {
    clearInterval(this.#timer);
  }
}
