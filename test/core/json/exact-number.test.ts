import fc from 'fast-check';
import { expect, it } from 'vitest';

import {
  canonicalNumber,
  compareNumbers,
  ExactNumber,
  isMultipleOf,
} from '../../../src/core/json/exact-number.js';

/** A number, and the oracle's view of it: a BigInt count of 10^-30. */
const decimal = fc
  .tuple(
    fc.oneof(fc.bigInt(-20n, 20n), fc.bigInt(-(10n ** 25n), 10n ** 25n)),
    fc.oneof(fc.integer({ min: -2, max: 2 }), fc.integer({ min: -30, max: 30 })),
  )
  .map(([digits, exponent]) => ({
    number: new ExactNumber(`${digits}.0e${exponent}`),
    units: digits * 10n ** BigInt(exponent + 30),
  }));

it('orders, equates and divides as whole-number arithmetic does', () => {
  fc.assert(
    fc.property(decimal, decimal, (a, b) => {
      const order = compareNumbers(a.number, b.number);
      expect([order < 0, order > 0]).toEqual([a.units < b.units, a.units > b.units]);
      expect(canonicalNumber(a.number) === canonicalNumber(b.number)).toBe(a.units === b.units);
      expect(compareNumbers(new ExactNumber(canonicalNumber(a.number)), a.number)).toBe(0);
      if (b.units !== 0n) expect(isMultipleOf(a.number, b.number)).toBe(a.units % b.units === 0n);
    }),
    { numRuns: 2000 },
  );
});

it('compares with a double without rounding', () => {
  expect(compareNumbers(new ExactNumber('9007199254740993'), 2 ** 53)).toBeGreaterThan(0);
  expect(compareNumbers(new ExactNumber('1e400'), Number.MAX_VALUE)).toBeGreaterThan(0);
  expect(compareNumbers(new ExactNumber('0.10'), 0.1)).toBe(0);
});

it('orders any number inside the infinities', () => {
  expect(compareNumbers(new ExactNumber('1e400'), Infinity)).toBeLessThan(0);
  expect(compareNumbers(-Infinity, new ExactNumber('-1e400'))).toBeLessThan(0);
});
