import { once } from 'node:events';
import { join } from 'node:path';

import { afterAll, onTestFinished } from 'vitest';

import { silentLog } from '../../src/core/errors/log.js';
import { RegistryClient } from '../../src/core/registry/client.js';
import type { IntakeRules } from '../../src/core/registry/intake.js';
import { RegistryStore } from '../../src/core/registry/store.js';
import { serveRegistry } from '../../src/services/registry/server.js';
import { scratch, type User } from './cli.js';

const closers: (() => Promise<void>)[] = [];
afterAll(async () => {
  for (const close of closers) await close();
});

/** A real acle registry in this process. */
export async function startRegistry(rules: Partial<IntakeRules> = {}) {
  const store = await RegistryStore.open(join(scratch(), 'registry.db'));
  const address = { host: '127.0.0.1', port: 0 };
  const { url, close } = await serveRegistry(
    store,
    { namespaces: [], ...rules },
    address,
    silentLog,
  );
  closers.push(() => (close(), store.close()));
  const client = new RegistryClient(url);
  const upload = ({ bytes, bundle }: { bytes: Uint8Array; bundle: string }) =>
    client.submit('acle/v1/manifests', {
      body: { manifest: Buffer.from(bytes).toString('base64'), bundle },
    });
  return { url, close, store, client, upload };
}

/** `acle registry serve` as a process, which ends with the test. */
export async function spawnRegistry(user: User, ...flags: string[]) {
  const child = user.run(['registry', 'serve', ...flags]);
  onTestFinished(() => void child.kill('SIGKILL'));
  const failed = child.then(({ stderr }) => Promise.reject(new Error(`registry: ${stderr}`)));
  const [line] = await Promise.race([once(child.stdout, 'data'), failed]);
  return { child, url: String(line).trim() };
}
