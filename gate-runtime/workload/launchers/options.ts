import { quote } from '../../../src/core/text/text.js';
import { unsupported } from './executable.js';

export interface Grammar {
  readonly launcher: string;
  /** Flags that take no value. */
  readonly switches: RegExp;
  readonly valued: RegExp;
  /** What works where this launcher's command line doesn't. */
  readonly instead: string;
}

/** A launcher's own flags, as they were typed. */
export class Flags {
  constructor(private readonly given: readonly (readonly [flag: string, value?: string])[]) {}

  has(flag: RegExp): boolean {
    return this.given.some(([it]) => flag.test(it));
  }

  values(flag: RegExp): string[] {
    return this.given.flatMap(([it, value]) => (flag.test(it) ? (value ?? []) : []));
  }

  /** The matching flags, to hand on to an installer. */
  words(flag: RegExp): string[] {
    return this.given
      .filter(([it]) => flag.test(it))
      .map(([it, value]) => (value === undefined ? it : `${it}=${value}`));
  }

  /** The same flags with other values. */
  map(change: (flag: string, value: string) => string): Flags {
    return new Flags(this.given.map(([it, value]) => [it, value && change(it, value)]));
  }
}

export interface Options {
  readonly flags: Flags;
  /** The first word that is no flag, and the server's own arguments. */
  readonly target: string;
  readonly args: readonly string[];
}

/** A pattern for any of these long flags, and these one-letter ones. */
export function anyFlag(names: string, letters = ''): RegExp {
  return new RegExp(`^(--(${names.trim().split(/\s+/).join('|')})|-[${letters}]+)$`);
}

export function either(...patterns: RegExp[]): RegExp {
  return new RegExp(patterns.map(({ source }) => source).join('|'));
}

/** Reads a launcher's own flags. An unknown one might change what runs, so it is refused. */
export function readOptions(words: readonly string[], grammar: Grammar): Options {
  const { launcher, switches, valued, instead } = grammar;
  const rest = [...words];
  const given: [string, string?][] = [];
  while (rest[0]?.startsWith('-')) {
    const word = rest.shift() ?? '';
    if (word === '--') break;
    const [flag = '', attached] = word.split(/=(.*)/s);
    if (valued.test(flag)) given.push([flag, attached ?? rest.shift() ?? '']);
    else if (switches.test(flag)) given.push([flag, attached]);
    else throw unsupported(`${launcher} with ${quote(flag)}`, instead);
  }
  const [target, ...args] = rest;
  if (!target) throw unsupported(`${launcher} with nothing to run`, 'Name that after its flags.');
  return { flags: new Flags(given), target, args };
}
