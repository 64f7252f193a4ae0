import fc from 'fast-check';
import { expect, test } from 'vitest';

import { stringifyJson } from '../../src/core/json/json.js';
import { readPairs, typedArguments } from '../../src/ui/call-arguments.js';
import { sampleManifest } from '../support/manifests.js';

const properties = {
  id: { type: 'string' },
  count: { type: 'integer' },
  on: { type: 'boolean' },
  tags: { type: 'array', items: { type: 'string' } },
  size: { anyOf: [{ const: 'auto' }, { $ref: '#/$defs/size' }] },
  more: { type: 'object' },
};
const inputSchema = { type: 'object', properties, $defs: { size: { type: 'number' } } };
const manifest = sampleManifest({
  tools: { t: { risk: 'low', definition: { name: 't', inputSchema } } },
});
const read = (...words: string[]) => typedArguments(readPairs(words), 't', manifest);

test.each([
  ['id=007 on=true', '{"id":"007","on":true}'],
  ['count=9007199254740993', '{"count":9007199254740993}'],
  ['tags=1 tags=a=b', '{"tags":["1","a=b"]}'],
  ['tags=1', '{"tags":["1"]}'],
  ['tags=["a"] more={"a":1}', '{"tags":["a"],"more":{"a":1}}'],
  ['size=auto', '{"size":"auto"}'],
  ['size=1.5', '{"size":1.5}'],
])('%s is %s', (words, json) => {
  expect(stringifyJson(read(...words.split(' ')))).toBe(json);
});

test.each([
  ['count=1.5', /"count" must be integer/],
  ['on=yes', /"on" must be boolean/],
  ['size=big', /"size" must be "auto" or number/],
  ['id=a id=b', /"id" is given twice/],
  ['cuont=1', /Did you mean "\/count"/],
  ['hunter2', /^Argument 1 is not KEY=VALUE/],
])('%s is refused', (words, message) => {
  expect(() => read(...words.split(' '))).toThrow(message);
});

test('any text for a string stays that text', () => {
  const keeps = (text: string) => read(`id=${text}`).id === text;
  fc.assert(fc.property(fc.oneof(fc.string(), fc.json()), keeps), { seed: 1 });
});
