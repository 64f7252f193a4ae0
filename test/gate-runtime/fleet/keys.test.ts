import { expect, it } from 'vitest';

import { FleetKeys } from '../../../gate-runtime/fleet/keys.js';
import { generateKey } from '../../../src/core/identity/keys.js';

const [old, next] = [await generateKey(), await generateKey()];
const idsOf = ({ all }: FleetKeys) => all.map(({ id }) => id);

it('takes a retired key for a day, which a later reload does not prolong', () => {
  let hours = 0;
  const keys = new FleetKeys(old, () => hours * 3_600_000);
  for (hours of [0, 23]) {
    keys.renew(next, [next, old]);
    expect(idsOf(keys)).toEqual([next.id, old.id]);
  }
  hours = 24;
  expect(idsOf(keys)).toEqual([next.id]);
});

it('drops a compromised key at once', () => {
  const keys = new FleetKeys(old, Date.now);
  keys.renew(next, [next]);
  expect(idsOf(keys)).toEqual([next.id]);
});
