import { expect, onTestFinished, test, vi } from 'vitest';

import { silentLog } from '../../../src/core/errors/log.js';
import { acceptManifest } from '../../../src/core/manifest/accept.js';
import { loadManifest } from '../../../src/core/manifest/load.js';
import { reviewManifest } from '../../../src/core/registry/review.js';
import { askStanding, watchStanding } from '../../../src/core/registry/standing.js';
import { withdraw } from '../../../src/core/registry/withdraw.js';
import type { Attest } from '../../../src/core/signing/attest.js';
import { NOTICE_PREDICATE } from '../../../src/core/signing/bundle.js';
import { trustedAuthor } from '../../support/manifests.js';
import { startRegistry } from '../../support/registry.js';

const RELEASE = 'com.example/fx@1.0.0';
const eventually = (check: () => void) => vi.waitFor(check, { timeout: 30_000 });

async function running() {
  const [{ home, sign, attest }, registry] = [await trustedAuthor(), await startRegistry()];
  await registry.upload(await sign());
  const options = {
    registry: registry.url,
    rollback: 'refuse',
    trustedRoot: undefined,
    log: silentLog,
  } as const;
  const review = () => reviewManifest(RELEASE, home, options);
  const { intact } = await review();
  await acceptManifest(intact, registry.url, home, 'refuse');
  const [warnings, time] = [[] as string[], { ahead: 0 }];
  const log = { ...silentLog, warn: (message: string) => void warnings.push(message) };
  const start = async () => {
    const watch = await watchStanding(intact, home, {
      pollMs: 20,
      graceMs: 3_600_000,
      log,
      clock: () => Date.now() + time.ahead,
    });
    onTestFinished(() => watch.stop());
    return watch;
  };
  const credentials = { method: undefined, domain: undefined, key: undefined, env: {} };
  const give = (status: 'deprecated' | 'revoked', signer = attest) =>
    withdraw(registry.client, {
      release: intact.manifest,
      status,
      reason: 'Leaks.',
      attest: signer,
      credentials,
    });
  return { home, attest, registry, intact, review, warnings, time, start, give };
}

test('a deprecation warns, and a revocation stops the gate for good', async () => {
  const { home, registry, review, warnings, start, give } = await running();
  const watch = await start();
  await give('deprecated');
  await eventually(() => expect(warnings).toEqual([`${RELEASE} is deprecated: "Leaks.".`]));
  expect(() => watch.check()).not.toThrow();
  await give('revoked');
  await eventually(() => expect(() => watch.check()).toThrow(/was revoked: "Leaks."/));
  await expect(give('deprecated')).rejects.toMatchObject({ code: 'manifest_revoked' });
  await expect(review()).rejects.toMatchObject({ code: 'manifest_revoked' });
  expect(await registry.client.find({ name: 'com.example/fx', version: 'latest' })).toBeUndefined();
  await registry.close();
  await expect(loadManifest(RELEASE, home)).rejects.toMatchObject({ code: 'manifest_revoked' });
});

test("the registry refuses a stranger's notice", async () => {
  const { give } = await running();
  await expect(give('revoked', (await trustedAuthor()).attest)).rejects.toMatchObject({
    code: 'signer_untrusted',
  });
});

test("a stranger's notice, or one about another file, is only the registry's word", async () => {
  const { home, attest, registry, intact } = await running();
  const plant = async (
    signer: Attest,
    digest: string,
    listed: 'revoked' | 'deprecated' = 'revoked',
  ) => {
    const notice = JSON.stringify({ format: 1, digest, status: 'revoked', reason: 'No.' });
    const bundle = await signer({
      name: 'n',
      bytes: Buffer.from(notice),
      predicateType: NOTICE_PREDICATE,
    });
    registry.store.setNotice(
      registry.store.findDigest(intact.digest)!,
      listed,
      { notice, bundle },
      '2030',
    );
    return askStanding(intact, registry.url, home);
  };
  for (const [signer, digest] of [
    [(await trustedAuthor()).attest, intact.digest],
    [attest, `sha256:${'0'.repeat(64)}`],
  ] as const) {
    await expect(plant(signer, digest, 'deprecated')).rejects.toThrow(/not a trusted signer's/);
    expect((await plant(signer, digest)).status).toBe('withdrawn');
  }
  expect((await loadManifest(RELEASE, home)).digest).toBe(intact.digest);
  expect((await plant(attest, intact.digest)).status).toBe('revoked');
});

test('an outage is borne for the grace period, which a restart does not renew', async () => {
  const { registry, warnings, time, start } = await running();
  const watch = await start();
  await registry.close();
  await eventually(() => expect(warnings.join()).toMatch(/calls are refused from/));
  expect(() => watch.check()).not.toThrow();
  time.ahead = 3_600_001;
  expect(() => watch.check()).toThrow(/not confirmed .* for over 1h/);
  const restarted = await start();
  expect(() => restarted.check()).toThrow(/not confirmed/);
});
