import { describe, expect, it } from 'vitest';

import { WAYS } from '../../fixtures/confined/ways.mjs';
import { lacks, SANDBOX } from '../../support/programs.js';
import { expectNoWayOut, tryWays } from './arena.js';

const ways = Object.keys(WAYS);
const isRoot = process.getuid?.() === 0;

describe.skipIf(lacks(...SANDBOX, 'perl', 'bash'))('the ways out of a sandbox', () => {
  it('all arrive when there is no sandbox', async () => {
    const outcomes = await tryWays(ways, 'unconfined');
    expect(outcomes.length).toBeGreaterThanOrEqual(20);
    expect(outcomes.filter(({ arrived }) => !arrived)).toEqual([]);
  });

  it.runIf(isRoot)('are closed to root', async () => {
    expectNoWayOut(await tryWays(ways, 'confined'));
  });

  it('are closed to an ordinary user', async () => {
    expectNoWayOut(await tryWays(ways, 'confined', isRoot ? 65534 : undefined));
  });
});
