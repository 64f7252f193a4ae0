import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, test } from 'vitest';

import { compileBoundary } from '../../../src/core/policy/compile.js';
import { argumentFault } from '../../../src/core/policy/fit.js';
import { LivePolicy, loadPolicy } from '../../../src/core/policy/load.js';
import { checkAgreement, policyWarnings } from '../../../src/core/policy/review.js';
import * as settings from '../../../src/core/policy/settings.js';
import { ROOT, scratch } from '../../support/cli.js';
import { callOf, DESK, outcome, policyOf, refusal } from '../../support/policy.js';

const update = (terms: string) => `tools:\n  update:\n    ${terms}`;
const bound = (text: string) => update(`arguments:\n      ${text}`);

test.each([
  ['tool: {}', 4, 'Did you mean "tools"?'],
  ['tools:\n  updat: {}', 5, 'Did you mean "update"?'],
  ['tools:\n  "*": {}', 5, 'under "rules"'],
  ['tools:\n  __proto__: { deny: true }', 5, 'has no tool "__proto__"'],
  [update('budgit: {}'), 6, 'Did you mean "budget"?'],
  [update('- risk: hihg'), 6, 'Did you mean "high"?'],
  [update('deny: yes'), 6, 'Expected boolean'],
  [update('{ when: { subject: “bo” }, deny: true }'), 6, 'curly quote'],
  [update('{ when: { group: [a, b\u00a0] }, deny: true }'), 6, 'invisible character'],
  [update('{ when: { scope: read write }, deny: true }'), 6, 'Write a list'],
  [update('when: {}'), 6, 'condition is empty'],
  [update('{ when: { group: a }, deny: false }'), 5, 'use "unless"'],
  [update('{ when: { operation: read }, deny: true }'), 5, 'selects no tool'],
  [update('{ when: { data: finantial }, deny: true }'), 6, 'Did you mean "financial"?'],
  [update('{ unless: { arguments: { /forse: { equals: 1 } } }, deny: true }'), 6, '"/force"'],
  [update('budget: { calls: 5 }'), 6, '"per" is missing'],
  [update('budget: { calls: 5, per: hour }'), 6, 'is not a time from 1ms to 366d'],
  [update('budget: { per: 1h }'), 6, 'limits nothing'],
  [update('budget: { effects: { ticket.updat: 1 }, per: 1h }'), 6, '"ticket.update"'],
  [update('freshness: 5m'), 6, 'from 0ms to 1m'],
  [update('endpoints: [mail.test:26]'), 6, 'Did you mean "mail.test:25"?'],
  [update('endpoints: [mail.test]'), 6, 'has no port'],
  [update('endpoints: [Mail.test:25]'), 6, 'as "mail.test:25"'],
  [bound('/bdy: { maxLength: 1 }'), 7, 'Did you mean "/body"'],
  [bound('/body/x: { maxLength: 1 }'), 7, 'has no argument "/body/x"'],
  [bound('body: { maxLength: 1 }'), 7, 'Did you mean "/body"?'],
  [bound('/body: { maxLenght: 1 }'), 7, 'Did you mean "maxLength"'],
  [bound('/body: { max: 1 }'), 7, 'whose type is string'],
  [bound('/body: { optional: true }'), 7, 'says nothing'],
  [bound('/body: { absent: true, maxLength: 1 }'), 7, 'nothing to test'],
  [bound('/body: { caller: tenant, equals: a }'), 7, 'Remove one'],
  [bound('/amount: { min: 2, max: 1 }'), 7, 'No value is within'],
  [bound('/body: { under: ~/notes }'), 7, 'servers expand'],
  [bound('/body: { under: /a/../b }'), 7, 'holds ".."'],
  [bound('/body: { under: /a/$user }'), 7, '$subject and $tenant'],
  [bound('/body: { under: /a/* }'), 7, 'wildcard'],
  [bound('/body: { url: a.test/x }'), 7, 'not an absolute URL'],
  [bound('/body: { url: "https://a.test/?x=1" }'), 7, 'more than an origin'],
  [bound("/body: { pattern: '(?=a)' }"), 7, 'RE2'],
  ['tools:\n  read:\n    arguments: { /paths: { under: /a } }', 6, 'write "/paths/*"'],
  ['rules:\n  - arguments: { /tenant: { caller: tenant } }', 5, '"read" has no argument'],
  ['rules:\n  - { deny: true, unless: { tool: [raed] } }', 5, 'Did you mean "read"?'],
  ['workflows:\n  w: { steps: [validat, update] }', 5, 'Did you mean "validate"'],
  ['workflows:\n  w: { steps: [update, update] }', 5, 'only one step'],
  ['workflows:\n  w: { steps: [update, retitle], same: [/body] }', 5, '"retitle" has no argument'],
  ['guards:\n  tools: { raed: {} }', 5, 'Did you mean "read"?'],
  ['guards:\n  waive: [credential.jtw]', 5, '"credential.jwt"'],
])('%j is refused at line %i: %s', async (body, line, words) => {
  const { code, message } = await refusal(() => policyOf(body));
  expect(code).toBe('input_invalid');
  expect(message).toMatch(new RegExp(`provider\\.yaml:${line}:\\d+: `));
  expect(message).toContain(words);
});

