import { hash } from 'node:crypto';
import { join } from 'node:path';

import { givenPaths } from '../../../gate-runtime/process/settings.js';
import { sameJson } from '../../core/json/json.js';
import { loadManifest } from '../../core/manifest/load.js';
import { formatManifest } from '../../core/manifest/parse.js';
import { isFile } from '../../core/platform/disk.js';
import { bundlePathOf } from '../../core/signing/bundle.js';
import { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { codeOf, requireDataGranted } from './data-beside-code.js';
import { withPlaces } from './declare.js';
import { namedServices } from './endpoints.js';
import { carriedPaths, createMissing, placesOf } from './paths.js';
import { pairOf, type Route } from './route.js';
import type { Started, Word } from './server.js';
import { policyPathOf, saveManifest } from './store.js';

/**
 * The manifest to launch a wrapped entry with. What the entry's paths come to is known only now,
 * when the client has chosen a folder and filled in its placeholders. Where that is too wide, a
 * narrower manifest is signed, so that a receipt cites what was enforced. The same goes for a local
 * service that an observed entry turns out to name.
 */
export async function manifestForLaunch(route: Route, command: readonly string[]): Promise<string> {
  const home = await Home.open();
  const { manifest } = await loadManifest(route.manifest, home);
  if (!manifest.name.startsWith('local.wrap/')) return route.manifest;
  const declared = manifest.server ?? {};
  const word = (value = ''): Word => ({ typed: value, value });
  const given = new Map(route.env.map(pairOf));
  const env = (declared.env ?? []).map(
    (it) => [it, word(given.get(it) ?? process.env[it])] as const,
  );
  const server: Started = { command: command.map(word), env: new Map(env), folder: process.cwd() };

  const paths = carriedPaths(route, manifest, server.folder);
  const places = placesOf(paths, server, home);
  createMissing([...places.values()].flat(), { onlyLabelled: true });
  const narrowed = withPlaces(declared, paths, places);
  if (route.policy === policyPathOf('observe', home)) {
    const { endpoints = [], blocked = [] } = declared;
    const named = namedServices(server).filter((it) => !endpoints.includes(it));
    if (named.length > 0) {
      narrowed.endpoints = [...endpoints, ...named];
      narrowed.blocked = blocked.filter((it) => !named.includes(it));
    }
  }
  const launched = { ...manifest, server: narrowed };
  if (!route.unconfined) {
    const granted = givenPaths({ vars: Object.fromEntries(route.vars.map(pairOf)) }, launched);
    requireDataGranted(server, codeOf(server, manifest.workload), granted);
  }
  if (sameJson(narrowed, declared)) return route.manifest;

  const folder = await home.folder('wrap', 'launched');
  const path = join(folder, `${hash('sha256', formatManifest(launched), 'hex').slice(0, 32)}.json`);
  await withLock(folder, async () => {
    const isSaved =
      isFile(bundlePathOf(path)) && (await loadManifest(path, home).catch(() => false));
    if (!isSaved) await saveManifest(path, launched, home);
  });
  return path;
}
