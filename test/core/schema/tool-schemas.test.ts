import { Ajv2020 } from 'ajv/dist/2020.js';
import fc from 'fast-check';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { z } from 'zod';

import { AcleError } from '../../../src/core/errors/errors.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import { parseJson } from '../../../src/core/json/parse-json.js';
import { ToolSchemas } from '../../../src/core/manifest/tool-schemas.js';
import { withDeadline } from '../../../src/core/schema/deadline.js';
import { compilePattern } from '../../../src/core/schema/pattern.js';
import { Validator } from '../../../src/core/schema/validator.js';

/** A string is JSON text, for numbers and keys that a literal can't hold. */
const json = (value: unknown) =>
  parseJson(typeof value === 'string' ? value : JSON.stringify(value)) as JsonObject;

function schemasOf(tools: Record<string, object>) {
  return new ToolSchemas({ format: 1, name: 'a/b', version: '1', tools } as never);
}

function refusal(code: string, check: () => void) {
  try {
    check();
    return undefined;
  } catch (error) {
    expect(error).toBeInstanceOf(AcleError);
    expect(error).toMatchObject({ code });
    return (error as AcleError).message;
  }
}

const input = (schema: unknown, args: unknown) =>
  refusal('arguments_invalid', () =>
    schemasOf({}).checkArguments('t', { inputSchema: json(schema) }, json(args)),
  );
const result = (schema: unknown, whole: unknown) =>
  refusal('output_invalid', () =>
    schemasOf({}).checkResult('t', { outputSchema: json(schema) }, json(whole)),
  );
const output = (schema: unknown, structuredContent: unknown) =>
  result(schema, { structuredContent });
const problem = (inputSchema: unknown) =>
  schemasOf({ t: { definition: { inputSchema } } }).problems()[0]?.problem;

const DRAFT = 'http://json-schema.org/draft-0';
const A = { type: 'object', properties: { a: { type: 'number' } } };
const B = { type: 'object', properties: { b: { type: 'number' } } };

