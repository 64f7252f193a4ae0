import fc from 'fast-check';
import { expect, test } from 'vitest';

import { describeDifferences, diffJson } from '../../../src/core/json/diff.js';
import { type Json, sameJson } from '../../../src/core/json/json.js';
import { parseJson } from '../../../src/core/json/parse-json.js';

test('names the smallest fields that differ', () => {
  expect(diffJson({ 'a/b': [1, 2], gone: null }, { 'a/b': [1, 3, 4], constructor: 1 })).toEqual([
    { pointer: '/a~1b/1', before: 2, after: 3 },
    { pointer: '/a~1b/2', after: 4 },
    { pointer: '/gone', before: null },
    { pointer: '/constructor', after: 1 },
  ]);
});

test('compares numbers by value, with every digit', () => {
  expect(diffJson(parseJson('1.0'), 1)).toEqual([]);
  expect(diffJson(parseJson('9007199254740993'), 9007199254740992)).toHaveLength(1);
});

test('finds a difference exactly when the values differ', () => {
  const json = fc.jsonValue({ maxDepth: 2 }).map((value) => value as Json);
  fc.assert(
    fc.property(
      json,
      json,
      (a, b) => (diffJson(a, b).length === 0) === sameJson(a, b) && diffJson(a, a).length === 0,
    ),
  );
});

test('describes the changed end of a long text, briefly and safely', () => {
  const long = 'word '.repeat(500);
  const text = describeDifferences(
    diffJson({ 'k\x1b': long, a: 1, b: 1 }, { 'k\x1b': `${long}send\u202e it` }),
    2,
  );
  expect(text).toMatch(/^\/k\\u001b changed .*send\\u202e it"; \/a was removed; and 1 more$/);
  expect(text.length).toBeLessThan(300);
});
