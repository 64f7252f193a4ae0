import { hash } from 'node:crypto';
import { join } from 'node:path';

import { givenPaths } from '../../../gate-runtime/process/settings.js';
import { sameJson } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { loadManifest } from '../../core/manifest/load.js';
import { formatManifest } from '../../core/manifest/parse.js';
import { isFile, statOf } from '../../core/platform/disk.js';
import { bundlePathOf } from '../../core/signing/bundle.js';
import type { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { codeOf, requireDataGranted } from './data-beside-code.js';
import { type Declarations, withPlaces } from './declare.js';
import { namedEndpoints } from './endpoints.js';
import { withNeeds } from './grants.js';
import { carriedPaths, createMissing, placesOf } from './paths.js';
import { pairOf, type Route } from './route.js';
import type { Started, Word } from './server.js';
import { saveManifest } from './store.js';

/** A wrapped entry as the client has started it. */
export function startedAs(
  route: Route,
  { server }: Manifest,
  command: readonly string[],
  values: NodeJS.ProcessEnv = process.env,
): Started {
  const word = (value = ''): Word => ({ typed: value, value });
  const given = new Map(route.env.map(pairOf));
  const env = (server?.env ?? []).map((it) => [it, word(given.get(it) ?? values[it])] as const);
  return { command: command.map(word), env: new Map(env), folder: process.cwd() };
}

/**
 * What a wrapped entry gets at this launch. What its paths and endpoints come to is known only now,
 * when the client has chosen a folder and filled in its placeholders.
 */
export function declarationsForLaunch(
  route: Route,
  manifest: Manifest,
  command: readonly string[],
  home: Home,
): Declarations {
  const server = startedAs(route, manifest, command);
  const paths = carriedPaths(route, manifest, server.folder);
  const places = placesOf(paths, server, home);
  createMissing([...places.values()].flat(), { onlyLabelled: true });
  const narrowed = withPlaces(manifest.server ?? {}, paths, places);
  // A file that was granted once and has since been removed must not stop the server.
  for (const mode of ['reads', 'writes'] as const) {
    narrowed[mode] &&= narrowed[mode].filter((path) => path.includes('${') || statOf(path));
  }
  const named = namedEndpoints(server).filter((it) => !narrowed.endpoints?.includes(it));
  const launched = withNeeds(
    narrowed,
    named.map((value) => ({ flag: '--endpoint', value })),
  );
  if (!route.unconfined) {
    const vars = Object.fromEntries(route.vars.map(pairOf));
    const granted = givenPaths({ vars }, { ...manifest, server: launched });
    requireDataGranted(server, codeOf(server, manifest.workload), granted);
  }
  return launched;
}

/** The path of this manifest, signed. One that is not the stored one is kept too, since receipts cite it. */
export async function signedForLaunch(
  launched: Manifest,
  stored: Manifest,
  route: Route,
  home: Home,
): Promise<string> {
  if (sameJson(launched, stored)) return route.manifest;
  const folder = await home.folder('wrap', 'launched');
  const path = join(folder, `${hash('sha256', formatManifest(launched), 'hex').slice(0, 32)}.json`);
  await withLock(folder, async () => {
    const isSaved =
      isFile(bundlePathOf(path)) && (await loadManifest(path, home).catch(() => false));
    if (!isSaved) await saveManifest(path, launched, home);
  });
  return path;
}
