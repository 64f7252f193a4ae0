import { posix } from 'node:path';

import fc from 'fast-check';
import { describe, expect, test } from 'vitest';

import { parseJson } from '../../../src/core/json/parse-json.js';
import { checkBoundary } from '../../../src/core/policy/bounds.js';
import { compileBoundary } from '../../../src/core/policy/compile.js';
import { pathBreach } from '../../../src/core/policy/path-bound.js';
import { callOf, DESK, outcome, policyOf, refusal } from '../../support/policy.js';

async function check(bound: string, value: unknown, pointer = '/any') {
  const policy = await policyOf(`tools: { update: { arguments: { "${pointer}": ${bound} } } }`);
  const call = callOf('update', { id: 'T-1', any: value });
  checkBoundary(compileBoundary(policy, DESK, call), 'update', call.arguments);
}

const BOUNDS: [bound: string, within: unknown[], outside: unknown[], pointer?: string][] = [
  ['{ equals: 7 }', [7, parseJson('7.0')], [8, '7', null, [7], undefined]],
  ['{ equals: null }', [null], [undefined, 0]],
  ['{ equals: { a: 1, b: 2 } }', [{ b: 2, a: 1 }], [{ a: 1 }, { a: 1, b: 2, c: 3 }]],
  ['{ oneOf: [a, 2] }', ['a', 2, parseJson('2e0')], ['A', '2', undefined]],
  ['{ min: 1, max: 10 }', [1, 10, 5.5], [0, 11, '5', parseJson('10.0000000000000000001')]],
  ['{ max: 9007199254740992 }', [2 ** 53], [parseJson('9007199254740993'), parseJson('1e400')]],
  ['{ min: 9007199254740993 }', [parseJson('9007199254740993')], [2 ** 53]],
  ['{ minLength: 1, maxLength: 2 }', ['a', '😀😀', [1, 2]], ['', 'abc', [], [1, 2, 3], 1]],
  ['{ max: 1, optional: true }', [undefined, 1], [2, null]],
  ['{ absent: true }', [undefined], [null, false]],
  ["{ pattern: 'a+|b' }", ['aa', 'b'], ['ab', 'xa', 'a\n', 1]],
  ["{ pattern: '(a+)+' }", ['a'.repeat(50_000)], [`${'a'.repeat(50_000)}!`]],
  ['{ max: 1 }', [{ a: [{ n: 1 }, { n: 0 }] }], [{ a: [{ n: 1 }, { n: 2 }] }], '/any/a/*/n'],
  ['{ max: 1 }', [[1], { x: 1 }], [[], {}, undefined, 1, [1, 2], { x: 2 }], '/any/*'],
  ['{ max: 1, optional: true }', [{}, undefined], ['{"n":2}', [{ n: 2 }]], '/any/n'],
  [
    '{ under: /srv/notes }',
    ['/srv/notes', '/srv/notes/', '//srv/./notes/a', '/srv/notes/a/../b', '/srv/notes/..a b%.md'],
    [
      ...['/srv', '/srv/notes-x/a', '/srv/notesx', '/srv/Notes/a', 'srv/notes/a', 'a', '', '~/a'],
      ...['/srv/notes/..', '/srv/notes/a/../../x', '/srv/notes/../notes/a', '/x/../srv/notes/a'],
      ...['/srv/notes/a\0', '/srv/notes/..\\x', '/srv/notes/.. ', '/srv/notes/%2e%2e/x'],
      '/srv/notes/．/../x',
      ...['/srv/notes/%252E./x', '/srv/notes/‥/x', '/srv/notes/..;/x', ['/srv/notes/a']],
    ],
  ],
  ['{ under: [docs, /tmp] }', ['docs/a', './docs', '/tmp/a'], ['/docs/a', 'tmp/a', '../docs']],
  ['{ under: . }', ['a', 'a/../b'], ['..', '/a', '~', './~/a', '$HOME/a', 'C:/a', ' /a', '"/a"']],
  [
    '{ url: "https://api.a.test/v1" }',
    [
      'https://api.a.test/v1',
      'HTTPS://API.a.test:443/v1/x?y=/../%2f#z',
      'https://api.a.test/v1/a b',
    ],
    [
      ...['http://api.a.test/v1', 'https://api.a.test:444/v1', 'https://api.a.test/v10', '/v1'],
      ...['https://api.a.test.b.test/v1', 'https://api.a.test@b.test/v1', 'https:api.a.test/v1'],
      ...['https://u:p@api.a.test/v1', 'https://api.a.test\\@b.test/v1', ' https://api.a.test/v1'],
      ...['https://api%2ea.test/v1', 'https://api.a.test/v1/../x', 'https://api.a.test/x/../v1'],
      ...[
        'https://api.a.test/v1/%2e%2e/x',
        'https://api.a.test/v1/..%2fx',
        'https://api。a.test/v1',
      ],
      ...[
        'https://api.a.test/v1/..;/x',
        'https://api.a.test/v1/．./x',
        'https://api.a.test/v1/%EF%BC%8E./x',
        'https://api.a.test/v1/%252e%252e',
        'https://api.a.test/v\t1',
      ],
    ],
  ],
  ['{ url: "https://a.test" }', ['https://a.test/a%2Fb', 'https://a.test'], ['https://b.a.test/']],
];

