import { Flags, type Interfaces } from '@oclif/core';

import { parseDuration } from '../../core/policy/duration.js';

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

/** A flag that takes seconds, or a time such as 500ms or 2m, and gives milliseconds. */
export function durationFlag(description: string): Interfaces.OptionFlag<number | undefined> {
  const parse = (text: string): Promise<number> => {
    const ms = /^\d+(\.\d+)?$/.test(text) ? Number(text) * 1000 : parseDuration(text);
    if (ms >= 0 && ms < 2 ** 31) return Promise.resolve(ms);
    return Promise.reject(new Error('Give seconds, or a time such as 500ms or 2m.'));
  };
  return Flags.custom<number>({ parse })({ helpValue: 'TIME', description });
}

/** Lists the flags under one heading of the help. */
export function inGroup<T extends Record<string, object>>(helpGroup: string, flags: T): T {
  const grouped = Object.entries(flags).map(([name, flag]) => [name, { ...flag, helpGroup }]);
  return Object.fromEntries(grouped) as T;
}
