import { expect, it } from 'vitest';
import { lookalikeFinder } from '../../../src/core/json/parse-json.js';

const find = lookalikeFinder(['name', 'isError']);

it.each(['Name', 'na\u200bme', `${'\u200b'.repeat(300)}name`, 'name\0x', 'is_error'])(
  'the key %j could be read as another',
  (key) => expect(find({ [key]: 1 })).toMatch(/could be read as/),
);

it.each(['name', 'names', '_name', 'error'])('the key %j could not', (key) => {
  expect(find({ [key]: 1 })).toBeUndefined();
});
