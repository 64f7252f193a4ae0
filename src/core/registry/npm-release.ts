import { AcleError } from '../errors/errors.js';
import { isArray, objectOf } from '../json/json.js';
import type { Manifest } from '../manifest/format.js';
import type { Release } from '../manifest/reference.js';
import { quote } from '../text/text.js';
import type { Entry } from './entry.js';

/*
 * Where to look for a manifest's provenance. The name needs no trust: the package's files must hash
 * to the signed digest, whoever pointed to it.
 */

const SPEC = /^((?:@[\w~-][\w.~-]*\/)?[\w~-][\w.~-]*)(?:@(\w[\w.+-]*))?$/;

/** The package that an operator named as NAME[@VERSION], or else the one that the manifest pins. */
export function chosenRelease(manifest: Manifest, spec: string | undefined): Release | undefined {
  const { workload } = manifest;
  if (spec === undefined)
    return workload?.package?.registry === 'npm' ? workload.package : undefined;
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
