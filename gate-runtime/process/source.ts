import type { Log } from '../../src/core/errors/log.js';
import { Manifest } from '../../src/core/manifest/format.js';
import type { Home } from '../../src/core/storage/home.js';
import type { HeldSecret } from '../guards/inspect/secrets.js';
import type { Source } from '../instances/server.js';
import { givenPaths, type ServerSettings } from './settings.js';
import { builderOf, commandOf, launchOf, routingOf } from './target.js';

export interface SourceOptions {
  readonly home: Home;
  readonly log: Log;
  /** Files that this process has read. No workload may change them. */
  readonly loaded: readonly string[];
  readonly manifestPath: string | undefined;
}

/** Holds a server's code to its manifest and loads its secrets, or else prepares to reach it remotely. */
export async function openSource(
  settings: ServerSettings,
  manifest: Manifest,
  { home, log, loaded, manifestPath }: SourceOptions,
): Promise<{ source: Source; secrets: HeldSecret[] }> {
  const command = commandOf(settings);
  if (command === undefined) {
    const { remoteOf } = await import('./remote.js');
    return { source: await remoteOf(settings, home, log), secrets: [] };
  }
  const { server = {} } = manifest;
  const { prepareWorkload } = await import('../workload/prepare.js');
  const workload = await prepareWorkload(command, manifest, {
    home,
    log,
    cwd: settings.cwd ?? process.cwd(),
    env: process.env,
    declaredPaths: givenPaths(settings, manifest),
    manifestPath,
    builder: builderOf(routingOf(settings), server.endpoints),
    unconfined: settings.unconfined,
  });
  const source = { ...launchOf(settings, server, home, log), workload, loaded };
  if (!server.secrets && !settings.secretFiles) return { source, secrets: [] };
  const { loadSecrets } = await import('./secrets.js');
  return { source, secrets: await loadSecrets(settings, manifest, source) };
}
