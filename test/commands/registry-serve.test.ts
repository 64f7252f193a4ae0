import { expect, test } from 'vitest';

import { RegistryClient } from '../../src/core/registry/client.js';
import { pullManifest } from '../../src/core/registry/pull.js';
import { User } from '../support/cli.js';
import { trustedAuthor } from '../support/manifests.js';
import { spawnRegistry } from '../support/registry.js';

test('kill -9 during publishes loses no acknowledged version, and leaves none in part', async () => {
  const [operator, { home, sign }] = [new User(), await trustedAuthor()];
  const first = await spawnRegistry(operator);
  const acknowledged: string[] = [];
  const publishMany = async (major: number) => {
    for (let patch = 0; patch < 100; patch += 1) {
      const version = `${major}.0.${patch}`;
      const { bytes, bundle } = await sign({ version });
      const body = { manifest: bytes.toString('base64'), bundle };
      await new RegistryClient(first.url).submit('acle/v1/manifests', { body });
      if (acknowledged.push(version) === 20) first.child.kill('SIGKILL');
    }
  };
  await Promise.allSettled([1, 2, 3, 4].map(publishMany));
  expect((await first.child).signal).toBe('SIGKILL');

  const { url } = await spawnRegistry(operator);
  const { servers } = await (await fetch(`${url}/v0.1/servers/com.example%2Ffx/versions`)).json();
  const stored: string[] = [];
  for (const { server } of servers) {
    stored.push(
      (await pullManifest(new RegistryClient(url), server, home)).intact.manifest.version,
    );
  }
  expect(stored).toEqual(expect.arrayContaining(acknowledged));
});
