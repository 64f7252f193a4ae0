import fc from 'fast-check';
import { describe, expect, test } from 'vitest';

import { stringifyJson } from '../../../src/core/json/json.js';
import { parseJson } from '../../../src/core/json/parse-json.js';
import { coversEndpoint } from '../../../src/core/manifest/endpoint.js';
import type { Boundary } from '../../../src/core/policy/boundary.js';
import { checkBoundary } from '../../../src/core/policy/bounds.js';
import { compileBoundary } from '../../../src/core/policy/compile.js';
import { intersectBoundaries } from '../../../src/core/policy/intersect.js';
import { buildPolicy } from '../../../src/core/policy/policy.js';
import { callOf, DESK, outcome, policyOf, refusal } from '../../support/policy.js';

const UPDATE = callOf('update', { id: 'T-1', body: 'a' });

describe('for any two policies', () => {
  const paths = ['/a', '/a/b', '/a/b/c', '/ab', '/'];
  const urls = ['https://a.test', 'https://a.test/x', 'https://a.test/x/y', 'https://b.test'];
  const values = [0, 1, 2, 3, '', 'a', 'aa', 'b', ...paths, ...urls, [], [1, 2], null];
  const endpoints = ['*.desk.test:443', '*.a.desk.test:443', 'x.a.desk.test:443', 'mail.test:25'];
  const some = <T>(items: T[]) => fc.subarray(items, { minLength: 1 });
  const partial = (members) => fc.record(members, { requiredKeys: [] });
  const bound = fc
    .tuple(
      fc.oneof(
        fc.record({ equals: fc.constantFrom(...values) }),
        fc.record({ oneOf: some(values) }),
        partial({ min: fc.nat(3), max: fc.nat(3) }),
        partial({ minLength: fc.nat(3), maxLength: fc.nat(3) }),
        fc.record({ under: some(paths) }),
        fc.record({ url: some(urls) }),
        fc.record({ pattern: fc.constantFrom('a*', '[ab]', '/a.*') }),
        fc.constant({ absent: true }),
      ),
      partial({ optional: fc.boolean() }),
    )
    .map(([tests, optional]) => ({ ...tests, ...optional }));
  const terms = partial({
    arguments: fc.record({ '/any': bound }),
    risk: fc.constantFrom('low', 'medium', 'high'),
    endpoints: fc.subarray(endpoints),
    receipt: fc.boolean(),
    approval: fc.boolean(),
    evidence: fc.constantFrom('none', 'software', 'tpm'),
    confinement: fc.constantFrom('none', 'partial', 'full'),
    freshness: fc.constantFrom('100ms', '1s', '60s'),
    lifetime: fc.constantFrom('1s', '45s'),
    budget: fc.record({
      calls: fc.integer({ min: 1, max: 3 }),
      per: fc.constantFrom('lease', '1h'),
    }),
  });
  const compile = (owner, update, call) => {
    const document = { format: 1 as const, id: 'p', version: 1, tools: { update } };
    return compileBoundary(buildPolicy(document, owner, DESK, String), DESK, call);
  };
  const admits = async (boundary: () => Boundary, args) =>
    (await outcome(() => checkBoundary(boundary(), 'update', args))) === 'ok';

  test('the intersection admits exactly the calls that both admit', async () => {
    const tally = { admitted: 0, refused: 0, conflicts: 0 };
    const exact = fc.asyncProperty(bound, bound, terms, async (first, second, others) => {
      const calls = [undefined, ...values].map((any) => callOf('update', { id: 'T-1', any }));
      for (const call of calls) {
        const host = compile('host', { ...others, arguments: { '/any': first } }, call);
        const provider = compile('provider', { arguments: { '/any': second } }, call);
        const both = () => intersectBoundaries(host, provider);
        const expected =
          (await admits(() => host, call.arguments)) &&
          (await admits(() => provider, call.arguments));
        expect(await admits(both, call.arguments)).toBe(expected);
        if ((await outcome(both)) !== 'ok') tally.conflicts += 1;
        else tally[expected ? 'admitted' : 'refused'] += 1;
      }
    });
    await fc.assert(exact, { seed: 5, numRuns: 400 });
    expect(Math.min(...Object.values(tally))).toBeGreaterThan(100);
  });

  test('each term is the stricter one, and intersecting again changes nothing', () => {
    const strictest = (order: string[], ...words: string[]) =>
      order.findLast((word) => words.includes(word));
    const opens = ({ downstream }: Boundary, endpoint: string) =>
      downstream.some((outer) => coversEndpoint(outer, endpoint));
    const stricter = fc.property(terms, terms, (first, others) => {
      // With bounds on one side only, there is no conflict.
      const second = { ...others, arguments: {} };
      const [a, b] = [compile('host', first, UPDATE), compile('provider', second, UPDATE)];
      const [x, y] = [a.assurance, b.assurance];
      const both = intersectBoundaries(a, b);
      expect(both).toMatchObject({
        risk: strictest(['low', 'medium', 'high'], a.risk, b.risk),
        calls: Math.min(a.calls, b.calls),
        lifetimeMs: Math.min(a.lifetimeMs, b.lifetimeMs),
        receipt: a.receipt || b.receipt,
        approval: { ...a.approval, ...b.approval },
        charges: [...a.charges, ...b.charges],
        assurance: {
          freshnessMs: Math.min(x.freshnessMs, y.freshnessMs),
          evidence: strictest(['none', 'software', 'tpm'], x.evidence, y.evidence),
          confinement: strictest(['none', 'partial', 'full'], x.confinement, y.confinement),
        },
      });
      expect(both.exact).toBe(a.exact ?? b.exact);
      for (const endpoint of ['x.a.desk.test:443', 'y.a.desk.test:443', 'b.desk.test:443']) {
        expect(opens(both, endpoint)).toBe(opens(a, endpoint) && opens(b, endpoint));
      }
      const leased = parseJson(stringifyJson(both)) as Boundary;
      expect(intersectBoundaries(leased, b)).toEqual(both);
    });
    fc.assert(stricter, { seed: 6, numRuns: 500 });
  });
});

