import { describe, expect, test } from 'vitest';

import { digestJson } from '../../../src/core/json/digest.js';
import { Shape } from '../../../src/core/json/shape.js';
import { Boundary } from '../../../src/core/policy/boundary.js';
import { checkBoundary } from '../../../src/core/policy/bounds.js';
import { compileBoundary, callableBy } from '../../../src/core/policy/compile.js';
import { loadPolicy } from '../../../src/core/policy/load.js';
import { caller, callOf, DESK, outcome, policyOf, refusal } from '../../support/policy.js';

const shape = new Shape(Boundary);
const UPDATE = callOf('update', { id: 'T-1' });

async function compile(body: string, call = UPDATE, owner: 'host' | 'provider' = 'provider') {
  const boundary = compileBoundary(await policyOf(body, owner), DESK, call);
  expect(shape.explain(boundary)).toBe('valid');
  return boundary;
}

describe('with no policy', async () => {
  const policy = await loadPolicy(undefined, 'host', DESK);

  test.each([
    ['read', 'low', false, 60_000, 60_000],
    ['update', 'medium', false, 60_000, 5000],
    ['purge', 'high', true, 30_000, 200],
  ])('%s gets the terms for %s risk', (tool, risk, strict, lifetimeMs, freshnessMs) => {
    const boundary = compileBoundary(policy, DESK, callOf(tool, { id: 'T-1' }));
    expect(boundary).toMatchObject({
      risk,
      receipt: strict,
      lifetimeMs,
      assurance: { freshnessMs },
    });
    expect([boundary.exact !== undefined, boundary.calls === 1]).toEqual([strict, strict]);
  });

  test('calls that one lease can serve get one digest', () => {
    const digest = (args) => digestJson(compileBoundary(policy, DESK, callOf('update', args)));
    expect(digest({ id: 'T-1', body: 'a' })).toBe(digest({ id: 'T-1', body: 'b' }));
    expect(digest({ id: 'T-1' })).not.toBe(digest({ id: 'T-2' }));
  });

  test('a change that names no object is a class riskier, and a plain read is not', () => {
    const vague = compileBoundary(policy, DESK, callOf('update'));
    expect([vague.risk, vague.why?.risk]).toEqual(['high', expect.stringContaining('no object')]);
    expect(compileBoundary(policy, DESK, callOf('read')).risk).toBe('low');
  });

  test.each(['updat', 'constructor'])('%s is undeclared', async (tool) => {
    const error = await refusal(() => compileBoundary(policy, DESK, callOf(tool)));
    expect(error.code).toBe('tool_undeclared');
    expect(error.message.includes('Did you mean "update"?')).toBe(tool === 'updat');
  });
});

test('a policy narrows every term, names its rule, and leaves the manifest as it was', async () => {
  const before = digestJson(DESK);
  const boundary = await compile(`tools:
  update:
    endpoints: [api.desk.test:443]
    receipt: true
    lifetime: 5s
    freshness: 1s
    evidence: tpm
    confinement: partial
    budget: { effects: { ticket.update: 7 }, per: lease }`);
  expect(boundary).toMatchObject({
    downstream: ['api.desk.test:443'],
    receipt: true,
    lifetimeMs: 5000,
    calls: 3,
    assurance: { freshnessMs: 1000, evidence: 'tpm', confinement: 'partial' },
    why: { downstream: 'provider policy desk, tools.update.endpoints (provider.yaml:6)' },
  });
  expect(digestJson(DESK)).toBe(before);
});

test('a policy widens nothing', async () => {
  const terms = '{ risk: low, receipt: false, lifetime: 60s, freshness: 60s }';
  const call = callOf('purge');
  expect(await compile(`tools: { purge: ${terms} }`, call)).toEqual(await compile('', call));
});

test.each([
  ['tools: { validate: { approval: true } }'],
  ['workflows: { w: { steps: [validate, update] } }'],
])('%s makes a low-risk call exact, single-use and medium', async (body) => {
  const boundary = await compile(body, callOf('validate', { id: 'T-1' }));
  expect(boundary).toMatchObject({ risk: 'medium', calls: 1, exact: digestJson({ id: 'T-1' }) });
});

