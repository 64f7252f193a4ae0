import { AcleError } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import type { JsonObject } from '../json/json.js';
import { checkAcceptable, type Rollback } from '../manifest/accept.js';
import { authenticate, type Intact } from '../manifest/authenticate.js';
import { type Change, compareManifests } from '../manifest/changes.js';
import type { Manifest } from '../manifest/format.js';
import { lintManifest } from '../manifest/lint/lint.js';
import type { LintFinding } from '../manifest/lint/rules.js';
import { standings } from '../manifest/reference.js';
import type { Home } from '../storage/home.js';
import { RegistryClient } from './client.js';
import {
  type Attested,
  chosenRelease,
  fetchNpmProvenance,
  listedRelease,
  type Provenance,
  requireNpmProvenance,
  verifyProvenance,
} from './provenance.js';
import { originOf, resolveSigned } from './pull.js';
import { askStanding, describeStanding, requireStanding } from './standing.js';

/** All that an operator should know before accepting a manifest. */
export interface Review {
  readonly intact: Intact;
  /** Where gates will ask whether it is revoked. */
  readonly registry: string | undefined;
  /** The accepted manifest that it would replace, and how it differs from that. */
  readonly replaces: Manifest | undefined;
  readonly changes: Change[];
  readonly findings: LintFinding[];
  readonly provenance: Provenance | undefined;
}

interface ReviewOptions {
  readonly registry: string | undefined;
  readonly rollback: Rollback;
  /** NAME[@VERSION] of an npm package that must have provenance for the manifest's code. */
  readonly npmPackage?: string;
  /** For the package's provenance. */
  readonly trustedRoot: JsonObject | undefined;
  readonly log: Log;
}

/** @throws if it could not be accepted: untrusted, revoked, a rollback, or with false provenance */
export async function reviewManifest(
  reference: string,
  home: Home,
  options: ReviewOptions,
): Promise<Review> {
  const intact = await authenticate(await resolveSigned(reference, options.registry, home), home);
  const { manifest } = intact;
  const registry =
    options.registry === undefined
      ? await originOf(intact, home)
      : new RegistryClient(options.registry).url.href;
  if (registry !== undefined) await checkStanding(intact, registry, home, options.log);
  const replaces = await checkAcceptable(intact, home, options.rollback);
  const changes = replaces ? compareManifests(replaces, manifest) : [];
  const provenance = await provenanceOf(manifest, registry, options);
  return { intact, registry, replaces, changes, findings: lintManifest(manifest), provenance };
}

async function checkStanding(
  intact: Intact,
  registry: string,
  home: Home,
  log: Log,
): Promise<void> {
  const standing = await askStanding(intact, registry, home).catch(async (error: unknown) => {
    const last = await standings.get(home, intact.digest);
    if (!last || !isOutage(error)) throw error;
    log.warn(`Going by the registry's last answer. ${error.message}`);
    return last;
  });
  requireStanding(intact.manifest, standing);
  if (standing.status !== 'active') log.warn(describeStanding(intact.manifest, standing));
}

/** Provenance adds to the signature, so its absence stops only an operator who asked for it. */
async function provenanceOf(
  manifest: Manifest,
  registry: string | undefined,
  { npmPackage, trustedRoot, log }: ReviewOptions,
): Promise<Provenance | undefined> {
  if (npmPackage !== undefined) return requireNpmProvenance(manifest, npmPackage, trustedRoot);
  const { workload } = manifest;
  if (!workload) return undefined;
  const attested = await findAttested(manifest, registry).catch((error: unknown) => {
    if (!(error instanceof AcleError)) throw error;
    log.warn(`The package's provenance was not checked. ${error.message}`);
    return undefined;
  });
  return attested && verifyProvenance(workload, attested, trustedRoot);
}

async function findAttested(
  manifest: Manifest,
  registry: string | undefined,
): Promise<Attested | undefined> {
  let release = chosenRelease(manifest, undefined);
  if (!release && registry !== undefined && manifest.workload?.files.includes('package.json')) {
    release = listedRelease(await new RegistryClient(registry).get(manifest));
  }
  return release && fetchNpmProvenance(release, process.env);
}

function isOutage(error: unknown): error is AcleError {
  return error instanceof AcleError && error.exitStatus === 4;
}