describe('dialects and references', () => {
  const TUPLE = { items: [{ type: 'string' }], additionalItems: false };
  it.each<[string, object, unknown, unknown]>([
    ['draft-04', { $schema: `${DRAFT}4/schema#`, minimum: 1, exclusiveMinimum: true }, 2, 1],
    ['draft-06', { $schema: `${DRAFT}6/schema`, exclusiveMinimum: 1 }, 2, 1],
    ['draft-07', { $schema: 'https://json-schema.org/draft-07/schema', ...TUPLE }, ['a'], ['a', 1]],
    [
      '2020-12',
      { $schema: 'http://json-schema.org/draft/2020-12/schema#', prefixItems: [false] },
      [],
      [1],
    ],
    ['dependencies', { dependencies: { a: ['b'] } }, { a: 1, b: 1 }, { a: 1 }],
    ['dependentSchemas', { dependentSchemas: { a: { required: ['b'] } } }, {}, { a: 1 }],
    ['unevaluatedProperties', { allOf: [A], unevaluatedProperties: false }, { a: 1 }, { b: 1 }],
    ['nullable', { type: 'string', nullable: true, required: true }, null, 1],
    [
      'patternProperties beside a branch',
      { patternProperties: { b: { const: 1 } }, dependentSchemas: { a: A } },
      { b: 1 },
      { b: 2 },
    ],
    ['$async', { $async: true, type: 'array' }, [], 1],
    ['recursion', { type: 'array', items: { $ref: '#' } }, [[[]]], [[1]]],
    ['an escaped pointer', { $ref: '#/$defs/a~1%20b', $defs: { 'a/ b': { const: 1 } } }, 1, 2],
    ['$anchor', { $ref: '#x', $defs: { a: { $anchor: 'x', const: 1 } } }, 1, 2],
    [
      'a nested $id',
      { $id: 'https://x.test/a', $ref: 'b', $defs: { b: { $id: 'b', const: 1 } } },
      1,
      2,
    ],
    [
      '$recursiveRef',
      { $recursiveAnchor: true, type: 'array', items: { $recursiveRef: '#' } },
      [[]],
      [1],
    ],
    [
      '$dynamicRef',
      { $dynamicAnchor: 'n', type: 'array', items: { $dynamicRef: '#n' } },
      [[]],
      [1],
    ],
    ['the meta-schema', { $ref: `${DRAFT}7/schema#` }, { type: 'string' }, 1],
    ['required', { required: ['constructor'] }, { constructor: 1 }, {}],
  ])('holds a value to %s', (_name, schema, good, bad) => {
    expect(output(schema, good)).toBeUndefined();
    expect(output(schema, bad)).toMatch(/doesn't fit/);
  });

  it('checks a member named __proto__', () => {
    const schema = '{"properties":{"__proto__":{"type":"string"}},"additionalProperties":false}';
    expect(input(schema, '{"__proto__":"a"}')).toBeUndefined();
    expect(input(schema, '{"__proto__":1.0}')).toMatch('/__proto__ must be string');
  });

  const doubling = Object.fromEntries(
    Array.from({ length: 60 }, (_, n) => [
      n,
      n === 59 ? {} : { allOf: Array(2).fill({ $ref: `#/$defs/${n + 1}` }) },
    ]),
  );
  it.each([
    [{ $ref: '#/$defs/X' }, 'leads to nothing'],
    [{ $ref: '#/constructor' }, 'leads to nothing'],
    [{ $ref: 'https://schemas.test/x.json' }, 'leads to nothing'],
    [{ anyOf: [{ $ref: '#' }] }, 'loop'],
    [{ $ref: '#/$defs/0', $defs: doubling }, 'subschemas to one value'],
    [{ pattern: '(' }, 'not a regular expression'],
    [{ properties: { a: { type: 'text' } } }, 'text'],
    [{ minimum: '1' }, '"minimum"'],
    [{ multipleOf: 0 }, '"multipleOf"'],
    [[], 'not an object'],
  ])('names what is wrong with %#, and refuses the tool', (schema, why) => {
    expect(problem(schema)).toContain(why);
    expect(input(schema, {})).toContain(why);
    expect(output(schema, {})).toContain('The tool ran');
  });

  it('keeps tools apart, though one is broken and two share an $id', () => {
    const tool = (schema: object) => ({ definition: { inputSchema: { $id: 'urn:x', ...schema } } });
    const tools = {
      a: tool({ required: ['a'] }),
      b: tool({ required: ['b'] }),
      broken: { ...tool({}), alternates: [{ outputSchema: { $ref: '#/$defs/X' } }] },
    };
    const schemas = schemasOf(tools);
    expect(schemas.problems()).toEqual([
      { tool: 'broken', problem: expect.stringContaining('output') },
    ]);
    schemas.checkArguments('a', tools.a.definition, { a: 1 });
    expect(() => schemas.checkArguments('b', tools.b.definition, { a: 1 })).toThrow(
      '/b is required',
    );
  });

  it('agrees with ajv on ordinary schemas', () => {
    const key = fc.constantFrom('a', 'b', 'c');
    const { value, schema } = fc.letrec((tie) => ({
      value: fc.oneof(
        { maxDepth: 2 },
        fc.constantFrom(null, true, 0, 1, 2.5, '', 'ab'),
        fc.array(tie('value'), { maxLength: 3 }),
        fc.dictionary(key, tie('value')),
      ),
      schema: fc.oneof(
        { maxDepth: 3 },
        fc.constantFrom<unknown>(
          true,
          false,
          { type: 'integer' },
          { type: 'object' },
          { minimum: 1 },
          { multipleOf: 2 },
          { pattern: 'b$' },
          { uniqueItems: true },
          { required: ['a'] },
          { maxLength: 1 },
          { enum: [0, [], 'ab'] },
        ),
        fc.dictionary(
          fc.constantFrom(
            'not',
            'items',
            'additionalProperties',
            'propertyNames',
            'if',
            'then',
            'else',
          ),
          tie('schema'),
          { maxKeys: 3 },
        ),
        fc.dictionary(
          fc.constantFrom('allOf', 'anyOf', 'oneOf'),
          fc.array(tie('schema'), { minLength: 1, maxLength: 2 }),
        ),
        fc.dictionary(
          fc.constantFrom('properties', 'patternProperties', 'dependentSchemas'),
          fc.dictionary(key, tie('schema')),
        ),
      ),
    }));
    const ajv = new Ajv2020({ strict: false });
    // Its tracking of evaluated members throws on some of these, and none of them needs it.
    ajv.opts.unevaluated = false;
    fc.assert(
      fc.property(schema, fc.array(value, { minLength: 10 }), (v, values) => {
        const whole = json({ properties: { v } });
        const schemas = schemasOf({});
        for (const args of values.map((one) => json({ v: one }))) {
          const check = () => schemas.checkArguments('t', { inputSchema: whole }, args);
          expect(refusal('arguments_invalid', check) === undefined).toBe(ajv.validate(whole, args));
        }
      }),
    );
  });
});

describe('numbers', () => {
  it.each([
    ['{"maximum":9007199254740992}', '9007199254740992', '9007199254740993'],
    ['{"exclusiveMinimum":0}', '1e-400', '-0'],
    ['{"const":9007199254740993}', '9007199254740993.0', '9007199254740992'],
    ['{"enum":[{"a":[1]}]}', '{"a":[1.0]}', '{"a":[1.00000000000000000001]}'],
    ['{"type":"integer"}', '1e400', '1.00000000000000000001'],
    ['{"type":"integer"}', '1.0', '1e-400'],
    ['{"type":"object"}', '{}', '1.0'],
    ['{"multipleOf":0.01}', '19.99', '19.991'],
    ['{"multipleOf":2}', '1e999999999', '9007199254740993'],
    ['{"uniqueItems":true}', '[9007199254740992,9007199254740993]', '[1,1.0]'],
    ['{"items":{"$ref":"#/properties/v"},"minimum":5}', '[[5.0]]', '[[4.99999999999999999999]]'],
  ])('%s takes %s and not %s', (schema, good, bad) => {
    const whole = `{"properties":{"v":${schema}}}`;
    expect(input(whole, `{"v":${good}}`)).toBeUndefined();
    expect(input(whole, `{"v":${bad}}`)).toMatch(/: \/v\S* must/);
  });

  it('keeps the digits of a result that is a bare number', () => {
    expect(result({ minimum: 5 }, '{"structuredContent":5.0}')).toBeUndefined();
    expect(result({ maximum: 4 }, '{"structuredContent":5.0}')).toMatch('at most 4');
  });
});

describe('patterns', () => {
  it.each([
    ['^a\\:b$', 'a:b', 'ab'],
    ['(?i)^yes$', 'YES', 'no'],
    ['(?P<n>a)', 'a', 'b'],
    ['^\\p{L}+$', 'żółw', 'p{L}'],
    ['^(?!-)[a-z-]+$', 'a-b', '-a'],
    ['^(a)\\1$', 'aa', 'ab'],
    ['^(a+)+$', 'aaa', `${'a'.repeat(5000)}!`],
  ])('%s', (pattern, good, bad) => {
    expect(output({ pattern }, good)).toBeUndefined();
    expect(output({ pattern }, bad)).toMatch('must match');
  });

  it('mean what they mean in ECMAScript', () => {
    const atom = fc.constantFrom(
      ...String.raw`. \s \S [\s\S] [^\s] [^] [] \w \W \d \b [.] \. \\ [a\]] [[] [\b] [\w-] \u00a0 \u{1f600} \x41 \0 \cJ \/ \p{Lu} ^ $ a* (a|A) (?<n>a) |`.split(
        ' ',
      ),
    );
    const text = fc.string({
      unit: fc.constantFrom(...'aA1 ./[]-\\\b\0\v\n\r\u00a0\u2028😀é'),
      maxLength: 3,
    });
    fc.assert(
      fc.property(
        fc.uniqueArray(atom, { maxLength: 3 }),
        fc.array(text, { minLength: 20 }),
        (atoms, texts) => {
          const [ours, native] = [compilePattern(atoms.join('')), new RegExp(atoms.join(''), 'u')];
          expect(withDeadline(() => texts.map((one) => ours.test(one)))).toEqual(
            texts.map((one) => native.test(one)),
          );
        },
      ),
      { numRuns: 500 },
    );
  });
});

describe('cost', () => {
  it('gives up on a pattern that backtracks without end', () => {
    expect(output({ pattern: '^(?=a)(a+)+$' }, `${'a'.repeat(100)}!`)).toMatch('takes more than');
  });

  it('gives up on references that double at each level of the value', () => {
    const half = { items: { $ref: '#' } };
    const nest = JSON.parse('['.repeat(80) + ']'.repeat(80));
    expect(output({ allOf: [half, half] }, nest)).toMatch('takes more than');
  });

  /** Checks a good and then a bad argument, whose first reading does `stall`. */
  const stalled = (pattern: string, stall: () => void) => {
    const inputSchema = { properties: { a: {}, b: { pattern } } };
    const schemas = schemasOf({});
    const once = vi.fn().mockImplementationOnce(stall);
    const check = (b: string) => {
      const args = Object.defineProperty({ b }, 'a', { enumerable: true, get: () => once() ?? 1 });
      return refusal('arguments_invalid', () => schemas.checkArguments('t', { inputSchema }, args));
    };
    return [check('a'), check('-')];
  };

  it('does not count the time in which the processor did other work', () => {
    const now = performance.now.bind(performance);
    const spy = vi.spyOn(performance, 'now');
    onTestFinished(() => spy.mockRestore());
    const answers = stalled('^a', () => void spy.mockImplementation(() => now() + 60_000));
    expect(answers).toEqual([undefined, expect.stringContaining('/b must')]);
  });

  it('starts again with a new validator if the watchdog stopped a check that had to wait', () => {
    const validators = new Set<Validator>();
    const { fault } = Validator.prototype;
    const spy = vi.spyOn(Validator.prototype, 'fault');
    onTestFinished(() => spy.mockRestore());
    spy.mockImplementation(function (this: Validator, value) {
      validators.add(this);
      // The first run only finds that it needs the watchdog.
      if (spy.mock.calls.length === 2)
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000);
      return fault.call(this, value);
    });
    const answers = stalled('^(?!-)', () => undefined);
    expect(answers).toEqual([undefined, expect.stringContaining('/b must')]);
    expect(validators.size).toBe(2);
  });

  it('checks 30,000 strings against a lookahead within the deadline', () => {
    expect(output({ items: { pattern: '^(?!-)' } }, Array(30_000).fill('a'))).toBeUndefined();
  });

  it('checks that 30,000 objects are unique within the deadline', () => {
    const items = Array.from({ length: 30_000 }, (_, id) => ({ id }));
    expect(output({ uniqueItems: true }, items)).toBeUndefined();
  });
});

