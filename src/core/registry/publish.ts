import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError, messageOf } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import { type JsonObject, sameJson, stringifyJson } from '../json/json.js';
import { checkIntegrity, type Intact } from '../manifest/authenticate.js';
import type { Manifest } from '../manifest/format.js';
import type { LintFinding } from '../manifest/lint/rules.js';
import { grantsOf } from '../manifest/permissions.js';
import { describeRelease } from '../manifest/reference.js';
import { type Anchor, isNameFor } from '../signing/signer.js';
import { replaceFile } from '../storage/write-file.js';
import { quote } from '../text/text.js';
import type { RegistryClient } from './client.js';
import { type Credentials, registryToken } from './credentials.js';
import { findPointer, pointerTo } from './entry.js';
import { isConfidential, parseUrl } from './http.js';
import { download } from './pull.js';
import { buildServerJson, readProject, versionFault, wouldRefuse } from './server-json.js';

/** Places that mean the same on every machine. */
const SYSTEM_PATH = /^\/(etc|usr|proc|sys|dev|lib|lib64|bin)(\/|$)|^\/(var\/)?tmp\/?$/;

/** How the MCP registry says that an index doesn't show it a package, which it may not yet. */
const NOT_VISIBLE =
  /not found|status: 404|does not exist|not (yet )?(publicly )?(accessible|available|indexed)|wait and retry/i;
const VISIBLE_WITHIN_MS = 300_000;

export interface Publication {
  readonly intact: Intact;
  /** Keys for a bundle that doesn't carry its own, such as cosign's. */
  readonly known?: readonly Anchor[];
  readonly findings: readonly LintFinding[];
  readonly registry: RegistryClient;
  readonly manifestUrl: string | undefined;
  readonly serverJsonPath: string;
  readonly credentials: Credentials;
  /** Only reads. What can't be reached yet is a warning, so it can run before the release. */
  readonly dryRun: boolean;
  /** How long a package that the registry can't see yet is waited for. */
  readonly waitMs?: number;
  readonly log: Log;
}

export type Published = Readonly<{
  outcome: 'published' | 'unchanged' | 'dry-run';
  /** Where the request goes. */
  request: string;
  /** What is sent to an MCP registry. An acle registry gets the manifest and its bundle. */
  server?: JsonObject;
}>;

/** Safe to repeat: a version that is already there with these bytes counts as done. */
export async function publish(publication: Publication): Promise<Published> {
  const { intact, registry, manifestUrl, log } = publication;
  const fault = versionFault(intact.manifest.version);
  if (fault) throw new AcleError('publish_refused', fault);
  for (const path of localPaths(intact.manifest)) {
    log.warn(
      `The path ${quote(path)} may fit only this machine. Write \${name} for operators to bind.`,
    );
  }
  const local = intact.manifest.launch?.args?.find(
    (it) => /^(--?[\w-]+=)?(\.\.?\/|\/|~)/.test(it) && !SYSTEM_PATH.test(it),
  );
  if (local !== undefined) {
    log.warn(
      `The argument ${quote(local)} under "launch" may fit only this machine. Write \${name} there.`,
    );
  }
  const holds = await tentatively(publication, () => registry.holdsManifests());
  return (holds ?? manifestUrl === undefined) ? upload(publication) : point(publication);
}

async function upload(publication: Publication): Promise<Published> {
  const { intact, registry, manifestUrl, dryRun, log } = publication;
  if (manifestUrl !== undefined)
    log.warn('An acle registry holds the manifest itself, so --manifest-url is unused.');
  const path = 'acle/v1/manifests';
  const request = new URL(path, registry.url).href;
  if (dryRun) {
    await tentatively(publication, () => isListed(publication));
    return { outcome: 'dry-run', request };
  }
  const body = { manifest: Buffer.from(intact.bytes).toString('base64'), bundle: intact.bundle };
  const { created } = await registry.submit(path, { body });
  return { outcome: created === false ? 'unchanged' : 'published', request };
}

