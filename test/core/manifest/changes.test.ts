import { expect, test } from 'vitest';

import { compareManifests } from '../../../src/core/manifest/changes.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { sampleManifest } from '../../support/manifests.js';

function changesAfter(
  edit: (manifest: Required<Manifest>, tool: Manifest['tools'][string]) => unknown,
) {
  const before = sampleManifest({
    workload: { files: ['b.js', 'c.js'], digest: 'sha256:1' },
    server: {
      endpoints: ['*.cdn.test:443', '*:80'],
      reads: ['/srv/in'],
      writes: ['/srv/out'],
      secrets: { KEY: { endpoints: ['api.fx.test:443'] } },
    },
  });
  Object.assign(before.tools.convert, {
    operation: 'read',
    object: '/from',
    data: ['financial'],
    effects: { mail: 1 },
    outputSchema: { type: 'object' },
  });
  const after = structuredClone(before) as Required<Manifest>;
  edit(after, after.tools.convert);
  return compareManifests(before, after);
}

const cases: [string, Parameters<typeof changesAfter>[0], string[]][] = [
  ['reordering', ({ server }) => server.endpoints!.reverse(), []],
  ['a new endpoint', (_, tool) => tool.endpoints!.push('x.test:443'), ['widened']],
  [
    'an endpoint under a wildcard',
    (_, tool) => tool.endpoints!.push('a.cdn.test:443'),
    ['changed'],
  ],
  ['a private address beside *', (_, tool) => tool.endpoints!.push('10.0.0.1:80'), ['widened']],
  [
    "a tool's endpoint opened for good",
    ({ server }) => server.endpoints!.push('api.fx.test:443'),
    ['widened'],
  ],
  ['a dropped endpoint', (_, tool) => tool.endpoints!.pop(), ['narrowed']],
  ['a sibling folder', ({ server }) => server.reads!.push('/srv/in-x'), ['widened']],
  ['reading where it may write', ({ server }) => server.reads!.push('/srv/out/a'), ['changed']],
  ['writing where it may read', ({ server }) => server.writes!.push('/srv/in'), ['widened']],
  ['a variable', ({ server }) => (server.env = ['TOKEN']), ['widened']],
  [
    'a secret sent further',
    ({ server }) => server.secrets!.KEY.endpoints.push('x.test:443'),
    ['widened'],
  ],
  ['a blocked endpoint', ({ server }) => (server.blocked = ['x.test:443']), ['changed']],
  ['a lower risk', (_, tool) => (tool.risk = 'low'), ['widened']],
  ['a higher risk', (_, tool) => (tool.risk = 'high'), ['narrowed']],
  ['more effects', (_, tool) => (tool.effects = { mail: 2 }), ['widened']],
  ['no effects', (_, tool) => delete tool.effects, ['narrowed']],
  ['another operation', (_, tool) => (tool.operation = 'write'), ['widened']],
  ['no object', (_, tool) => delete tool.object, ['widened']],
  ['a dropped data class', (_, tool) => delete tool.data, ['widened']],
  ['no output schema', (_, tool) => delete tool.outputSchema, ['widened']],
  [
    'a new tool',
    ({ tools }) => (tools.x = { definition: { name: 'x' }, risk: 'low' }),
    ['widened'],
  ],
  ['a removed tool', ({ tools }) => delete tools.convert, ['narrowed', 'narrowed']],
  ['a waiver', (it) => (it.waivers = [{ rule: 'any-host', at: '/x', reason: 'r' }]), ['widened']],
  ['unpinned code', (it: Manifest) => delete it.workload, ['widened']],
  ['a new first file', ({ workload }) => workload.files.unshift('a.js'), ['changed']],
  ['new instructions', (it) => (it.instructions = 'Hello.'), ['changed']],
];

test.each(cases)('%s', (_name, edit, effects) => {
  expect(changesAfter(edit).map(({ effect }) => effect)).toEqual(effects);
});

test('puts any host first, then endpoints, then the rest', () => {
  const changes = changesAfter((manifest, tool) => {
    manifest.server.reads = ['/home'];
    tool.definition = { ...tool.definition, description: 'New.' };
    tool.endpoints!.push('x.test:443', '*:443');
  });
  expect(changes.map(({ summary, pointer }) => summary ?? pointer)).toEqual([
    'The tool "convert" may now contact *:443 (ANY PUBLIC HOST)',
    'The tool "convert" may now contact x.test:443',
    'The server may now read /home',
    '/tools/convert/definition/description',
    'The server may no longer read /srv/in',
  ]);
});