test('an optional bound in a general rule need fit only some tools', async () => {
  await policyOf('rules: [{ arguments: { /tenant: { caller: tenant, optional: true } } }]');
  const typo = 'rules: [{ arguments: { /tenent: { caller: tenant, optional: true } } }]';
  expect(await outcome(() => policyOf(typo))).toBe('input_invalid');
});

test("a Host's policy can't hold a provider's section", async () => {
  const { message } = await refusal(() => policyOf('guards: { egress: observe }', 'host'));
  expect(message).toContain("host.yaml:4:1: at /guards: Only a provider's policy");
});

test.each([
  ['format: 1\nid: a', '"version" is missing'],
  ['format: 1\nid: a\nversion: 0', 'greater or equal to 1'],
  ['format: 1\nid: built-in\nversion: 1', 'taken by the default'],
  ['format: 2\nnovelty: 1', 'needs a newer acle'],
])('%j is refused: %s', async (text, words) => {
  const path = join(scratch(), 'p.yaml');
  writeFileSync(path, text);
  expect((await refusal(() => loadPolicy(path, 'provider', DESK))).message).toContain(words);
});

test('the digest follows the content and not the layout', async () => {
  const digest = async (body: string) => (await policyOf(body)).ref.digest;
  const first = await digest('tools: { read: { deny: true } }');
  expect(await digest('# Why.\ntools:\n  read:\n    deny: true')).toBe(first);
  expect(await digest('tools: { read: { deny: false } }')).not.toBe(first);
});

test('a policy of format 1 keeps its digest and its keys in the ledger', async () => {
  const path = join(ROOT, 'test/vectors/policy/format-1.yaml');
  const policy = await loadPolicy(path, 'provider', DESK);
  const { charges, steps } = compileBoundary(policy, DESK, callOf('update', { id: 'T-1' }));
  const keys = [policy.ref.digest, ...charges.map(({ key }) => key), steps[0].workflow];
  expect(keys).toMatchInlineSnapshot(`
    [
      "sha256:3af77e09524e41c6261d1da85b1118e12f10ad070ceb118cfd1b157ead864d6c",
      "provider:desk:912434a79887b904703187fdb55804c3:calls:3600000",
      "provider:desk:912434a79887b904703187fdb55804c3:9525c540204f6fb5:3600000",
      "provider:desk:3057247c3db4388a203d6301c55d30ca",
    ]
  `);
});

test.each([
  ['/a/b', { properties: { a: { $ref: '#/$defs/A' } }, $defs: { A: { properties: { b: {} } } } }],
  [
    '/a/*/b',
    { properties: { a: { anyOf: [{ items: { properties: { b: {} } } }, { type: 'null' }] } } },
  ],
  ['/a/a/b', { properties: { a: { $ref: '#' }, b: {} } }],
  ['/a/b', { properties: { a: { properties: { b: {} }, additionalProperties: true } } }],
])('%s is found in %j, and a misspelling is not', (pointer, schema) => {
  expect(argumentFault('t', schema, pointer)).toBeUndefined();
  expect(argumentFault('t', schema, pointer.replace(/b$/, 'c'))).toContain('has no argument');
});

test.each([{ type: 'object' }, { additionalProperties: { type: 'string' } }])(
  'any name is found in %j',
  (map) => expect(argumentFault('t', { properties: { a: map } }, '/a/x')).toBeUndefined(),
);

