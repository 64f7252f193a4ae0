import { Ajv } from 'ajv';
import { expect, test } from 'vitest';

import { Config } from '../gate-runtime/process/settings.js';
import { Manifest } from '../src/core/manifest/format.js';
import { HostPolicy, ProviderPolicy } from '../src/core/policy/format.js';

/** Every published format. After adding or changing one, run `npm run schemas`. */
const FORMATS = [
  // File name, title, schema.
  ['manifest', 'acle manifest', Manifest],
  ['host-policy', 'acle Host policy', HostPolicy],
  ['provider-policy', 'acle provider policy', ProviderPolicy],
  ['config', 'acle.yaml', Config],
] as const;

test.each(FORMATS)('schemas/%s.schema.json is valid and current', async (name, title, format) => {
  const schema = { $schema: 'http://json-schema.org/draft-07/schema#', title, ...format };
  const text = `${JSON.stringify(schema, null, 2)}\n`;
  expect(new Ajv().validateSchema(JSON.parse(text))).toBe(true);
  await expect(text).toMatchFileSnapshot(`../schemas/${name}.schema.json`);
});