describe.each(BOUNDS)('%s', (bound, within, outside, pointer) => {
  test('admits what is within it and nothing else', async () => {
    for (const value of within) await check(bound, value, pointer);
    for (const value of outside) {
      const code = await outcome(() => check(bound, value, pointer));
      expect([value, code]).toEqual([value, 'out_of_bounds']);
    }
  });
});

test('no path that is admitted resolves to somewhere outside the folder', () => {
  const segment = fc.constantFrom('srv', 'notes', 'notes-x', '..', '.', '', 'a');
  const start = fc.constantFrom('/srv/notes/', '/srv/', '/', '');
  let admitted = 0;
  const staysInside = fc.property(start, fc.array(segment, { maxLength: 6 }), (head, segments) => {
    const path = head + segments.join('/');
    if (pathBreach(['/srv/notes'], path)) return;
    admitted += 1;
    expect(`${posix.resolve('/elsewhere', path)}/`).toMatch(/^\/srv\/notes\//);
  });
  fc.assert(staysInside, { seed: 1, numRuns: 3000 });
  expect(admitted).toBeGreaterThan(300);
});

test('many texts together get no more matching than one', async () => {
  const texts = (count: number) => Array.from({ length: count }, () => 'a'.repeat(10_000));
  await check("{ pattern: 'a*|b{900}' }", texts(2), '/any/*');
  const { message } = await refusal(() => check("{ pattern: 'a*|b{900}' }", texts(3), '/any/*'));
  expect(message).toContain('more text than can be matched');
});

describe('a denial', () => {
  test('names the rule, its line and the value', async () => {
    const error = await refusal(() => check('{ under: /srv }', ['/srv/a', '/etc/a'], '/any/*'));
    const rule = 'provider policy desk, tools.update.arguments./any/* (provider.yaml:4)';
    expect(error.details).toEqual({ rule, pointer: '/any/1' });
    expect(error.message).toContain(`/any/1 "/etc/a" is not under "/srv". Rule: ${rule}.`);
  });

  test('shortens the value and keeps it from a terminal', async () => {
    const { message } = await refusal(() => check('{ equals: a }', `\x1b[2J${'x '.repeat(9000)}`));
    expect(message.length).toBeLessThan(400);
    expect(message).not.toContain('\x1b');
  });

  test.each([
    ['/any', 'https://ana:hunter2@a.test/'],
    ['/any', 'https://a.test/?sig=hunter2'],
    ['/any', 'Bearer hunter2'],
    ['/any', 'host=db password=hunter2'],
    ['/any', 'k_8hunter2Zq81LmPw03xYtR'],
    ['/any', { nested: 'hunter2' }],
    ['/any/apiKey', { apiKey: 'hunter2' }],
    ['/any/*', { 'token=hunter2': 1 }],
  ])('leaves out a credential at %s: %j', async (pointer, value) => {
    const { message, details } = await refusal(() => check('{ equals: a }', value, pointer));
    expect(message + JSON.stringify(details)).not.toContain('hunter2');
  });
});

describe("a lease's boundary", async () => {
  const policy = await policyOf('');
  const reusable = compileBoundary(policy, DESK, callOf('update', { id: 'T-17', body: 'a' }));

  test('serves its own tool and object only', async () => {
    checkBoundary(reusable, 'update', { id: 'T-17', body: 'b' });
    const other = await refusal(() => checkBoundary(reusable, 'update', { id: 'T-18' }));
    expect(other.message).toContain('is for /id "T-17", not "T-18"');
    expect(await outcome(() => checkBoundary(reusable, 'update', {}))).toBe('out_of_bounds');
    const tool = await refusal(() => checkBoundary(reusable, 'retitle', { id: 'T-17' }));
    expect(tool.details).toEqual({ rule: "the lease's tool" });
  });

  test('at high risk serves its exact arguments only', async () => {
    const exact = compileBoundary(policy, DESK, callOf('purge', { a: 2 ** 53, b: 1 }));
    checkBoundary(exact, 'purge', { b: 1, a: 2 ** 53 });
    const rounded = { b: 1, a: parseJson('9007199254740993') };
    expect(await outcome(() => checkBoundary(exact, 'purge', rounded))).toBe('out_of_bounds');
  });

  test('with a bound that this version does not know admits nothing', async () => {
    const bounds = [{ pointer: '/id', bound: { newer: 1 }, rule: 'r' }];
    const work = () => checkBoundary({ ...reusable, bounds }, 'update', { id: 'T-17' });
    expect(await outcome(work)).toBe('policy_conflict');
  });
});
