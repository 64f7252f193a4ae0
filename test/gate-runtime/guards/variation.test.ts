import fc from 'fast-check';
import { describe, expect, it } from 'vitest';

import { compareManifests } from '../../../src/core/manifest/changes.js';
import { isSameDefinition } from '../../../src/core/manifest/pinned.js';
import { withoutOptionalNulls } from '../../../src/core/schema/argument.js';
import { gateFor, type Loose, said, Script, tool } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller } from '../../support/wire.js';

const withInput = (inputSchema: Loose) => ({ name: 'a', inputSchema });

describe('a definition', () => {
  it('is the same in any order of its sets', () => {
    const order = <T>(items: T[]) => fc.shuffledSubarray(items, { minLength: items.length });
    const schema = fc
      .tuple(order(['a', 'enum', 'c']), order([1, 'x', null, { k: 1 }]), order(['string', 'null']))
      .chain(([required, values, type]) =>
        order([{ enum: values }, { type }, { required }]).map((anyOf) =>
          withInput({
            required,
            $defs: { a: { items: { anyOf } } },
            dependentRequired: { a: required },
          }),
        ),
      );
    fc.assert(
      fc.property(schema, schema, (a, b) => isSameDefinition(a, b)),
      { seed: 5 },
    );
  });

  it.each([
    [{ prefixItems: [{ type: 'string' }, true] }, { prefixItems: [true, { type: 'string' }] }],
    [{ const: { required: [1, 2] } }, { const: { required: [2, 1] } }],
    [{ enum: [[1, 2]] }, { enum: [[2, 1]] }],
    [{ enum: [1, 2] }, { enum: [2, 1, 3] }],
  ])('%j is not %j', (a, b) => {
    expect(isSameDefinition(withInput(a), withInput(b))).toBe(false);
  });

  it('may differ where two launches of the draft did, and nowhere else', async () => {
    const script = new Script();
    let [count, description] = [0, 'Reads'];
    const listed = () =>
      tool('low', {
        description,
        inputSchema: { properties: { fields: { default: `a,b,${count++}` } } },
      });
    script.on['tools/list'] = () => ({ tools: [listed()] });
    const { url, manifest } = await gateFor(script);
    const { definition, variesAt, alternates } = manifest.tools.low!;
    expect([variesAt, alternates]).toEqual([['/inputSchema/properties/fields/default'], undefined]);
    const caller = new HttpCaller(url);
    expect((await caller.post(asking('tools/list'))).result.tools).toEqual([definition]);
    description = 'Reads, and more';
    expect((await caller.post(asking('tools/list'))).result.tools).toEqual([]);

    const strict = { ...manifest, tools: { low: { ...manifest.tools.low!, variesAt: undefined } } };
    expect(compareManifests(strict, manifest)).toMatchObject([{ effect: 'widened' }]);
  });
});

describe('an argument', () => {
  const text = { type: 'string' };
  const inputSchema = {
    type: 'object',
    properties: {
      must: text,
      may: text,
      filled: { ...text, default: 'x' },
      maybe: { type: ['string', 'null'] },
    },
    required: ['must', 'filled'],
  };

  it('with a default may be left out, and an optional null is left out', async () => {
    const script = new Script();
    script.tools = [tool('low', { inputSchema }), tool('high', { inputSchema })];
    const gate = await gateFor(script);
    const [sent, got] = [
      { must: 'a', may: null, filled: null, maybe: null },
      { must: 'a', maybe: null },
    ];
    const caller = new HttpCaller(gate.url);
    expect((await caller.post(calling('low', sent))).result).toMatchObject(
      said(JSON.stringify(got)),
    );
    for (const wrong of [{ must: null }, { may: 'a' }]) {
      expect(denialOf(await caller.post(calling('low', wrong))).code).toBe('arguments_invalid');
    }
    const client = await connectTo(gate.url);
    await client.initialize();
    expect((await client.ask(calling('high', sent))).result).toMatchObject(
      said(JSON.stringify(got)),
    );
  });

  it.each([
    [{ anyOf: [text, { type: 'null' }] }, true],
    [{ ...text, nullable: true }, true],
    [{ enum: ['a', null] }, true],
    [{}, true],
    [{ enum: ['a'] }, false],
    [{ $ref: '#/$defs/text' }, false],
  ])('of the schema %j keeps a null at any depth: %s', (a, isKept) => {
    const root = { $defs: { text }, properties: { rows: { items: { properties: { a } } } } };
    const row = isKept ? { a: null, unnamed: null } : { unnamed: null };
    const unchanged = { rows: [{ unnamed: null }, null] };
    expect(withoutOptionalNulls(root, unchanged)).toBe(unchanged);
    expect(withoutOptionalNulls(root, { rows: [{ a: null, unnamed: null }, null] })).toEqual({
      rows: [row, null],
    });
  });
});
