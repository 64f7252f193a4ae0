import type { ChildProcess } from 'node:child_process';
import { closeSync, openSync, readlinkSync } from 'node:fs';
import { Socket } from 'node:net';
import { constants } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError, orUndefined, systemCode } from '../../src/core/errors/errors.js';
import { TurnCache } from '../../src/core/platform/turn.js';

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
export function identityCheck(
  child: ChildProcess,
  pid: number,
  hasServed: () => boolean,
  ended: Promise<unknown>,
): () => boolean {
  // An open folder of /proc stays that process's, even once its id has gone to another.
  let folder = orUndefined(() => openSync(`/proc/${pid}`, 'r'));
  void ended.then(() => {
    if (folder !== undefined) closeSync(folder);
    folder = undefined;
  });
  let program: string | undefined;
  const stdout = pipeOf(child, 1);
  const programs = new TurnCache<number, string | undefined>();
  return () => {
    const open = isRunning(child) ? folder : undefined;
    const now = open === undefined ? undefined : programs.get(open, () => programOf(open));
    if (now === undefined) return false;
    if (program === undefined && (stdout.bytesRead > 0 || hasServed())) program = now;
    return program === undefined || now === program;
  };
}

/** Undefined once the process has ended. */
function programOf(folder: number): string | undefined {
  try {
    // A system update unlinks the file, and changes nothing that is running.
    return readlinkSync(`/proc/self/fd/${folder}/exe`).replace(/ \(deleted\)$/, '');
  } catch (error) {
    return systemCode(error) === 'EACCES' ? 'hidden' : undefined;
  }
}
