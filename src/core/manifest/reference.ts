import { existsSync } from 'node:fs';
import { resolve } from 'node:path';

import { type Static, Type } from '@sinclair/typebox';

import { readUserFile, readUserText } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import { Digest, oneOf } from '../json/shape.js';
import { bundlePathOf, type Signed } from '../signing/bundle.js';
import type { Home } from '../storage/home.js';
import { Records } from '../storage/records.js';
import { printable, shellWord } from '../text/text.js';

const Copy = Type.Object({
  name: Type.String(),
  version: Type.String(),
  digest: Digest,
  /** The signed bytes, in base64. */
  manifest: Type.String(),
  bundle: Type.String(),
  registry: Type.Optional(Type.String()),
});
export type Copy = Static<typeof Copy>;

const Standing = Type.Object({
  status: oneOf(['active', 'deprecated', 'withdrawn', 'revoked']),
  reason: Type.Optional(Type.String()),
  /** When the registry last answered, in milliseconds since the epoch. */
  checkedAt: Type.Number(),
});
export type Standing = Static<typeof Standing>;

/** By name: the one version that the operator has accepted. */
export const accepted = new Records(['manifests', 'accepted'], Copy);

/** By NAME@VERSION: what was fetched, and from where. Being here earns no trust. */
export const pulled = new Records(['manifests', 'pulled'], Copy);

/** By digest: the registry's last answer about a manifest. */
export const standings = new Records(['manifests', 'standing'], Standing);

/** By digest, and apart from the standings, so that no later answer can overwrite one. */
export const revocations = new Records(
  ['manifests', 'revoked'],
  Type.Object({ reason: Type.String() }),
);

export interface Release {
  readonly name: string;
  readonly version: string;
}

export function describeRelease({ name, version }: Release): string {
  return printable(`${name}@${version}`);
}

export function splitRelease(text: string): Release | undefined {
  const [, name, version] = /^(\w[A-Za-z0-9.-]*\/[\w.-]+)@(.+)$/.exec(text) ?? [];
  return name && version ? { name, version } : undefined;
}

/** The release that a reference names, unless a file has that name. */
export function parseRelease(reference: string): Release | undefined {
  return existsSync(reference) ? undefined : splitRelease(reference);
}

/** Reads a file and its bundle, or NAME@VERSION from the home. It never uses the network. */
export async function readSigned(reference: string, home: Home): Promise<Signed> {
  const release = parseRelease(reference);
  if (!release) return readSignedFile(reference);
  const copy = await findCopy(release, home);
  if (copy) return signedCopy(copy);
  const advice = `Run "acle manifest accept ${shellWord(reference)} --registry URL".`;
  const cause = `${describeRelease(release)} is no file, and has not been pulled or accepted.`;
  throw new AcleError('manifest_unaccepted', `${cause} ${advice}`);
}

export async function findCopy(release: Release, home: Home): Promise<Copy | undefined> {
  const pinned = await accepted.get(home, release.name);
  return pinned?.version === release.version ? pinned : pulled.get(home, describeRelease(release));
}

export function signedCopy(copy: Copy): Signed {
  const { manifest, bundle } = copy;
  return { bytes: Buffer.from(manifest, 'base64'), bundle, source: describeRelease(copy) };
}

export async function readManifestFile(path: string): Promise<Buffer> {
  const looksLikeName = splitRelease(`${path}@1`) !== undefined && !path.endsWith('.json');
  const advice = looksLikeName
    ? 'Check the path. A published manifest is named with its version, as NAME@VERSION.'
    : 'Check the path, or draft one with "acle manifest init".';
  return readUserFile(path, 'manifest', advice);
}

export async function readSignedFile(path: string): Promise<Signed> {
  const bytes = await readManifestFile(path);
  const advice = `Sign the manifest with "acle manifest sign ${shellWord(path)}", or get its author's bundle.`;
  const bundle = await readUserText(bundlePathOf(path), 'signature bundle', advice);
  return { bytes, bundle, source: path, files: [resolve(path), resolve(bundlePathOf(path))] };
}
