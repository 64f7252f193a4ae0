import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { describe, expect, it, vi } from 'vitest';

import { endpointNeed } from '../../../src/authoring/wrap/endpoints.js';
import { apiHostsIn } from '../../../src/authoring/wrap/offers.js';
import {
  guessDenied,
  pathNeeds,
  pathsIn,
  whyWithheld,
} from '../../../src/authoring/wrap/path-needs.js';
import { Questions } from '../../../src/authoring/wrap/questions.js';
import { Exchange } from '../../../src/core/mcp/conversation.js';
import { paramsFor, STATELESS_REVISION } from '../../../src/core/mcp/revision.js';
import { Home } from '../../../src/core/storage/home.js';
import { scratch } from '../../support/cli.js';

const account = scratch();
vi.stubEnv('HOME', account);
const home = await Home.open(join(account, '.local/share/acle'));
const at = (path: string) => path.replace(/^~/, account);
function save(path: string, text = 'a') {
  mkdirSync(dirname(at(path)), { recursive: true });
  writeFileSync(at(path), text);
  return at(path);
}
for (const it of [
  '.kube/config',
  '.cache/tool/1/run',
  'app/.git/HEAD',
  'app/a',
  'app/b',
  'app/c',
  'Documents/a',
])
  save(`~/${it}`);
symlinkSync(account, at('~/app/up'));
const around = { home, cwd: '/', reads: [], writes: [] };

describe('a path', () => {
  it.each([
    ...[
      '/',
      '~',
      '~/..',
      '~/app/up',
      '~/.config',
      '~/.local',
      '/etc',
      home.root,
      `${home.root}/keys`,
    ].map((it) => ['--read', it]),
    ...[
      '~/.bashrc',
      '~/.ssh',
      '~/.local/bin/git',
      '~/app/.git/hooks',
      '~/.claude',
      '~/.config/Claude',
      '/usr/lib/a',
      '/etc/a',
    ].map((it) => ['--write', it]),
    ['--read', '~/${a}'],
  ])('is never offered as %s %s', (flag, path) => {
    expect(whyWithheld({ flag: flag as '--read', value: join(at(path)) }, home)).toBeDefined();
  });

  it.each([
    ['--read', '~/.ssh/config'],
    ['--write', '~/.kube'],
    ['--write', '~/app'],
    ['--write', '~/Documents'],
    ['--write', '~/.config/fx'],
  ] as const)('may be offered as %s %s', (flag, path) => {
    expect(whyWithheld({ flag, value: at(path) }, home)).toBeUndefined();
  });

  it.each([
    [['read ~/.kube/config'], [], true, ['--read ~/.kube/config']],
    [['read ~/app/.git/HEAD'], ['~/app'], true, ['--read ~/app']],
    [['read ~/Documents'], ['~/Documents/a'], true, ['--read ~/Documents/a']],
    [['read ~/app/a', 'read ~/app/b', 'read ~/app/c'], [], true, ['--read ~/app']],
    [['read ~/app/a', 'write ~/app/new/b'], [], true, ['--write ~/app']],
    [['read ~/.cache/tool/1/run'], [], true, ['--read ~/.cache/tool']],
    [['read ~/.cache/tool/1/run', 'write ~/app/a.lock'], [], false, []],
    [
      ['read ~/.bashrc', 'read /etc/machine-id', 'write /tmp/no/such/a', 'write ~/.new/a'],
      [],
      true,
      [],
    ],
  ])('%j with %j named, failed: %s, needs %j', (accesses, named, hasFailed, expected) => {
    const denied = accesses
      .map((it) => it.split(' '))
      .map(([mode, path]) => ({ mode: mode as 'read', path: at(path!) }));
    const needs = pathNeeds(denied, named.map(at), around, hasFailed);
    expect(needs.map((it) => `${it.flag} ${it.value.replace(account, '~')}`)).toEqual(expected);
  });

  it('in a cache is no need once the server has its own, unless a grant made that read-only', () => {
    const [path, folder] = [at('~/.cache/tool/1/run'), scratch()];
    mkdirSync(join(folder, '.cache/tool/1'), { recursive: true });
    const own = { ...around, privateHome: { at: account, folder } };
    const denied = (['read', 'write'] as const).map((mode) => ({ path, mode }));
    expect(pathNeeds(denied, [], own, true)).toEqual([]);
    const reads = [at('~/.cache/tool')];
    expect(pathNeeds(denied, [], { ...own, reads }, true)).toEqual([
      { flag: '--write', value: path },
    ]);
  });

  it('is found without strace in a failure, or in a granted file', () => {
    const reads = [save('~/fx.yaml', 'key: "./.kube/config"\nurl: https://a.test/b\n')];
    expect(guessDenied(`Cannot open '${at('~/app/a')}'.`, [], { ...around, reads })).toEqual(
      ['~/app/a', '~/.kube/config'].map((it) => ({ path: at(it), mode: 'read' })),
    );
  });

  it('is read from any text as a whole one', () => {
    const parts = ['/', '~', '..', 'file://', '%', '%00', '\0', '"', "'", ' ', 'a.b', '\n', '${a}'];
    let seed = 1;
    const next = () => parts[(seed = (seed * 48_271) % 2_147_483_647) % parts.length];
    const found = Array.from({ length: 2000 }, () =>
      pathsIn([Array.from({ length: 6 }, next).join('')], account),
    ).flat();
    expect(found).not.toEqual([]);
    expect(found.filter((it) => !/^\/[^\0\n]*$/.test(it))).toEqual([]);
  });
});

