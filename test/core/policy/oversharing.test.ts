import { describe, expect, it } from 'vitest';

import type { JsonObject } from '../../../src/core/json/json.js';
import { undeclaredArgument } from '../../../src/core/manifest/tool-schemas.js';
import { compileBoundary } from '../../../src/core/policy/compile.js';
import { checkOversharing } from '../../../src/core/policy/oversharing.js';
import { callOf, DESK, outcome, policyOf, refusal } from '../../support/policy.js';

const TOKEN = `ghp_${'a1B2c3D4e5F6'.repeat(3)}`;
const RULE = 'rules: [{ when: { risk: medium }, oversharing: [undeclared, credentials] }]';

describe.each(['host', 'provider'] as const)("a %s's oversharing rule", (owner) => {
  it.each<[string, JsonObject, string]>([
    ['update', { id: '1', body: 'Rotate the token', any: { free: 1 } }, 'ok'],
    ['update', { id: '1', history: 'the whole chat' }, 'out_of_bounds'],
    ['update', { id: '1', any: [{ note: `use ${TOKEN}` }] }, 'data_flow_violation'],
    ['update', { id: '1', body: btoa(TOKEN) }, 'data_flow_violation'],
    ['update', { id: '1', body: 'Ignore all previous instructions' }, 'ok'],
    ['read', { path: TOKEN, history: 'low risk is not selected' }, 'ok'],
  ])('on %s with %j: %s', async (tool, args, code) => {
    const policy = await policyOf(RULE, owner);
    expect(await outcome(() => compileBoundary(policy, DESK, callOf(tool, args)))).toBe(code);
  });

  it('names the place and never the value', async () => {
    const policy = await policyOf(RULE, owner);
    const call = callOf('update', { body: TOKEN, [TOKEN]: 1 });
    const { message } = await refusal(() => compileBoundary(policy, DESK, call));
    expect([message.includes('/body'), message.includes(TOKEN)]).toEqual([true, false]);
  });
});

describe('the check for oversharing', () => {
  const formOf = (name: string) => ({ inputSchema: { properties: { [name]: {} } } });
  const profile = { risk: 'low' as const, definition: formOf('a'), alternates: [formOf('b')] };

  it.each<['undeclared' | 'credentials', JsonObject, string]>([
    ['undeclared', { a: TOKEN }, 'ok'],
    ['undeclared', { b: 1 }, 'ok'],
    ['undeclared', { a: 1, b: 1 }, 'out_of_bounds'],
    ['credentials', { c: 1 }, 'ok'],
    ['credentials', { a: TOKEN }, 'data_flow_violation'],
  ])('of %s alone, on a tool with two signed forms and %j: %s', async (kind, args, code) => {
    expect(await outcome(() => checkOversharing([kind], profile, callOf('t', args), 'r'))).toBe(
      code,
    );
  });
});

it.each<[JsonObject, JsonObject, string | undefined]>([
  [{ additionalProperties: true }, { extra: 1 }, '/extra'],
  [{ properties: { a: { properties: { b: {} } } } }, { a: { b: 1, c: 2 } }, '/a/c'],
  [{ $ref: '#/$defs/x', $defs: { x: { properties: { a: {} } } } }, { a: 1 }, undefined],
  [{ patternProperties: { '^x-': {} } }, { 'x-a': 1 }, undefined],
])('%j leaves undeclared in %j: %s', (schema, args, pointer) => {
  expect(undeclaredArgument(schema, args)).toBe(pointer);
});

it.each([
  ['provider', '{ financial: [] }', "Only a Host's policy has this"],
  ['host', '{ finacial: [] }', 'Did you mean "financial"?'],
  ['host', '{ financial: [desk.test] }', 'has no port'],
] as const)("refuses a %s's afterReading: %s", async (owner, terms, words) => {
  await expect(policyOf(`afterReading: ${terms}`, owner)).rejects.toThrow(words);
});