test('a conflict names both rules', async () => {
  const under = async (folder: string, owner) => {
    const body = `tools: { update: { arguments: { /body: { under: ${folder} } } } }`;
    return compileBoundary(await policyOf(body, owner), DESK, UPDATE);
  };
  const [host, provider] = [await under('/a', 'host'), await under('/ab', 'provider')];
  const { code, message } = await refusal(() => intersectBoundaries(host, provider));
  expect(code).toBe('policy_conflict');
  expect(message).toMatch(/host policy desk, .*host.yaml:4.*provider policy desk, .*provider.yaml/);
});

describe("a Host's boundary that it did not compile honestly", async () => {
  const policy = await policyOf(`tools:
  update: { budget: { calls: 1, per: 1h }, approval: true, endpoints: ['*.desk.test:443'] }
workflows: { w: { steps: [validate, update], same: [/body] } }`);
  const provided = compileBoundary(policy, DESK, UPDATE);
  const honest = compileBoundary(await policyOf('', 'host'), DESK, UPDATE);
  const [[charge], [step]] = [provided.charges, provided.steps];
  const bound = (tests: object) => ({ pointer: '/body', bound: tests, rule: 'r' });

  test('widens nothing and drops nothing', () => {
    const wide = { ...honest, risk: 'low', lifetimeMs: 9e9, downstream: ['*:443', 'b.test:80'] };
    expect(intersectBoundaries(wide, provided)).toEqual(provided);
  });

  test.each([
    ['another tool', { tool: 'retitle' }],
    ['another operation', { operation: 'read' }],
    ['another object', { object: { pointer: '/id', value: 'T-2' } }],
    ['no object', { object: undefined }],
    ['no effects', { effects: {} }],
    ['other exact arguments', { exact: `sha256:${'0'.repeat(64)}` }],
    ["the provider's budget with a shorter window", { charges: [{ ...charge, windowMs: 1 }] }],
    ["the provider's budget at no cost", { charges: [{ ...charge, amount: 0 }] }],
    ["the provider's first step", { steps: [{ ...step, index: 0, steps: ['update', 'x'] }] }],
    ["the provider's step for other text", { steps: [{ ...step, same: provided.exact }] }],
    ["another tool's step", { steps: [{ ...step, workflow: 'host:w', index: 0 }] }],
    ['a step on another object', { steps: [{ ...step, workflow: 'host:w', object: 'T-2' }] }],
    ['a path in an endpoint', { downstream: ['b.test/.desk.test:443'] }],
    ['an unknown bound', { bounds: [bound({ newer: 1 })] }],
    ['a broken pattern', { bounds: [bound({ pattern: '(' })] }],
    ['a broken URL', { bounds: [bound({ url: 'a' })] }],
    ['too many bounds', { bounds: Array(65).fill(bound({ maxLength: 9 })) }],
    ['too many patterns', { bounds: Array(17).fill(bound({ pattern: 'a' })) }],
  ])('is refused for %s', async (_name, change) => {
    const work = () => intersectBoundaries({ ...honest, ...change }, provided);
    expect(await outcome(work)).toBe('policy_conflict');
  });

  test('gets no high-risk lease without exact arguments', async () => {
    const plain = compileBoundary(await policyOf(''), DESK, UPDATE);
    const work = () => intersectBoundaries({ ...honest, risk: 'high' }, plain);
    expect(await outcome(work)).toBe('policy_conflict');
  });
});