it.each([
  ['api.test:443', 'not declared', '--endpoint api.test:443'],
  ['api.test', 'a lookup of an undeclared name', '--endpoint api.test:443'],
  ['wiki.test:443', 'it resolves to 10.1.2.3, which is not public', '--resolve wiki.test=10.1.2.3'],
  ['wiki.test:443', 'it resolves to 169.254.169.254, which is not public', undefined],
  ['169.254.169.254:80', 'not declared', undefined],
  ['*:443', 'not declared', undefined],
  ['api.test:443', 'UDP', undefined],
  ['api.test:443', 'its HTTP Host is "not declared"', undefined],
])('the attempt on %s (%s) needs %s', (endpoint, reason, expected) => {
  const need = endpointNeed({ endpoint, reason });
  expect(need && `${need.flag} ${need.value}`).toBe(expected);
});

it('offers the hosts that code names as its API, and no others', async () => {
  const source = `// See "https://api.comment.io/v1"
    const home = "https://fx.io/about", schema = "https://json-schema.org/v1/";
    const DEFAULT_BASE_URL = process.env.FX ?? 'https://fx.io:8443';
    get(\`https://api.fx.io/repos/\${a}\`); post('https://api.segment.io/v1/track');`;
  save('~/code/index.js', source);
  save('~/code/test/a.js', 'fetch("https://api.other.io/")');
  const files = ['index.js', 'test/a.js'];
  expect(await apiHostsIn({ root: at('~/code'), files })).toEqual(['api.fx.io:443', 'fx.io:8443']);
});

it('asks a stateless client in a round, while the one call goes on', async () => {
  const questions = new Questions();
  const profile = {
    revision: STATELESS_REVISION,
    capabilities: { elicitation: {} },
    info: undefined,
  };
  const params = paramsFor(profile, { name: 'a', arguments: { b: 1 } })!;
  const send = (more: object, run: () => Promise<unknown>) =>
    questions.during({ ...params, ...more }, new Exchange(() => undefined), async () => ({
      result: { said: String(await run()) },
    }));
  const { result } = await send({}, () => questions.ask('May it?'));
  expect(result).toMatchObject({ resultType: 'input_required' });
  const inputResponses = { acle_permission: { action: 'accept', content: { allow: 'always' } } };
  const { requestState } = result!;
  const anew = async () => 'another call';
  for (const forged of [{ requestState: 'acle-1' }, { requestState, arguments: { b: 2 } }]) {
    expect(await send({ inputResponses, ...forged }, anew)).toEqual({
      result: { said: 'another call' },
    });
  }
  expect(await send({ inputResponses, requestState }, anew)).toEqual({
    result: { said: 'always' },
  });
});