test.each([
  ['budget: { calls: 1, per: 1h }', 'medium', 'low'],
  ['budget: { calls: 1, per: lease }', 'medium', 'medium'],
  ['evidence: software', 'medium', 'low'],
  ['confinement: full', 'medium', 'low'],
  ['freshness: 10s', 'medium', 'low'],
  ['receipt: true', 'medium', 'medium'],
  ['arguments: { /path: { under: /a } }', 'low', 'low'],
])('a read with %s is %s for a Host and %s for a provider', async (terms, host, provider) => {
  const [body, call] = [`tools: { read: { ${terms} } }`, callOf('read', { path: '/a' })];
  expect((await compile(body, call, 'host')).risk).toBe(host);
  expect((await compile(body, call, 'provider')).risk).toBe(provider);
});

test("a Host that closes a low-risk tool's endpoint needs a lease to say so", async () => {
  const manifest = structuredClone(DESK);
  manifest.tools.read.endpoints = ['a.test:443'];
  const risk = async (endpoints: string) => {
    const policy = await policyOf(`tools: { read: { endpoints: ${endpoints} } }`, 'host', manifest);
    return compileBoundary(policy, manifest, callOf('read')).risk;
  };
  expect([await risk('[]'), await risk('[a.test:443]')]).toEqual(['medium', 'low']);
});

test('a budget too small for one call refuses it', async () => {
  const body = 'tools: { update: { budget: { effects: { ticket.update: 1 }, per: lease } } }';
  expect(await outcome(() => compile(body))).toBe('budget_exhausted');
});

describe('a condition on arguments', () => {
  test.each([
    ['when', '{ min: 100 }', [100, '5', undefined, null], [99]],
    ['when', '{ equals: prod }', ['prod', 'Prod ', 1], ['dev']],
    ['when', '{ equals: true }', [true, 'true', 1], [false]],
    ['when', '{ under: /etc }', ['/etc/a', '/a/../etc', 'etc', '~', '/ETC/a'], ['/etcetera']],
    ['when', "{ pattern: '.*DROP.*' }", ['DROP a', 'a\nDROP'], ['SELECT']],
    [
      'when',
      '{ url: "https://a.test/admin" }',
      [
        'http://a.test./admin',
        'https://a.test//%61dmin',
        'https://a.test/x/%2e%2e/admin',
        'a.test',
      ],
      ['https://a.test/home', 'https://b.test/admin'],
    ],
    ['unless', '{ max: 100 }', [101, '5', undefined], [100]],
    ['unless', '{ equals: false, optional: true }', [true, 'false'], [false, undefined]],
  ])('%s %s raises risk on a match and in doubt', async (word, bound, raised, ordinary) => {
    const body = `tools: { update: { risk: high, ${word}: { arguments: { /any: ${bound} } } } }`;
    for (const any of [...raised, ...ordinary]) {
      const { risk } = await compile(body, callOf('update', { id: 'T-1', any }));
      expect([any, risk]).toEqual([any, raised.includes(any) ? 'high' : 'medium']);
    }
  });

  test('over a list, applies if any item matches and exempts only if all do', async () => {
    const risk = async (word: string, paths: string[]) => {
      const rule = `{ risk: high, ${word}: { arguments: { /paths/*: { under: /a } } } }`;
      return (await compile(`tools: { read: ${rule} }`, callOf('read', { paths }))).risk;
    };
    expect([await risk('when', ['/b', '/a']), await risk('when', ['/b'])]).toEqual(['high', 'low']);
    expect(await risk('unless', ['/a', '/b'])).toBe('high');
    expect(await risk('unless', ['/a', '/a/b'])).toBe('low');
  });

  test('keeps its budget off a lease that other arguments could use', async () => {
    const body = `tools:
  update: { when: { arguments: { /amount: { min: 9 } } }, budget: { calls: 1, per: 1h } }`;
    const boundary = (amount: number) => compile(body, callOf('update', { id: 'T-1', amount }));
    expect(await boundary(9)).toMatchObject({ calls: 1, exact: expect.any(String) });
    expect(await boundary(8)).not.toHaveProperty('exact');
  });
});

