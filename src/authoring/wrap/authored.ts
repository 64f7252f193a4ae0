import { findProgram } from '../../../gate-runtime/workload/command.js';
import { builderOf } from '../../../gate-runtime/process/target.js';
import { isSignedCode } from '../../../gate-runtime/workload/stage.js';
import { AcleError } from '../../core/errors/errors.js';
import { own } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { loadManifest } from '../../core/manifest/load.js';
import { bindPaths } from '../../core/manifest/paths.js';
import { acceptedCopies, describeRelease } from '../../core/manifest/reference.js';
import { bindEndpoints, variablesOf } from '../../core/manifest/variables.js';
import type { Entry } from './configs.js';
import { draftFor } from './listing.js';
import type { Options } from './options.js';
import { type Server, skip, valuesOf } from './server.js';

/* A server whose author signed a manifest runs under that, and not under wrap's guess. */

/** The newest accepted manifest that signs the code which this entry runs. */
export async function authoredFor(server: Server, options: Options): Promise<Manifest | undefined> {
  const { home, log, resolve, unconfined, dryRun: offline } = options;
  const copies = server.url ? [] : await acceptedCopies(home);
  if (copies.length === 0) return undefined;
  const env = { ...process.env, ...valuesOf(server.env) };
  const around = {
    home,
    log,
    cwd: server.folder,
    env,
    unconfined,
    offline,
    builder: builderOf({ resolve }, []),
  };
  // Whatever stops this also stops the draft, which explains it.
  const program = await findProgram(
    server.command.map(({ value }) => value),
    around,
    undefined,
  ).catch(unlessRefused);
  if (program === undefined) return undefined;
  for (const copy of copies) {
    const { manifest } =
      (await loadManifest(describeRelease(copy), home).catch(unlessRefused)) ?? {};
    if (manifest?.workload && (await isSignedCode(program.entry, manifest.workload, home)))
      return manifest;
  }
  return undefined;
}

function unlessRefused(error: unknown): undefined {
  if (!(error instanceof AcleError) || error.code === 'cancelled') throw error;
}

/** Each variable of the manifest: from --var, as before, or from its place among the arguments. */
export function authoredVars(
  manifest: Manifest,
  { command, folder }: Server,
  known: ReadonlyMap<string, string>,
): Map<string, string> {
  const patterns = manifest.launch?.args ?? [];
  const words = command.slice(command.length - patterns.length).map(({ value }) => value);
  const found = patterns.flatMap((pattern, at): [string, string][] => {
    const [, before = '', name, after = ''] = /^([^$]*)\$\{([\w-]+)\}([^$]*)$/.exec(pattern) ?? [];
    const word = patterns.length < command.length ? (words[at] ?? '') : '';
    const fits = name !== undefined && word.startsWith(before) && word.endsWith(after);
    return fits ? [[name, word.slice(before.length, word.length - after.length)]] : [];
  });
  const isAligned = patterns.every((it, at) => it.includes('${') || it === words[at]);
  const values = new Map([...(isAligned ? found : []), ...known]);
  const needed = [...variablesOf({ ...manifest, launch: undefined })].map(
    ([name, kind]): [string, string] => {
      const value = values.get(name);
      if (!value)
        throw skip(
          `Its author's manifest, ${describeRelease(manifest)}, needs --var ${name}=${kind.toUpperCase()}.`,
        );
      return [name, kind === 'path' && !/^[/~]/.test(value) ? `${folder}/${value}` : value];
    },
  );
  return new Map(needed);
}

/** Starts the server with what its author's manifest gives it at any time, and no secret. */
export async function tryAuthored(
  manifest: Manifest,
  server: Server,
  vars: ReadonlyMap<string, string>,
  entry: Entry,
  options: Options,
): Promise<void> {
  const {
    reads = [],
    writes = [],
    endpoints = [],
    blocked = [],
    env = [],
    secrets = {},
    unixSockets,
  } = bindEndpoints(manifest, vars).server ?? {};
  const missing = Object.keys(secrets).find(
    (it) => !server.env.has(it) && !server.inherited.includes(it),
  );
  if (missing !== undefined && server.envFile === undefined) {
    throw skip(
      `Its author's manifest, ${describeRelease(manifest)}, needs the secret ${missing}. Put it in the entry's variables.`,
    );
  }
  const standIn = { typed: 'not-known-to-acle', value: 'not-known-to-acle' };
  const given = [...server.env].filter(([it]) => !own(secrets, it));
  const started = {
    ...server,
    env: new Map([...given, ...Object.keys(secrets).map((it) => [it, standIn] as const)]),
  };
  const setting = {
    ...options,
    ...{ name: manifest.name, entry, endpoints, blocked, unixSockets },
    mode: 'enforce' as const,
    reads: bindPaths(reads, vars),
    writes: bindPaths(writes, vars),
    variables: [...env, ...Object.keys(secrets)],
  };
  await draftFor(started, setting, manifest);
}
