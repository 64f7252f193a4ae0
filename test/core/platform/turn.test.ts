import { setImmediate } from 'node:timers/promises';

import { expect, test } from 'vitest';

import { nextTurn, TurnCache } from '../../../src/core/platform/turn.js';

test('those who wait for a turn share one look, and whoever comes later takes another', async () => {
  const cache = new TurnCache<string, number>();
  let looks = 0;
  const look = async (key: string) => (await nextTurn(), cache.get(key, () => (looks += 1)));
  expect(await Promise.all([look('a'), look('a'), look('b')])).toEqual([1, 1, 2]);
  await setImmediate();
  expect(cache.get('a', () => (looks += 1))).toBe(3);
  expect(await look('a')).toBe(4);
});
