import { quote } from '../../../src/core/text/text.js';
import { unsupported } from './executable.js';

export interface Grammar {
  readonly launcher: string;
  /** Flags that make no difference once acle does the installing. */
  readonly ignored: RegExp;
  /** Flags that take a value, each with the name that it is reported under. */
  readonly valued: Readonly<Record<string, string>>;
  /** What works where this launcher's command line doesn't. */
  readonly instead: string;
}

export interface Options {
  readonly values: (name: string) => string[];
  /** The first word that is no flag, and the server's own arguments. */
  readonly target: string;
  readonly args: readonly string[];
}

/** Reads a launcher's own flags. An unknown one might change what runs, so it is refused. */
export function readOptions(words: readonly string[], grammar: Grammar): Options {
  const { launcher, ignored, valued, instead } = grammar;
  const rest = [...words];
  const found: [string, string][] = [];
  while (rest[0]?.startsWith('-')) {
    const word = rest.shift() ?? '';
    if (word === '--') break;
    const [flag = '', attached] = word.split(/=(.*)/s);
    const name = valued[flag];
    if (name !== undefined) found.push([name, attached ?? rest.shift() ?? '']);
    else if (!ignored.test(flag)) throw unsupported(`${launcher} with ${quote(flag)}`, instead);
  }
  const [target, ...args] = rest;
  if (!target) throw unsupported(`${launcher} with no package`, `Use "-- ${launcher} PACKAGE".`);
  const values = (name: string): string[] =>
    found.filter(([key]) => key === name).map(([, value]) => value);
  return { values, target, args };
}
