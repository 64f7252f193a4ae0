import { hash } from 'node:crypto';

import { AcleError, messageOf } from '../errors/errors.js';
import { isArray, type JsonObject, objectOf, stringifyJson, valueAt } from '../json/json.js';
import type { DeclaredWorkload, Manifest } from '../manifest/format.js';
import type { Release } from '../manifest/reference.js';
import { openBundle } from '../signing/bundle.js';
import type { Signer } from '../signing/signer.js';
import { quote } from '../text/text.js';
import { requirePacked } from './archive.js';
import type { Entry } from './entry.js';
import { describeAnswer, exchange, followable, jsonOf, parseUrl } from './http.js';

const SLSA = /^https:\/\/slsa\.dev\/provenance\/v(1|0\.2)$/;
const MAX_TARBALL_BYTES = 256 * 1024 * 1024;

/** A package's tarball, and the Sigstore bundle that says how it was built. */
export interface Attested {
  readonly tarball: Buffer;
  readonly bundle: string;
}

/** Who built the manifest's code. Whether that is the right builder is the reader's to judge. */
export type Provenance = Readonly<{ builder: Signer }>;

/** A release's provenance from the npm registry, or nothing if it was published without. */
export async function fetchNpmProvenance(
  { name, version }: { name: string; version: string },
  env: NodeJS.ProcessEnv,
): Promise<Attested | undefined> {
  const configured =
    env['npm_config_registry'] ?? env['NPM_CONFIG_REGISTRY'] ?? 'https://registry.npmjs.org';
  const registry = parseUrl(configured.replace(/\/?$/, '/'), 'npm_config_registry');
  const [id, release] = [
    encodeURIComponent(name).replace(/^%40/, '@'),
    encodeURIComponent(version),
  ];
  const fetchOk = async (url: URL, maxBytes?: number): ReturnType<typeof exchange> => {
    const answer = await exchange(url, { maxBytes, ...(maxBytes && { timeoutMs: 120_000 }) });
    if (answer.status === 200) return answer;
    throw new AcleError('unreachable', `${describeAnswer(answer)}. Check npm_config_registry.`);
  };
  const dist = objectOf(
    valueAt(jsonOf(await fetchOk(new URL(`./${id}/${release}`, registry))), '/dist'),
  );
  if (dist['attestations'] === undefined || typeof dist['tarball'] !== 'string') return undefined;
  const path = `-/npm/v1/attestations/${id}@${release}`;
  const { attestations } = objectOf(jsonOf(await fetchOk(new URL(path, registry))));
  const found = (isArray(attestations) ? attestations : [])
    .map(objectOf)
    .find(({ predicateType }) => typeof predicateType === 'string' && SLSA.test(predicateType));
  if (!found) return undefined;
  const { bytes } = await fetchOk(followable(dist['tarball'], registry), MAX_TARBALL_BYTES);
  return { tarball: bytes, bundle: stringifyJson(found['bundle'] ?? null) };
}

/** For someone who insists on provenance: of the package that `spec` names, or the pinned one. */
export async function requireNpmProvenance(
  manifest: Manifest,
  spec: string | undefined,
  trustedRoot: JsonObject | undefined,
): Promise<Provenance> {
  const [workload, release] = [requireWorkload(manifest), chosenRelease(manifest, spec)];
  if (!release) {
    throw new AcleError(
      'provenance_invalid',
      'The manifest pins no npm package. Name it with --package.',
    );
  }
  const attested = await fetchNpmProvenance(release, process.env);
  if (attested) return verifyProvenance(workload, attested, trustedRoot);
  const cause = `npm has no provenance for ${quote(`${release.name}@${release.version}`)}.`;
  throw new AcleError('provenance_invalid', `${cause} Ask its author to publish with it.`);
}

export function requireWorkload({ workload }: Manifest): DeclaredWorkload {
  if (workload) return workload;
  const cause = 'The manifest pins no code, so no provenance can be tied to it.';
  throw new AcleError('provenance_invalid', `${cause} Check its signature alone.`);
}

/** Checks each link: a certified builder signed this tarball, whose files are the manifest's. */
export async function verifyProvenance(
  workload: DeclaredWorkload,
  { tarball, bundle }: Attested,
  trustedRoot: JsonObject | undefined,
): Promise<Provenance> {
  const { certifiedSigner } = await import('../signing/certificate.js');
  try {
    const signature = await openBundle(bundle, 'the package', []);
    const builder = await certifiedSigner(signature, trustedRoot);
    const { predicateType, subject } = signature.statement;
    if (!SLSA.test(predicateType)) throw new Error(`It is ${quote(predicateType)}, not SLSA.`);
    const attested = ['sha512', 'sha256'].some((algorithm) => {
      const hex = hash(algorithm, tarball, 'hex');
      return subject.some(({ digest }) => digest[algorithm] === hex);
    });
    if (!attested) throw new Error('It is about another tarball.');
    await requirePacked(tarball, workload, 'the tarball');
    return { builder };
  } catch (error) {
    const cause = `The package's provenance doesn't hold. ${messageOf(error)}`;
    throw new AcleError('provenance_invalid', `${cause} Ask its author before running it.`);
  }
}

/*
 * Where to look for a manifest's provenance. The name needs no trust: the package's files must hash
 * to the signed digest, whoever pointed to it.
 */

const SPEC = /^((?:@[\w~-][\w.~-]*\/)?[\w~-][\w.~-]*)(?:@(\w[\w.+-]*))?$/;

/** The package that an operator named as NAME[@VERSION], or else the one that the manifest pins. */
export function chosenRelease(manifest: Manifest, spec: string | undefined): Release | undefined {
  const { workload, launch } = manifest;
  const named = workload?.package ?? (launch && { ...launch, name: launch.package });
  if (spec === undefined) return named?.registry === 'npm' ? named : undefined;
  const [, name, version = manifest.version] = SPEC.exec(spec) ?? [];
  if (name !== undefined) return { name, version };
  throw new AcleError('usage', `${quote(spec)} is no npm package. Write NAME or NAME@VERSION.`);
}

/** A manifest drafted from a checkout pins no package, but its registry entry may list one. */
export function listedRelease({ server }: Entry): Release | undefined {
  const listed = (isArray(server.packages) ? server.packages : []).map(objectOf);
  const { identifier: name, version } = listed.find((it) => it['registryType'] === 'npm') ?? {};
  const usable = typeof name === 'string' && typeof version === 'string';
  return usable && SPEC.test(`${name}@${version}`) ? { name, version } : undefined;
}
