import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { WAYS } from '../../fixtures/confined/ways.mjs';
import { ROOT } from '../../support/cli.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { tryWays } from './arena.js';

const ways = Object.keys(WAYS);
const isRoot = process.getuid?.() === 0;

/** The manual's table, which these tests hold to the truth. */
function documented() {
  const manual = readFileSync(join(ROOT, 'docs', 'sandbox.md'), 'utf8');
  const rows = manual.matchAll(/^\| (.+?) +\|[^|]+\| (yes|no) +\|$/gm);
  return Object.fromEntries([...rows].map(([, way, reported]) => [way, reported === 'yes']));
}

async function expectNoWayOut(uid?: number) {
  const outcomes = await tryWays(ways, 'confined', uid);
  expect(outcomes.filter(({ arrived }) => arrived)).toEqual([]);
  expect(outcomes[0]?.confinement).toBe('full');
  const reported = Object.fromEntries(outcomes.map((it) => [it.way, it.reported]));
  expect(reported).toEqual(documented());
}

describe.skipIf(lacks(...SANDBOX, 'perl', 'bash'))('the ways out of a sandbox', () => {
  it('all arrive when there is no sandbox', async () => {
    const outcomes = await tryWays(ways, 'unconfined');
    expect(outcomes.length).toBeGreaterThanOrEqual(20);
    expect(outcomes.filter(({ arrived }) => !arrived)).toEqual([]);
  });

  it.runIf(isRoot)('are closed to root', () => expectNoWayOut());

  it('are closed to an ordinary user', () => expectNoWayOut(isRoot ? 65534 : undefined));
});
