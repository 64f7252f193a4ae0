import type { ChildProcess } from 'node:child_process';
import { readFileSync, readlinkSync } from 'node:fs';
import { Socket } from 'node:net';
import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError } from '../../src/core/base/errors.js';

const GRACE_MS = 1000;

/** The gate's end of one of a child's descriptors. Writing after the child has gone does no harm. */
export function pipeOf(child: ChildProcess, descriptor: number): Socket {
  const pipe = child.stdio.at(descriptor);
  if (!(pipe instanceof Socket)) {
    throw new AcleError('server_failed', "Can't start a process. Raise the limit on open files.");
  }
  return pipe.on('error', () => undefined);
}

export function isRunning(child: ChildProcess): boolean {
  return child.exitCode === null && child.signalCode === null;
}

/** How a child ended, in words. bwrap passes a signal on as a shell does, in the status. */
export function endOf(child: ChildProcess): Promise<string> {
  return new Promise((resolve) => {
    child.on('error', (error) => resolve(`could not be started (${error.message})`));
    child.once('exit', (status, signal) => {
      const passedOn = Object.entries(constants.signals).find(([, n]) => n + 128 === status)?.[0];
      const name = signal ?? passedOn;
      resolve(name ? `was ended by ${name}` : `exited with status ${status ?? 0}`);
    });
  });
}

/** Takes each step in turn, each harsher than the last, until the workload has ended. */
export async function escalate(ended: Promise<unknown>, steps: (() => unknown)[]): Promise<void> {
  for (const step of steps) {
    step();
    const patience = sleep(GRACE_MS, false, { ref: false });
    if (await Promise.race([ended.then(() => true), patience])) return;
  }
  await ended;
}

/** Signals a process or, if `pid` is negative, a group. That it has already gone is no failure. */
export function signal(pid: number, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch {
    // There is nothing left to end.
  }
}

/**
 * A check that a Linux process is still the same one and runs the same program. A launcher script
 * replaces itself with the real program, so that is pinned only once the server has spoken.
 */
export function identityCheck(pid: number, hasSpoken: () => boolean): () => boolean {
  const startTime = (): string | undefined =>
    readFileSync(`/proc/${pid}/stat`, 'latin1')
      .replace(/^.*\) /s, '')
      .split(' ')[19];
  const started = orUndefined(startTime);
  let program: string | undefined;
  return () => {
    if (started === undefined || orUndefined(startTime) !== started) return false;
    if (!hasSpoken()) return true;
    // A system update unlinks the file, and changes nothing that is running.
    const now = orUndefined(() => readlinkSync(`/proc/${pid}/exe`).replace(/ \(deleted\)$/, ''));
    program ??= now ?? 'hidden';
    return (now ?? 'hidden') === program;
  };
}

export function orUndefined<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