describe('a condition on the caller', () => {
  test.each([
    ['when: { subject: [bo, cy] }', caller('bo'), caller('ana')],
    ['when: { group: temps }', caller('a', { groups: ['x', 'temps'] }), caller('a')],
    [
      'unless: { scope: write }',
      caller('a', { scopes: ['w'] }),
      caller('a', { scopes: ['write'] }),
    ],
    ['when: { tenant: x }', caller('a', { tenant: 'x' }), caller('a', { tenant: 'y' })],
    ['when: { tenant: x }', caller('a'), caller('a', { tenant: 'y' })],
    ['unless: { tenant: x }', caller('a'), caller('a', { tenant: 'x' })],
    ['unless: { subject: a, group: g }', caller('a'), caller('a', { groups: ['g'] })],
  ])('%s denies and hides a tool', async (condition, denied, allowed) => {
    const policy = await policyOf(`tools: { update: { deny: true, ${condition} } }`);
    const error = await refusal(() =>
      compileBoundary(policy, DESK, { ...UPDATE, principal: denied }),
    );
    expect(error.code).toBe('out_of_bounds');
    expect(error.details.rule).toContain('tools.update.deny');
    compileBoundary(policy, DESK, { ...UPDATE, principal: allowed });
    expect([denied, allowed].map((who) => mayCall(policy, 'update', who))).toEqual([false, true]);
    expect(mayCall(policy, 'read', denied)).toBe(true);
  });

  test.each(['when', 'unless'])(
    'a tool denied by its arguments (%s) stays listed',
    async (word) => {
      const rule = `{ deny: true, ${word}: { arguments: { /force: { equals: true } } } }`;
      expect(mayCall(await policyOf(`tools: { update: ${rule} }`), 'update', caller('a'))).toBe(
        true,
      );
    },
  );
});

test.each([
  ['when: { operation: admin }', ['purge']],
  ['when: { data: financial }', ['update']],
  ['when: { transmits: true }', ['update']],
  ['unless: { operation: [read, write] }', ['purge']],
  ['unless: { tool: [read, validate, review, purge] }', ['update', 'retitle']],
  ['unless: { operation: read, subject: a }', ['update', 'retitle', 'purge']],
])('a general rule with %s selects %j', async (condition, denied) => {
  const policy = await policyOf(`rules: [{ deny: true, ${condition} }]`);
  const tools = Object.keys(DESK.tools);
  expect(tools.filter((tool) => !mayCall(policy, tool, caller('a')))).toEqual(denied);
  for (const tool of tools) {
    const code = await outcome(() => compileBoundary(policy, DESK, callOf(tool, {}, caller('a'))));
    expect(code).toBe(denied.includes(tool) ? 'out_of_bounds' : 'ok');
  }
});

test.each([
  ['{ caller: tenant }', 'acme', caller('a', { tenant: 'acme' }), 'ok'],
  ['{ caller: tenant }', 'globex', caller('a', { tenant: 'acme' }), 'out_of_bounds'],
  ['{ caller: tenant }', '', caller('a'), 'out_of_bounds'],
  ['{ caller: subject }', 'a', caller('a'), 'ok'],
  ['{ under: /home/$subject }', '/home/a/x', caller('a'), 'ok'],
  ['{ under: /home/$subject }', '/home/b/x', caller('a'), 'out_of_bounds'],
  ['{ under: /home/$subject }', '/home/b/x', caller('.'), 'out_of_bounds'],
  ['{ under: /home/$subject }', '/home/b/x', caller('b/x'), 'out_of_bounds'],
  ['{ under: /home/$tenant }', '/home/b/x', caller('a'), 'out_of_bounds'],
])('%s with %j for %j is %s', async (bound, any, principal, expected) => {
  const call = callOf('update', { id: 'T-1', any }, principal);
  const body = `tools: { update: { arguments: { /any: ${bound} } } }`;
  const work = async () => checkBoundary(await compile(body, call), 'update', call.arguments);
  expect(await outcome(work)).toBe(expected);
});

function mayCall(policy, tool, principal) {
  return callableBy(policy, principal)(tool);
}

test('rules that differ only in whom they are about share one list of tools', async () => {
  const rules = ['a', 'b'].map((subject) => ({ deny: true, when: { subject } }));
  const [first, second] = (await policyOf(`rules: ${JSON.stringify(rules)}`)).denials;
  expect(first.tools).toBe(second.tools);
});
