import { afterEach, expect, test, vi } from 'vitest';

import { valuesFor } from '../../../src/authoring/add/values.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { sampleManifest } from '../../support/manifests.js';

const manifest: Manifest = {
  ...sampleManifest(),
  tools: {},
  server: { reads: ['${data}'], env: ['MODE'], secrets: { KEY: { endpoints: ['api.test:443'] } } },
};
const before = {
  vars: new Map([['data', '/srv/old']]),
  env: new Map([
    ['KEY', 'old'],
    ['MODE', 'old'],
  ]),
};
afterEach(() => vi.unstubAllEnvs());

test('in a script, add takes a new secret from the environment, and update does not', async () => {
  expect(await valuesFor(manifest, {}, before, undefined, true)).toEqual(before);
  vi.stubEnv('KEY', 'new');
  expect((await valuesFor(manifest, {}, before, undefined, true)).env.get('KEY')).toBe('new');
  expect(await valuesFor(manifest, {}, before, undefined)).toEqual(before);
});

test('on a terminal, add asks again for each value, and Enter keeps it', async () => {
  const answering = (text: string, renews: boolean) =>
    valuesFor(manifest, {}, before, () => Promise.resolve(text), renews);
  const { vars, env } = await answering('/srv/new', true);
  expect([...vars.values(), ...env.values()]).toEqual(Array(3).fill('/srv/new'));
  expect(await answering('', true)).toEqual(before);
  expect(await answering('/srv/new', false)).toEqual(before);
});
