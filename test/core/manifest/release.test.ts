import fc from 'fast-check';
import { describe, expect, test } from 'vitest';

import { orUndefined } from '../../../src/core/errors/errors.js';
import { compareManifests } from '../../../src/core/manifest/changes.js';
import { draftManifest, refreshManifest } from '../../../src/core/manifest/draft.js';
import { formatManifest, parseManifest } from '../../../src/core/manifest/parse.js';
import {
  bindEndpoint,
  bindEndpoints,
  everyEndpoint,
} from '../../../src/core/manifest/variables.js';
import { sampleManifest } from '../../support/manifests.js';

const parse = (changes: object) =>
  parseManifest(Buffer.from(formatManifest(sampleManifest(changes))), 'm.json');

describe('an endpoint with a variable', () => {
  const at = ['${site}:443'];
  const server = {
    endpoints: [...at, '${team}.Example.test:443'],
    secrets: { KEY: { endpoints: at } },
    requests: [{ endpoint: at[0], match: 'GET /' }],
  };
  const bind = (value: string) => bindEndpoint(at[0], new Map([['site', value]]));

  test('makes the manifest format 2, and is bound wherever it stands', async () => {
    const manifest = await parse({ server });
    expect(manifest.format).toBe(2);
    const bound = bindEndpoints(
      manifest,
      new Map(Object.entries({ site: 'Jira.test', team: 'a' })),
    );
    expect(everyEndpoint(bound).sort()).toEqual([
      'a.example.test:443',
      'api.fx.test:443',
      'jira.test:443',
    ]);
    await expect(
      parseManifest(Buffer.from(JSON.stringify({ ...manifest, format: 1 })), 'm'),
    ).rejects.toThrow(/"format": 2/);
  });

  test.each([
    '',
    '*',
    '*.jira.test',
    'https://jira.test',
    'jira.test:443',
    'jira.test/x',
    'u@jira.test',
    '${site}',
  ])('refuses the value %j', (value) => {
    expect(() => bind(value)).toThrow(/--var site=/);
  });

  test.each(['${site}', 'a.${site}:443', 'jira.test:${port}', '*.${site}:443'])(
    'refuses %s',
    async (it) => {
      await expect(parse({ server: { endpoints: [it] } })).rejects.toThrow(/misplaces a variable/);
    },
  );

  test('no value opens more than one host on the signed port', () => {
    const text = fc.string({ unit: fc.constantFrom(...'a1.*:/@[]%＊ '), maxLength: 8 });
    const isOneHost = (value: string) =>
      /^[^*/@]+:443$/.test(orUndefined(() => bind(value)) ?? 'refused:443');
    fc.assert(fc.property(text, isOneHost), { seed: 1, numRuns: 2000 });
  });
});

describe('launch', () => {
  const launch = {
    registry: 'npm',
    package: '@fx/fx',
    version: '1.0.0',
    command: 'fx',
    args: ['--in=${data}'],
  } as const;

  test.each([
    ...[
      '${env:TOKEN}',
      '$TOKEN',
      '{env:TOKEN}',
      '{file:~/.ssh/id}',
      '${{ secrets.A }}',
      '%TOKEN%',
      '$${data}',
    ].map((it) => ({ args: [it] })),
    { package: '--registry=x' },
    { package: 'github:a/b' },
    { version: 'latest' },
    { command: '--call' },
  ])('refuses %j', async (change) => {
    await expect(parse({ launch: { ...launch, ...change } })).rejects.toMatchObject({
      code: 'manifest_invalid',
    });
  });

  test('another package widens, and another version does not', async () => {
    const effectOf = async (change: object) =>
      compareManifests(
        await parse({ launch }),
        await parse({ launch: { ...launch, ...change } }),
      )[0].effect;
    expect([await effectOf({ package: 'other' }), await effectOf({ version: '2.0.0' })]).toEqual([
      'widened',
      'changed',
    ]);
  });
});

test('a refresh raises a risk only where the annotations have changed', () => {
  const draft = (annotations: object) => {
    const tools = [{ name: 'changed', annotations: { ...annotations } }, { name: 'lowered' }];
    const listings = [{ revision: '2025-11-25', tools, prompts: [], resourceTemplates: [] }];
    return draftManifest({ name: 'a/b', version: '1', listings, server: {}, lowestRisk: 'low' });
  };
  const old = draft({ readOnlyHint: true });
  old.tools.lowered.risk = 'low';
  expect(refreshManifest(old, draft({ destructiveHint: true })).tools).toMatchObject({
    changed: { risk: 'high', operation: 'write' },
    lowered: { risk: 'low' },
  });
});
