import { expect, it } from 'vitest';

import { checkCharge, spendsOf } from '../../../src/core/ledger/budgets.js';
import { parseDuration } from '../../../src/core/policy/duration.js';

it.each([
  ['30s', '0s', '30s'],
  ['1h', '0s', '1h'],
  ['150m', '0s', '150m'],
  ['1d', '0s', '1d'],
  ['1h', '630s', '50m'],
])('a spent budget for %s says, %s later, to try again in %s', (per, later, wait) => {
  const charge = { key: 'k', amount: 1, limit: 1, windowMs: parseDuration(per), rule: 'r' };
  const spends = [...spendsOf([charge], 1).values()];
  expect(() => checkCharge(charge, spends, 1 + parseDuration(later))).toThrow(
    `Try again in ${wait}.`,
  );
});
