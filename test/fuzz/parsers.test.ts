import { expect, test } from 'vitest';

import { hello, hostsServed, nameServed } from './egress.js';
import { fuzz } from './target.js';
import { TARGETS } from './targets.js';

const RUNS = 1500;

test.each(Object.keys(TARGETS))('%s agrees with its oracle', async (name) => {
  const { accepted, refused } = await fuzz(await TARGETS[name](), RUNS, 1);
  // Inputs that all fell on one side would test nothing.
  expect(Math.min(accepted, refused)).toBeGreaterThan(RUNS / 20);
});

test('llhttp and OpenSSL do see a name that gets through', async () => {
  expect(hostsServed(Buffer.from('GET / HTTP/1.1\r\nHost: b.test\r\n\r\n'))).toEqual(['b.test']);
  expect(await nameServed(hello('b.test', '', 6))).toBe('b.test');
});