async function point(publication: Publication): Promise<Published> {
  const { intact, findings, registry, serverJsonPath, credentials, dryRun } = publication;
  const url = hostedUrl(publication.manifestUrl);
  const pointer = pointerTo(url.href, intact, findings);
  const owner = credentials.env['GITHUB_REPOSITORY_OWNER'];
  const server = buildServerJson(
    intact.manifest,
    pointer,
    await readProject(serverJsonPath),
    owner,
  );
  const faults = await tentatively(publication, () => registry.validate(server));
  if (faults?.length) throw wouldRefuse(faults);
  await tentatively(publication, () => checkHosted(url, publication));
  const listed = await tentatively(publication, () => isListed(publication));
  const path = 'v0.1/publish';
  const sent = { request: new URL(path, registry.url).href, server };
  if (dryRun) return { outcome: 'dry-run', ...sent };
  if (listed) return { outcome: 'unchanged', ...sent };

  // A new token for each try, since one lasts only minutes.
  const submit = async (): Promise<void> => {
    const bearer = await registryToken(registry, intact.manifest.name, credentials);
    await replaceFile(serverJsonPath, `${stringifyJson(server, 2)}\n`);
    await registry.submit(path, { body: server, bearer });
  };
  await onceVisible(submit, publication).catch(async (error: unknown) => {
    // The version may have been stored and only the answer lost.
    if (!(await isListed(publication).catch(() => false))) throw error;
  });
  return { outcome: 'published', ...sent };
}

async function onceVisible(
  submit: () => Promise<void>,
  { log, waitMs = VISIBLE_WITHIN_MS }: Publication,
): Promise<void> {
  const until = performance.now() + waitMs;
  for (let pauseMs = 1000; ; pauseMs = Math.min(2 * pauseMs, 20_000)) {
    try {
      await submit();
      return;
    } catch (error) {
      const isEarly =
        error instanceof AcleError &&
        error.details['status'] === 400 &&
        /package|image/i.test(error.message) &&
        NOT_VISIBLE.test(error.message);
      if (!isEarly || performance.now() + pauseMs > until) throw error;
      if (pauseMs === 1000)
        log.info(
          `The registry can't see the package yet. Trying again for ${Math.round(waitMs / 1000)} s.`,
        );
      await sleep(pauseMs);
    }
  }
}

function hostedUrl(text: string | undefined): URL {
  const url = text === undefined ? undefined : parseUrl(text, '--manifest-url');
  if (url && isConfidential(url)) return url;
  const advice =
    'Host it and its bundle, say as release assets, and pass --manifest-url https://….';
  throw new AcleError('usage', `This registry can't hold a manifest. ${advice}`);
}

/** A version can't be replaced, so a pointer that leads to the wrong files would stay wrong. */
async function checkHosted(url: URL, { intact, known = [] }: Publication): Promise<void> {
  const { digest, bytes, signature } = intact;
  const signed = await download(url, { digest, size: bytes.length }, 'the hosted manifest');
  if (sameJson((await checkIntegrity(signed, known)).signature.signer, signature.signer)) return;
  throw new AcleError(
    'signature_invalid',
    'The hosted bundle has another signer. Upload this one.',
  );
}

async function isListed({ registry, intact }: Publication): Promise<boolean> {
  const entry = await registry.find(intact.manifest);
  if (!entry) return false;
  const { digest, signer } = findPointer(entry) ?? {};
  if (digest === intact.digest && isNameFor(signer, intact.signature.signer)) return true;
  const cause = `${describeRelease(intact.manifest)} is published with another manifest or signer.`;
  throw new AcleError('publish_refused', `${cause} A version can't be replaced; raise it.`);
}

async function tentatively<T>(
  { dryRun, log }: Publication,
  step: () => Promise<T>,
): Promise<T | undefined> {
  try {
    return await step();
  } catch (error) {
    if (!dryRun || !(error instanceof AcleError) || error.exitStatus !== 4) throw error;
    log.warn(`Not checked: ${messageOf(error)}`);
    return undefined;
  }
}

function localPaths(manifest: Manifest): Set<string> {
  const paths = grantsOf(manifest).filter(({ kind }) => kind === 'reads' || kind === 'writes');
  return new Set(
    paths
      .map(({ value }) => value)
      .filter((path) => !path.includes('${') && !SYSTEM_PATH.test(path)),
  );
}
