// Whether search and pull slow down as a registry grows: npx tsx test/bench/registry.ts [ROUNDS]
import { hash } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { join } from 'node:path';

import { Home } from '../../src/core/base/home.js';
import { silentLog } from '../../src/core/base/log.js';
import { generateKey } from '../../src/core/identity/keys.js';
import { MANIFEST_PREDICATE } from '../../src/core/manifest/bundle.js';
import { attestWithKey } from '../../src/core/manifest/sign.js';
import { RegistryClient } from '../../src/core/registry/client.js';
import { Intake } from '../../src/core/registry/intake.js';
import { pullManifest } from '../../src/core/registry/pull.js';
import { searchRegistry } from '../../src/core/registry/search.js';
import { RegistryStore } from '../../src/core/registry/store.js';
import { serveRegistry } from '../../src/services/registry/server.js';

const ROUNDS = Number(process.argv[2] ?? 200);
const VERSIONS_EACH = 5;

const folder = mkdtempSync(join(tmpdir(), 'acle-bench-'));
const home = await Home.open(join(folder, 'home'));
const attest = attestWithKey(await generateKey());
const wordOf = (n: number) => hash('sha256', String(n)).slice(0, 10);
const nameOf = (n: number) => `com.example/server-${wordOf(n)}`;

/** A registry on loopback, filled through its real intake. */
async function registryOf(versions: number) {
  const store = await RegistryStore.open(join(folder, `${versions}.db`));
  const intake = new Intake(store, { namespaces: [] });
  for (let n = 0; n < versions; n += 1) {
    const tools = {
      convert: { definition: { name: 'convert', description: 'Converts.' }, risk: 'low' },
    };
    const [name, version] = [nameOf(Math.floor(n / VERSIONS_EACH)), `1.${n % VERSIONS_EACH}.0`];
    const bytes = Buffer.from(JSON.stringify({ format: 1, name, version, tools }));
    await intake.addManifest(
      bytes,
      await attest({ name, bytes, predicateType: MANIFEST_PREDICATE }),
    );
  }
  const address = { host: '127.0.0.1', port: 0 };
  const { url, close } = await serveRegistry(store, { namespaces: [] }, address, silentLog);
  return { client: new RegistryClient(url), names: versions / VERSIONS_EACH, close };
}

const search = (client: RegistryClient, text: string) =>
  searchRegistry(client, text, { limit: 50 }, home);
const WORK: Record<string, (client: RegistryClient, n: number) => Promise<unknown>> = {
  'search, one match': (client, n) => search(client, wordOf(n)),
  'search, full name': (client, n) => search(client, nameOf(n)),
  'search, all match': (client) => search(client, 'example'),
  'search, no match': (client) => search(client, 'nothing'),
  pull: (client, n) => pullManifest(client, { name: nameOf(n), version: 'latest' }, home),
};

const registries = [await registryOf(1000), await registryOf(10_000)];
const rows: Record<string, object> = {};
for (const [label, work] of Object.entries(WORK)) {
  const times = registries.map((): number[] => []);
  // In turns, so that a busy moment slows both alike.
  for (let round = 0; round < ROUNDS; round += 1) {
    for (const [index, { client, names }] of registries.entries()) {
      const start = performance.now();
      await work(client, (round * 7919) % names);
      times[index].push(performance.now() - start);
    }
  }
  const [small, large] = times.map((list) => list.sort((a, b) => a - b)[list.length >> 1]);
  const round = (value: number) => Number(value.toFixed(2));
  rows[label] = {
    '1,000 versions': round(small),
    '10,000 versions': round(large),
    ratio: round(large / small),
  };
  if (large > 2 * small) process.exitCode = 1;
}
console.log(
  `Median ms of ${ROUNDS}; Node ${process.version}, ${cpus().length} × ${cpus()[0].model}`,
);
console.table(rows);
for (const { close } of registries) await close();
rmSync(folder, { recursive: true });
