import { expect, test } from 'vitest';

import { offerOf } from '../../../src/authoring/add/offer.js';
import { silentLog as log } from '../../../src/core/errors/log.js';
import { acceptManifest } from '../../../src/core/manifest/accept.js';
import { sampleManifest, trustedAuthor } from '../../support/manifests.js';
import { startRegistry } from '../../support/registry.js';

const latest = { name: 'com.example/fx', version: 'latest' };

test('new text for the model needs a yes, and a release that changes nothing else does not', async () => {
  const [{ home, sign }, { url: registry, upload }] = [
    await trustedAuthor(),
    await startRegistry(),
  ];
  const offer = async (changes: object) => {
    await upload(await sign(changes));
    return offerOf(latest, { registry, rollback: 'refuse', log }, home);
  };
  await acceptManifest((await offer({})).intact, registry, home, 'refuse');
  const { convert } = sampleManifest().tools;
  const reworded = {
    convert: { ...convert, definition: { ...convert.definition, description: 'Converts money.' } },
  };
  expect((await offer({ version: '1.0.1', description: 'Rates.' })).needsYes).toBeUndefined();
  expect((await offer({ version: '1.0.2', tools: reworded })).needsYes).toBe('text');
  expect((await offer({ version: '1.0.3', instructions: 'Be brief.' })).needsYes).toBe('text');
});

test('another signer of a trusted name is no first trust, unless the user names it', async () => {
  const [{ home }, other, { url: registry, upload }] = [
    await trustedAuthor(),
    await trustedAuthor(),
    await startRegistry(),
  ];
  await upload(await other.sign());
  const source = { registry, rollback: 'refuse', log } as const;
  await expect(offerOf(latest, source, home)).rejects.toThrow(/you trust another signer/);
  const { anchor: wrong } = await trustedAuthor();
  await expect(offerOf(latest, { ...source, anchor: wrong }, home)).rejects.toThrow(/not by key/);
  expect((await offerOf(latest, { ...source, anchor: other.anchor }, home)).needsYes).toBe('trust');
});
