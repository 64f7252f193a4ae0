/**
 * Why a value is not known to be within a bound. A bound refuses either kind. A condition tells
 * them apart, since a value that can't be read for certain must not slip past a rule.
 */
export interface Breach {
  /** Completes "The value …". */
  readonly reason: string;
  /** False if the server might still take the value for one that is within the bound. */
  readonly certain: boolean;
}

export function outside(reason: string): Breach {
  return { reason, certain: true };
}

export function doubtful(reason: string): Breach {
  return { reason, certain: false };
}
