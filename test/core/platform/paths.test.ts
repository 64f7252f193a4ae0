import { expect, it } from 'vitest';

import { isWithin } from '../../../src/core/platform/paths.js';

it.each([
  ['/a', '/a', true],
  ['/a/', '/a/b', true],
  ['/', '/a', true],
  ['/a', '/a//b/../c', true],
  ['.', 'a', true],
  ['/a', '/ab', false],
  ['/a/b', '/a', false],
  ['/a', '/a/../b', false],
  ['/a', '/a/../a/b', false],
  ['/a', 'a/b', false],
  ['', '/a', false],
])('says whether %j holds %j: %s', (folder, path, expected) => {
  expect(isWithin(folder, path)).toBe(expected);
});
