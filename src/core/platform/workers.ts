import type { Lane } from './lane.js';

/** In `weightOf`'s bytes. A job of this size takes some tens of milliseconds. */
export const QUICK_WEIGHT = 4 * 1024 * 1024;

/** Two threads, so that a message of a usual size never waits for a huge one. */
export interface Lanes {
  readonly quick: Lane;
  readonly slow: Lane;
}

/** Only a gate that serves others has any. With one caller, there is nobody to keep waiting. */
export let lanes: Lanes | undefined;

/** The thread for a job on a value of this weight. */
export function laneOf(weight: number): Lane | undefined {
  return weight > QUICK_WEIGHT ? lanes?.slow : lanes?.quick;
}

export function useWorkers(given: Lanes): void {
  lanes = given;
}
