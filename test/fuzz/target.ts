import fc from 'fast-check';

import { AcleError } from '../../src/core/errors/errors.js';

/** `judge` says whether the parser took the input, and throws if an oracle disagrees. */
export interface Target<T = unknown> {
  inputs: fc.Arbitrary<T>;
  judge(input: T): boolean | Promise<boolean>;
}

export const target = <T>(inputs: fc.Arbitrary<T>, judge: Target<T>['judge']): Target => ({
  inputs,
  judge,
});

/** Tries `runs` inputs. A failure is shrunk, and thrown with its seed. */
export async function fuzz({ inputs, judge }: Target, runs: number, seed: number) {
  const counts = { accepted: 0, refused: 0 };
  const property = fc.asyncProperty(inputs, async (input) => {
    counts[(await judge(input)) ? 'accepted' : 'refused'] += 1;
  });
  await fc.assert(property, { numRuns: runs, seed, unbiased: true, includeErrorInReport: true });
  return counts;
}

type ErrorKind = new (...args: never[]) => Error;

/** Nothing if the parser refused in its own way. Any other error is a crash. */
export function unlessRefused<T>(parse: () => T, kind: ErrorKind = AcleError): T | undefined {
  try {
    return parse();
  } catch (error) {
    if (error instanceof kind) return undefined;
    throw error;
  }
}

export const anyNumber = fc.nat(2 ** 24);

/** One of the valid `samples` after up to four edits, half of which put in one of `words`. */
export function mutants(samples: string[], words: string[] = []) {
  const edits = fc.array(fc.tuple(anyNumber, anyNumber), { maxLength: 4 });
  return fc
    .tuple(fc.constantFrom(...samples), edits)
    .map(([sample, all]) => all.reduce((text, [at, how]) => edit(text, at, how, words), sample));
}

/** The same for bytes, which are edited as Latin-1. */
export const byteMutants = (samples: Buffer[], words: string[] = []) =>
  mutants(
    samples.map((bytes) => bytes.toString('latin1')),
    words,
  ).map((text) => Buffer.from(text, 'latin1'));

function edit(text: string, where: number, how: number, words: string[]) {
  const [at, pick] = [where % (text.length + 1), how >> 4];
  const put = (what: string, over: number) => text.slice(0, at) + what + text.slice(at + over);
  const byte = (code: number) => String.fromCharCode(code & 0xff);
  if (how & 8 && words.length > 0) return put(words[pick % words.length], how & 4 ? how & 3 : 0);
  const from = pick % (text.length + 1);
  switch (how & 7) {
    case 0:
      return put(byte(text.charCodeAt(at) ^ (1 << (pick & 7))), 1);
    case 1:
      return put(byte(text.charCodeAt(at) + (pick % 9) - 4), 1);
    case 2:
      return put(byte(pick), 1);
    case 3:
      return put(byte(pick), 0);
    case 4:
      return put('', 1);
    case 5:
      return put('', pick % 24);
    case 6:
      return put(text.slice(from, from + ((pick >> 12) % 40)), 0);
    default:
      return pick & 3 ? put(text.slice(at, at + (pick % 24)), 0) : text.slice(0, at);
  }
}

/** The bytes in three pieces, as a socket might deliver them. */
export function pieces(bytes: Buffer, cut: number) {
  const [a, b] = [cut & 0xfff, cut >> 12].map((n) => n % (bytes.length + 1)).sort((x, y) => x - y);
  return [bytes.subarray(0, a), bytes.subarray(a, b), bytes.subarray(b)].filter((it) => it.length);
}