describe('arguments', () => {
  it('are checked when empty, and get no defaults', () => {
    const schema = { properties: { a: { default: 1 } } };
    const args = {};
    schemasOf({}).checkArguments('t', { inputSchema: schema }, args);
    expect(args).toEqual({});
    expect(input({ ...schema, required: ['a'] }, {})).toBeUndefined();
    expect(input({ properties: { a: {} }, required: ['a'] }, {})).toMatch('/a is required');
  });

  const nested = {
    properties: { list: { items: { anyOf: [{ properties: { task: {}, id: {} } }] } } },
  };
  it.each([
    'Task',
    'taſk',
    'tas\u212a',
    'task\0',
    'task\0x',
    'ｔask',
    'ta\u200bsk',
    'ta_sk',
    'İd',
    'ıd',
  ])('refuse the look-alike %j at any depth', (key) =>
    expect(input(nested, { list: [{ [key]: 1 }] })).toMatch(/\/list\/0\/.* could be read as/),
  );

  it('allow other extra names, and names that differ by case where both are declared', () => {
    expect(input(nested, { list: [{ task: 1, tasks: 1 }], free: { List: 1 } })).toBeUndefined();
    expect(input({ properties: { n: {}, N: {} } }, { n: 1, N: 2 })).toBeUndefined();
  });

  it('are never echoed', () => {
    const secret = `AKIA${'QZ27'.repeat(4)}`;
    const schema = { properties: { a: { enum: ['x'] } }, additionalProperties: false };
    expect(input(schema, { a: secret })).toMatch('/a must be "x". Correct');
    for (const key of [secret, 'k'.repeat(99), 'obey me']) {
      expect(input(schema, { [key]: 1 })).toMatch(': /… is not declared');
    }
  });
});

