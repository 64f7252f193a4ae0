import { resolve } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { bindPaths } from '../../src/core/manifest/paths.js';
import { follow, isWithinAny } from '../../src/core/platform/paths.js';
import { quote } from '../../src/core/text/text.js';
import { type ServerSettings, serversOf, type Settings } from './settings.js';

/* A server's manifest may declare a folder that holds the files of the gate, or of another server. */

export interface GateFiles {
  /** No server may change these. */
  readonly loaded: readonly string[];
  /** Nor read these. */
  readonly secret: readonly string[];
}

export function gateFiles(settings: Settings): GateFiles {
  const servers = serversOf(settings).map(([, server]) => server);
  const whole = (paths: (string | undefined)[]): string[] =>
    paths.flatMap((path) => (path ? resolve(path) : []));
  const loaded = servers.flatMap(({ policy, serviceCa }) => [policy, serviceCa]);
  const secret = servers.flatMap(({ secretFiles = {} }) => Object.values(secretFiles));
  return {
    loaded: whole([settings.hostPolicy, settings.tls?.cert, ...loaded]),
    secret: whole([settings.tls?.key, ...secret]),
  };
}

/** Those of `files` that lie in a folder that the manifest declares. */
export function withinReach(
  files: readonly string[],
  { vars = {}, url, unconfined }: ServerSettings,
  { server = {}, tools }: Manifest,
): string[] {
  if (files.length === 0 || url !== undefined || unconfined) return [];
  const declared = [server, ...Object.values(tools)]
    .flatMap(({ reads = [], writes = [] }) => [...reads, ...writes])
    .flatMap((path) => bindPaths([path], new Map(Object.entries(vars))))
    .map((path) => follow(path).real);
  return files.filter((file) => isWithinAny(declared, follow(file).real));
}

export function checkHidden(
  { secret }: GateFiles,
  settings: ServerSettings,
  manifest: Manifest,
): void {
  const [file] = withinReach(secret, settings, manifest);
  if (file === undefined) return;
  const cause = `${manifest.name} could read ${quote(file, 400)}, which holds a secret of the gate.`;
  throw new AcleError('usage', `${cause} Move it out of the paths that the server is given.`);
}
