import { readFileSync, writeFileSync } from 'node:fs';

import { expect, test } from 'vitest';

import { loadManifest } from '../../../src/core/manifest/load.js';
import { signedManifest } from '../../support/manifests.js';

test('an edit gives signature_invalid', async () => {
  const { home, path } = await signedManifest();
  writeFileSync(path, readFileSync(path, 'utf8').replace('medium', 'low'));
  await expect(loadManifest(path, home)).rejects.toMatchObject({ code: 'signature_invalid' });
});
