import { setImmediate as turn } from 'node:timers/promises';

import { expect, it } from 'vitest';

import { Mutex } from '../../../src/core/platform/mutex.js';

it('runs jobs one at a time and in order, also after one has failed', async () => {
  const [mutex, steps] = [new Mutex(), new Array<string>()];
  const job = (name: string) => async () => {
    steps.push(`${name} starts`);
    await turn();
    steps.push(`${name} ends`);
    if (name === 'a') throw new Error('failed');
    return name;
  };
  const outcomes = Promise.allSettled([mutex.run(job('a')), mutex.run(job('b'))]);
  await mutex.idle();
  expect(steps).toEqual(['a starts', 'a ends', 'b starts', 'b ends']);
  expect(await outcomes).toMatchObject([{ status: 'rejected' }, { value: 'b' }]);
});
