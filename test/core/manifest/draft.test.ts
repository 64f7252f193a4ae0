import { expect, test } from 'vitest';

import type { JsonObject } from '../../../src/core/json/json.js';
import { draftManifest, refreshManifest } from '../../../src/core/manifest/draft.js';
import { formatManifest, parseManifest } from '../../../src/core/manifest/parse.js';

const draft = (lists: JsonObject[][], rest = {}) =>
  draftManifest({
    name: 'com.example/fx',
    version: '1.0.0',
    listings: lists.map((tools) => ({
      revision: '2025-11-25',
      tools,
      prompts: [],
      resourceTemplates: [],
    })),
    server: {},
    lowestRisk: 'low',
    ...rest,
  });
const reader = { name: 'read', annotations: { readOnlyHint: true } };

test('drafts risk from annotations, and not below the floor', () => {
  const tools = [reader, { name: 'add', annotations: { destructiveHint: false } }, { name: 'run' }];
  const risks = (rest = {}) => Object.values(draft([tools], rest).tools).map(({ risk }) => risk);
  expect(risks()).toEqual(['low', 'medium', 'high']);
  expect(risks({ lowestRisk: 'medium' })).toEqual(['medium', 'medium', 'high']);
});

test('pins the union, with other forms as alternates at the higher risk', async () => {
  const manifest = draft([[reader], [{ ...reader }, { name: '__proto__' }], [{ name: 'read' }]]);
  expect(Object.keys(manifest.tools)).toEqual(['read', '__proto__']);
  expect(manifest.tools.read).toMatchObject({
    definition: reader,
    alternates: [{ name: 'read' }],
    risk: 'high',
  });
  const text = formatManifest(manifest);
  expect(formatManifest(await parseManifest(Buffer.from(text), 'draft'))).toBe(text);
});

test('refuses a tool with no name', () => {
  expect(() => draft([[{ title: 'x' }]])).toThrow(/has no "name"/);
});

test("a refresh takes definitions and digest, and keeps the author's declarations", () => {
  const old = draft([[reader, { name: 'gone' }], [{ name: 'read' }]], {
    server: { reads: ['${data}'] },
  });
  Object.assign(old.tools.read, { risk: 'medium', endpoints: ['api.fx.test:443'] });
  const [definition, workload] = [
    { ...reader, title: 'New' },
    { files: ['a.js'], digest: 'sha256:new' },
  ];
  const fresh = draft([[definition, { name: 'added' }]], {
    workload,
    version: '9',
    server: { reads: ['/etc'] },
  });
  const refreshed = refreshManifest(old, fresh);
  expect(refreshed).toMatchObject({
    version: '1.0.0',
    workload,
    server: { reads: ['${data}', '/etc'] },
  });
  expect(refreshed.tools).toEqual({
    read: { definition, risk: 'medium', endpoints: ['api.fx.test:443'], reads: [], writes: [] },
    added: fresh.tools.added,
  });
  expect(formatManifest(refreshManifest(fresh, fresh))).toBe(formatManifest(fresh));
});
