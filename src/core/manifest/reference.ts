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
import { compareVersions } from './version.js';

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

/** By name: the newest version that the operator has accepted. */
export const accepted = new Records(['manifests', 'accepted'], Copy);

/** By NAME@VERSION: the other versions that are accepted. */
export const earlier = new Records(['manifests', 'earlier'], Copy);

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

/** Like {@link splitRelease}, but a bare NAME is NAME@latest. What ends in `.json` is no name. */
export function namedRelease(text: string): Release | undefined {
  if (text.includes('@')) return splitRelease(text);
  return /\.json$/i.test(text) ? undefined : splitRelease(`${text}@latest`);
}

/** The release that a reference names, unless a file has that name. */
export function parseRelease(reference: string): Release | undefined {
  return existsSync(reference) ? undefined : namedRelease(reference);
}

/** The accepted copy of a release. The version `latest` is the newest accepted one. */
export async function findAccepted(release: Release, home: Home): Promise<Copy | undefined> {
  const newest = await accepted.get(home, release.name);
  if (release.version === 'latest' || newest?.version === release.version) return newest;
  return earlier.get(home, describeRelease(release));
}

/** Every accepted version, or those of one name: by name, and then the newest first. */
export async function acceptedCopies(home: Home, name?: string): Promise<Copy[]> {
  const all = [...(await earlier.list(home)), ...(await accepted.list(home))];
  return [...new Map(all.map((copy) => [describeRelease(copy), copy])).values()]
    .filter((copy) => copy.name === (name ?? copy.name))
    .sort((a, b) => a.name.localeCompare(b.name, 'en') || compareVersions(b.version, a.version));
}

/** Reads a file and its bundle, or NAME[@VERSION] from the home. It never uses the network. */
export async function readSigned(reference: string, home: Home): Promise<Signed> {
  const release = parseRelease(reference);
  if (!release) return readSignedFile(reference);
  const copy = await findCopy(release, home);
  if (copy) return signedCopy(copy);
  const advice = `Run "acle manifest accept ${shellWord(reference)} --registry URL".`;
  const what = release.version === 'latest' ? 'no version of it is' : 'has not been pulled or';
  const cause = `${printable(reference)} is no file, and ${what} accepted.`;
  throw new AcleError('manifest_unaccepted', `${cause} ${advice}`);
}

export async function findCopy(release: Release, home: Home): Promise<Copy | undefined> {
  return (await findAccepted(release, home)) ?? pulled.get(home, describeRelease(release));
}

export function signedCopy(copy: Copy): Signed {
  const { manifest, bundle } = copy;
  return { bytes: Buffer.from(manifest, 'base64'), bundle, source: describeRelease(copy) };
}

export async function readManifestFile(path: string): Promise<Buffer> {
  const advice = namedRelease(path)
    ? 'This takes a file. "acle registry pull NAME --out FILE" saves a published manifest.'
    : 'Check the path, or draft one with "acle manifest init".';
  return readUserFile(path, 'manifest', advice);
}

export async function readSignedFile(path: string): Promise<Signed> {
  const bytes = await readManifestFile(path);
  const advice = `Sign the manifest with "acle manifest sign ${shellWord(path)}", or get its author's bundle.`;
  const bundle = await readUserText(bundlePathOf(path), 'signature bundle', advice);
  return { bytes, bundle, source: path, files: [resolve(path), resolve(bundlePathOf(path))] };
}
