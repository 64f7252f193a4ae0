import { Flags, type Interfaces } from '@oclif/core';

/** A flag that takes one value, which help shows as `helpValue`. */
export function valueFlag(
  helpValue: string,
  description: string,
): Interfaces.OptionFlag<string | undefined> {
  return Flags.string({ helpValue, description });
}

/** A flag that may be repeated, with one value each time. */
export function listFlag(
  helpValue: string,
  description: string,
): Interfaces.OptionFlag<string[] | undefined> {
  return Flags.string({ helpValue, description, multiple: true, multipleNonGreedy: true });
}

/** Lists the flags under one heading of the help. */
export function inGroup<T extends Record<string, object>>(helpGroup: string, flags: T): T {
  const grouped = Object.entries(flags).map(([name, flag]) => [name, { ...flag, helpGroup }]);
  return Object.fromEntries(grouped) as T;
}
