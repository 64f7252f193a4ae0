import { existsSync } from 'node:fs';
import { resolve } from 'node:path';

import { readUserFile, readUserText } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import { bundlePathOf, type Signed } from '../signing/bundle.js';
import type { Home } from '../storage/home.js';
import { printable, shellWord } from '../text/text.js';
import { accepted, type Copy, pulled } from './store.js';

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
