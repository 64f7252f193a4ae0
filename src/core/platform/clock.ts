/** Milliseconds since the epoch. Passed in, so that a check is a function of its inputs. */
export type Clock = () => number;
