import { createHash } from 'node:crypto';

import { AcleError, messageOf } from '../errors/errors.js';
import { digestBytes } from '../json/digest.js';
import type { DeclaredWorkload } from '../manifest/format.js';
import { DESCRIPTOR, digestRelease } from '../manifest/packed-form.js';
import { quote } from '../text/text.js';

const MAX_UNPACKED_BYTES = 1024 ** 3;

interface Unpacked {
  readonly digests: Map<string, string>;
  /** The bytes of each package.json. */
  readonly descriptors: Map<string, Buffer>;
}

export function isWheel(archive: Buffer): boolean {
  return archive.subarray(0, 2).toString() === 'PK';
}

/**
 * Holds an npm tarball, a wheel or a source distribution to a manifest. Nothing is written to disk.
 * @throws `workload_mismatch`
 */
export async function requirePacked(
  archive: Buffer,
  workload: DeclaredWorkload,
  source: string,
): Promise<void> {
  const { files } = workload;
  const isWanted = (path: string): boolean => files.some((it) => `/${path}`.endsWith(`/${it}`));
  const { digests, descriptors } = await (isWheel(archive) ? readZip : readTar)(
    archive,
    isWanted,
  ).catch((error: unknown) => {
    const cause = `${source} is no whole tarball or wheel: ${quote(messageOf(error))}.`;
    throw new AcleError('input_invalid', `${cause} Pack it again.`);
  });
  const missingUnder = (root: string): string[] => files.filter((it) => !digests.has(root + it));
  // npm's files lie in the top folder. Python's lie wherever their import path starts.
  const folders = [...digests.keys()].flatMap((path) =>
    files.includes(DESCRIPTOR)
      ? path.slice(0, path.indexOf('/') + 1)
      : [...path.matchAll(/^|(?<=\/)/g)].map(({ index }) => path.slice(0, index)),
  );
  const [root = ''] = [...new Set(folders)].sort(
    (a, b) => missingUnder(a).length - missingUnder(b).length,
  );
  const missing = missingUnder(root);
  const listing = new Map(files.map((it) => [it, digests.get(root + it) ?? '']));
  const descriptor = (): Buffer => descriptors.get(root + DESCRIPTOR) ?? Buffer.alloc(0);
  if (missing.length === 0 && digestRelease(listing, workload, descriptor) === workload.digest)
    return;
  const named = missing.slice(0, 5).map((it) => quote(it));
  const cause =
    missing.length > 0
      ? `${source} lacks ${missing.length} of the files that the manifest signs: ${named.join(', ')}.`
      : `The files in ${source} are not the code that the manifest signs.`;
  const advice =
    'It would not run. Its author must build, run "acle manifest init --update", and pack again.';
  throw new AcleError('workload_mismatch', `${cause} ${advice}`, { files: missing });
}

async function readZip(archive: Buffer, isWanted: (path: string) => boolean): Promise<Unpacked> {
  const { unzipSync } = await import('fflate');
  let size = 0;
  const entries = unzipSync(archive, {
    filter: ({ name, originalSize }) => {
      if (!isWanted(name)) return false;
      if ((size += originalSize) > MAX_UNPACKED_BYTES) throw new Error('it unpacks to over 1 GiB');
      return true;
    },
  });
  const digests = new Map(
    Object.entries(entries).map(([path, bytes]) => [path, digestBytes(bytes)]),
  );
  return { digests, descriptors: new Map() };
}

async function readTar(archive: Buffer, isWanted: (path: string) => boolean): Promise<Unpacked> {
  const { Parser } = await import('tar');
  const unpacked: Unpacked = { digests: new Map(), descriptors: new Map() };
  const parser = new Parser({
    strict: true,
    filter: (path) => isWanted(path),
    onReadEntry: (entry) => {
      const [hash, chunks] = [createHash('sha256'), [] as Buffer[]];
      const isDescriptor = entry.path.endsWith(`/${DESCRIPTOR}`);
      entry
        .on('data', (chunk) => {
          hash.update(chunk);
          if (isDescriptor) chunks.push(chunk);
        })
        .on('end', () => {
          unpacked.digests.set(entry.path, `sha256:${hash.digest('hex')}`);
          if (isDescriptor) unpacked.descriptors.set(entry.path, Buffer.concat(chunks));
        });
    },
  });
  await new Promise((resolve, reject) => {
    parser.on('end', resolve).on('error', reject).end(archive);
  });
  return unpacked;
}
