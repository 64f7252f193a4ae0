import { describe, it } from 'vitest';

import { WAYS } from '../fixtures/confined/ways.mjs';
import { expectNoWayOut, tryWaysOnGate } from '../gate-runtime/sandbox/arena.js';
import { lacks, SANDBOX } from '../support/programs.js';

const ways = Object.keys(WAYS);
const isRoot = process.getuid?.() === 0;

describe.skipIf(lacks(...SANDBOX, 'perl', 'bash'))('the ways out of acle gate serve', () => {
  it.runIf(isRoot)('are closed to root', async () => {
    expectNoWayOut(await tryWaysOnGate(ways));
  });

  it('are closed to an ordinary user', async () => {
    expectNoWayOut(await tryWaysOnGate(ways, isRoot ? 65534 : undefined));
  });
});
