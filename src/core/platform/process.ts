import { systemCode } from '../errors/errors.js';

/** Whether a process has this id, even one of another user's. */
export function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return systemCode(error) === 'EPERM';
  }
}
