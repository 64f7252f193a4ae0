import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Type } from '@sinclair/typebox';
import { expect, test } from 'vitest';

import { readYaml } from '../../../src/core/config/yaml.js';
import { stringifyJson } from '../../../src/core/json/json.js';
import { AnyJson, closed, Shape } from '../../../src/core/json/shape.js';
import { scratch } from '../../support/cli.js';

const shape = new Shape(closed({ format: Type.Optional(Type.Literal(1)), items: AnyJson }));
const path = join(scratch(), 'a.yaml');

function read(content: string | Buffer) {
  writeFileSync(path, content);
  return readYaml(path, 'list', shape);
}

const TEXT = '# A list.\nitems:\n  - a\n  - b/c: é\n';

test.each([
  ['UTF-8', TEXT],
  ['a byte order mark and CRLF', `\ufeff${TEXT.replaceAll('\n', '\r\n')}`],
  ['bare CR', TEXT.replaceAll('\n', '\r')],
  ['UTF-16', Buffer.from(`\ufeff${TEXT}`, 'utf16le')],
])('reads %s, and finds places in it', async (_name, content) => {
  const { value, placeOf } = await read(content);
  expect(value).toEqual({ items: ['a', { 'b/c': 'é' }] });
  expect(['/items/1/b~1c', '/items/9'].map(placeOf)).toEqual([`${path}:4:5`, `${path}:2:1`]);
});

test('keeps digits that a double would lose, and guesses at no other type', async () => {
  const items = '[9007199254740993, -.10000000000000000001, 1e400, 1.0, 0x10, no, 2026-01-02]';
  const { value } = await read(`%YAML 1.1\n---\nitems: ${items}`);
  const expected = '[9007199254740993,-0.10000000000000000001,1e400,1,16,"no","2026-01-02"]';
  expect(stringifyJson(value.items)).toBe(expected);
});

test.each([
  ['', ':1:1: The file is empty'],
  ['- a', ':1:1: This is no list'],
  ['itmes: 1', ':1:1: at /itmes: The key "itmes" is unknown. Did you mean "items"?'],
  ['items: 1\nitems: 2', ':2:1: Map keys must be unique'],
  ['items:\n\t- a', ':2:1: Tabs are not allowed'],
  ['items: 1\n---\nitems: 2', ':2:1: The file holds more than one document'],
  ['items: !!binary aGk=', ':1:8: Unresolved tag'],
  ['items: [*.a.test:443]', ':1:9: A * starts an alias'],
  ['items: &a [*a]', ':1:12: This alias is inside its own anchor'],
  ['items: .inf', ':1:8: Write this number in decimal digits'],
  ['format: 2', ':1:1: This list has format 2, which needs a newer acle'],
])('refuses %j', async (text, words) => {
  await expect(read(text)).rejects.toMatchObject({
    code: 'input_invalid',
    message: expect.stringContaining(path + words),
  });
});

test('refuses aliases that multiply', async () => {
  const level = (n: number) => `  - &a${n + 1} [${Array(9).fill(`*a${n}`).join(', ')}]`;
  const text = ['items:', '  - &a0 x', ...[0, 1, 2, 3, 4, 5].map(level)].join('\n');
  await expect(read(text)).rejects.toThrow('Use fewer aliases');
});
