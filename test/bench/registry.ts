// Whether search, the pages and pull slow down as a registry grows: npx tsx test/bench/registry.ts [ROUNDS]
import { hash } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { silentLog } from '../../src/core/errors/log.js';
import { generateKey } from '../../src/core/identity/keys.js';
import { RegistryClient } from '../../src/core/registry/client.js';
import { Intake } from '../../src/core/registry/intake.js';
import { pullManifest } from '../../src/core/registry/pull.js';
import { searchRegistry } from '../../src/core/registry/search.js';
import { RegistryStore } from '../../src/core/registry/store.js';
import { attestWithKey } from '../../src/core/signing/attest.js';
import { MANIFEST_PREDICATE } from '../../src/core/signing/bundle.js';
import { Home } from '../../src/core/storage/home.js';
import { serveRegistry } from '../../src/services/registry/server.js';
import { table } from '../support/table.js';
import { show } from './figures.js';

const VERSIONS_EACH = 5;

const wordOf = (n: number) => hash('sha256', String(n)).slice(0, 10);
const nameOf = (n: number) => `com.example/server-${wordOf(n)}`;

type Registry = Awaited<ReturnType<typeof registryOf>>;
type Work = (client: RegistryClient, n: number) => Promise<unknown>;

/** Median milliseconds with 1,000 and with 10,000 versions stored. */
export async function benchRegistry(rounds = 200) {
  const folder = mkdtempSync(join(tmpdir(), 'acle-bench-'));
  const registries: Registry[] = [];
  try {
    for (const versions of [1000, 10_000]) registries.push(await registryOf(versions, folder));
    const rows = [];
    for (const [work, run] of Object.entries(workOf(await Home.open(join(folder, 'home'))))) {
      const [ms1000, ms10000] = await medians(registries, run, rounds);
      rows.push([work, ...[ms1000, ms10000, ms10000 / ms1000].map(show)]);
    }
    return table(['Median ms', '1,000 versions', '10,000 versions', 'Ratio (target ≤ 2)'], rows);
  } finally {
    for (const { close, store } of registries) {
      await close();
      store.close();
    }
    rmSync(folder, { recursive: true });
  }
}

/** A registry on loopback, filled through its real intake. */
async function registryOf(versions: number, folder: string) {
  const store = await RegistryStore.open(join(folder, `${versions}.db`));
  const intake = new Intake(store, { namespaces: [] });
  const attest = attestWithKey(await generateKey());
  const tools = {
    convert: { definition: { name: 'convert', description: 'Converts.' }, risk: 'low' },
  };
  for (let n = 0; n < versions; n += 1) {
    const [name, version] = [nameOf(Math.floor(n / VERSIONS_EACH)), `1.${n % VERSIONS_EACH}.0`];
    const bytes = Buffer.from(JSON.stringify({ format: 1, name, version, tools }));
    await intake.addManifest(
      bytes,
      await attest({ name, bytes, predicateType: MANIFEST_PREDICATE }),
    );
  }
  const address = { host: '127.0.0.1', port: 0 };
  const { url, close } = await serveRegistry(store, { namespaces: [] }, address, silentLog);
  return { client: new RegistryClient(url), names: versions / VERSIONS_EACH, store, close };
}

function workOf(home: Home): Record<string, Work> {
  const search = async (client: RegistryClient, text: string, expected: number) => {
    const { hits } = await searchRegistry(client, text, { limit: 50 }, home);
    if (hits.length !== expected) throw new Error(`"${text}" found ${hits.length} servers`);
  };
  const page = async (client: RegistryClient, path: string, expected: string) => {
    const text = await (await fetch(new URL(path, client.url))).text();
    if (!text.includes(expected)) throw new Error(`The page /${path} lacks "${expected}"`);
  };
  return {
    'search, one match': (client, n) => search(client, wordOf(n), 1),
    'search, full name': (client, n) => search(client, nameOf(n), 1),
    'search, all match': (client) => search(client, 'example', 50),
    'search, no match': (client) => search(client, 'nothing', 0),
    'search, two letters, no match': (client) => search(client, 'zq', 0),
    'page, all servers': (client) => page(client, '', 'More servers'),
    'page, search': (client, n) => page(client, `?q=${wordOf(n)}`, nameOf(n)),
    'page, a server': (client, n) => page(client, `servers/${nameOf(n)}`, 'Converts.'),
    'page, two versions': (client, n) =>
      page(client, `compare/${nameOf(n)}?from=1.0.0&to=1.4.0`, 'no new permission'),
    pull: (client, n) => pullManifest(client, { name: nameOf(n), version: 'latest' }, home),
  };
}

/** In turns, so that a busy moment slows both registries alike. */
async function medians(registries: Registry[], work: Work, rounds: number) {
  const times = registries.map((): number[] => []);
  for (let round = 0; round < rounds; round += 1) {
    for (const [index, { client, names }] of registries.entries()) {
      const start = performance.now();
      await work(client, (round * 7919) % names);
      times[index].push(performance.now() - start);
    }
  }
  return times.map((list) => list.sort((a, b) => a - b)[list.length >> 1]);
}