test('a bad policy on reload leaves the old one in force', async () => {
  let body = '';
  const warnings: string[] = [];
  const log = { info: () => undefined, warn: (text: string) => warnings.push(text) };
  const live = await LivePolicy.open(() => policyOf(body), log);
  const first = live.current;
  body = 'tools: { raed: {} }';
  expect([await live.reload(), live.current]).toEqual([false, first]);
  expect(warnings).toEqual([expect.stringMatching(/no tool "raed".* stays in force/)]);
  body = 'tools: { read: {} }';
  expect(await live.reload()).toBe(true);
  expect(live.current.ref.digest).not.toBe(first.ref.digest);
});

describe("a provider's settings", async () => {
  const plain = await loadPolicy(undefined, 'provider', DESK);
  const digest = `sha256:${'a'.repeat(64)}`;
  const policy = await policyOf(`guards:
  egress: observe
  scan: redact
  risks: { high: { egress: enforce, scan: withhold } }
  tools: { purge: { output: observe, scan: flag, waive: [credential.jwt] } }
methods: [vendor/stats]
workload: { digests: ['${digest}'], evidence: software, confinement: full, freshness: 1s }`);

  test('by default enforce, flag, pass no unknown method and accept any workload', () => {
    expect(Object.values(settings.guardModes(plain, 'read', 'low'))).toEqual(
      Array(3).fill('enforce'),
    );
    expect(settings.scanSettings(plain, undefined, 'low')).toEqual({ action: 'flag', waived: [] });
    expect(settings.relaxedGuards(plain)).toEqual([]);
    expect(settings.allowsMethod(plain, 'vendor/stats')).toBe(false);
    const remote = { digest: undefined, evidence: 'none', confinement: 'none' } as const;
    expect(settings.workloadRefusal(plain, remote)).toBeUndefined();
  });

  test('go by tool, then by risk, then overall', () => {
    expect(settings.guardModes(policy, undefined, 'low').egress).toBe('observe');
    const modes = { discovery: 'enforce', egress: 'enforce', output: 'observe' };
    expect(settings.guardModes(policy, 'purge', 'high')).toEqual(modes);
    expect(settings.scanSettings(policy, 'read', 'low').action).toBe('redact');
    expect(settings.scanSettings(policy, 'read', 'high').action).toBe('withhold');
    const waiving = { action: 'flag', waived: ['credential.jwt'] };
    expect(settings.scanSettings(policy, 'purge', 'high')).toEqual(waiving);
    expect(settings.relaxedGuards(policy)).toEqual([
      'egress',
      'output for tool purge',
      'scan rule credential.jwt for tool purge',
    ]);
    expect(settings.allowsMethod(policy, 'vendor/stats')).toBe(true);
  });

  test.each([
    [{ digest: undefined }, 'digests'],
    [{ digest: `sha256:${'b'.repeat(64)}` }, 'digests'],
    [{ evidence: 'none' }, 'evidence'],
    [{ confinement: 'partial' }, 'confinement'],
  ])('refuse a workload with %j', (change, rule) => {
    const good = { digest, evidence: 'tpm', confinement: 'full' } as const;
    expect(settings.workloadRefusal(policy, good)).toBeUndefined();
    expect(settings.workloadRefusal(policy, { ...good, ...change })).toContain(`workload.${rule}`);
  });

  test("reach every call's boundary", () => {
    const { assurance } = compileBoundary(policy, DESK, callOf('read'));
    expect(assurance).toEqual({ evidence: 'software', confinement: 'full', freshnessMs: 1000 });
  });
});

describe('a review', () => {
  test('finds two workflows that wait for each other', async () => {
    const order = async (steps: string) => {
      const provider = await policyOf('workflows: { w: { steps: [validate, review] } }');
      const host = await policyOf(`workflows: { w: { steps: ${steps} } }`, 'host');
      return outcome(() => checkAgreement([host, provider], DESK));
    };
    expect(await order('[review, validate]')).toBe('policy_conflict');
    expect(await order('[validate, review, update]')).toBe('ok');
  });

  test('warns of what a workflow cannot see', async () => {
    const warnings = async (last: string) =>
      policyWarnings(await policyOf(`workflows: { w: { steps: [validate, ${last}] } }`), DESK);
    expect(await warnings('update')).toEqual([expect.stringContaining('no object for "purge"')]);
    expect(await warnings('purge')).toEqual([expect.stringContaining('one run at a time')]);
  });
});