describe('results', () => {
  it('need structuredContent that fits, though an error may have none', () => {
    expect(result(A, { isError: true, content: [] })).toBeUndefined();
    expect(result(A, { isError: true, structuredContent: { a: 'x' } })).toMatch(/must be number/);
    expect(result(A, { isError: 'true', content: [] })).toMatch(/"t" ran, .* is missing/);
  });

  it('are not held to formats', () => {
    expect(output({ format: 'date-time' }, '2026-01-02T03:04:05')).toBeUndefined();
  });

  it("follow the profile's schema over the definition's, and are free with neither", () => {
    const schemas = schemasOf({ t: { outputSchema: B } });
    schemas.checkResult('t', { outputSchema: A }, { structuredContent: { b: 1 } });
    expect(() => schemas.checkResult('t', {}, { structuredContent: { a: 1 } })).toThrow(
      '/a is not',
    );
    schemas.checkResult('constructor', {}, { content: [] });
  });

  const kind = (name: string, schema: typeof A | typeof B) => ({
    properties: { k: { const: name }, ...schema.properties },
  });
  const inner = (schema: object) => ({ properties: { o: schema } });
  it.each<[string, object, unknown, unknown]>([
    ['properties', A, { a: 1 }, { a: 1, x: 1 }],
    ['items', { items: A }, [{ a: 1 }], [{ x: 1 }]],
    ['a map', { additionalProperties: A }, { k: { a: 1 } }, { k: { x: 1 } }],
    ['allOf', { allOf: [A, B] }, { a: 1, b: 1 }, { a: 1, x: 1 }],
    [
      'allOf, a level down',
      { allOf: [inner(A), inner(B)] },
      { o: { a: 1, b: 1 } },
      { o: { x: 1 } },
    ],
    ['$ref and siblings', { ...B, $ref: '#/$defs/A', $defs: { A } }, { a: 1, b: 1 }, { x: 1 }],
    ['oneOf', { oneOf: [kind('a', A), kind('b', B)] }, { k: 'a', a: 1 }, { k: 'a', b: 1 }],
    ['a nullable object', { anyOf: [A, { type: 'null' }] }, null, { x: 1 }],
    ['anyOf of required', { ...A, anyOf: [{ required: ['a'] }, {}] }, { a: 1 }, { a: 1, x: 1 }],
    ['then', { ...A, if: { required: ['a'] }, then: B }, { a: 1, b: 1 }, { b: 1 }],
    ['patternProperties', { ...A, patternProperties: { '^x-': {} } }, { 'x-a': 1 }, { x: 1 }],
    ['required alone', { ...A, required: ['b'] }, { b: 1 }, { b: 1, x: 1 }],
  ])('are closed under %s', (_name, schema, good, bad) => {
    expect(output(schema, good)).toBeUndefined();
    expect(output(schema, bad)).toMatch('is not declared');
  });

  it.each([
    { type: 'object' },
    { ...A, additionalProperties: true },
    { allOf: [A], unevaluatedProperties: {} },
    { anyOf: [A, { type: 'object' }] },
  ])('are open under %j', (schema) => expect(output(schema, { a: 1, x: 1 })).toBeUndefined());

  it.each(['draft-7', 'draft-2020-12'] as const)('take what zod emits for %s', (target) => {
    const tree = z.object({
      email: z.email(),
      at: z.iso.datetime(),
      pair: z.tuple([z.int(), z.uuid()]),
      get children() {
        return z.array(tree);
      },
    });
    const leaf = {
      email: 'a@b.test',
      at: '2026-01-02T03:04:05Z',
      pair: [1, crypto.randomUUID()],
      children: [],
    };
    const schema = z.toJSONSchema(tree, { target, io: 'input' });
    expect(output(schema, { ...leaf, children: [leaf] })).toBeUndefined();
    expect(output(schema, { ...leaf, children: [{ ...leaf, x: 1 }] })).toMatch('/children/0/x');
  });
});
