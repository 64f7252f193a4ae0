import fc from 'fast-check';
import { expect, it } from 'vitest';

import type { Json, JsonObject } from '../../../src/core/json/json.js';
import { parseJson } from '../../../src/core/json/parse-json.js';
import { inferOutputSchema } from '../../../src/core/manifest/infer-schema.js';
import { ToolSchemas } from '../../../src/core/manifest/tool-schemas.js';

const schemas = new ToolSchemas({ format: 1, name: 'a/b', version: '1', tools: {} });
const check = (outputSchema: JsonObject | undefined, structuredContent: Json) =>
  schemas.checkResult('t', { outputSchema }, { structuredContent });

const DECLARED = {
  type: 'object',
  properties: { id: { type: 'string', maxLength: 3, pattern: '^a' }, row: { $ref: '#/$defs/Row' } },
  required: ['id'],
  additionalProperties: false,
  $defs: { Row: { type: 'object', properties: { n: { type: 'integer', minimum: 0 } } } },
};

it('proposes nothing where the declared schema fits, or nothing was seen', () => {
  expect(inferOutputSchema(DECLARED, [{ id: 'a' }])).toBeUndefined();
  expect(inferOutputSchema(undefined, [])).toBeUndefined();
});

it('describes samples by type and name, closed, with none of their values', () => {
  const schema = inferOutputSchema(undefined, [{ a: 1, list: ['x'], unset: null }, { a: null }]);
  expect(schema).toEqual({
    type: 'object',
    properties: {
      a: { type: ['null', 'number'] },
      list: { type: 'array', items: { type: 'string' } },
      unset: {},
    },
  });
  expect(() => check(schema, { b: 1 })).toThrow('/b is not declared');
});

it('takes an object whose keys are data for a map', () => {
  expect(inferOutputSchema(undefined, [{ 'a@b.test': 1 }])).toEqual({
    type: 'object',
    additionalProperties: { type: 'number' },
  });
});

it('loosens only what a sample breaks', () => {
  const schema = inferOutputSchema(DECLARED, [
    { id: 'abcd', row: { n: 1, note: 'x' }, extra: true },
  ]);
  check(schema, { id: 'aaaaaa', row: { note: 'y' }, extra: false });
  expect(() => check(schema, { id: 'b' })).toThrow('must match');
  expect(() => check(schema, {})).toThrow('/id is required');
  expect(() => check(schema, { id: 'a', row: { n: -1 } })).toThrow('at least 0');
  expect(() => check(schema, { id: 'a', other: 1 })).toThrow('/other is not declared');
});

it('always admits its samples, whatever was declared', () => {
  const declared = fc.constantFrom<JsonObject | undefined>(
    undefined,
    DECLARED,
    { $ref: '#/missing' },
    { oneOf: [{ type: 'string' }, { properties: { a: { const: 1 } } }] },
    { type: 'array', items: { $ref: '#' } },
  );
  const samples = fc.array(fc.json({ maxDepth: 3 }).map(parseJson), { minLength: 1, maxLength: 3 });
  fc.assert(
    fc.property(declared, samples, (schema, values) => {
      const proposed = inferOutputSchema(schema, values) ?? schema;
      expect(proposed).toBeDefined();
      for (const value of values) check(proposed, value);
    }),
  );
});
