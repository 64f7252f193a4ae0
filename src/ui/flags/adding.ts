import { resolve } from 'node:path';

import { Flags } from '@oclif/core';

import { commit, editsFor } from '../../authoring/add/commit.js';
import { type PlannedEntry, planEntries } from '../../authoring/add/entries.js';
import type { Offer } from '../../authoring/add/offer.js';
import type { Given } from '../../authoring/add/values.js';
import type { Config } from '../../authoring/wrap/configs.js';
import { AcleError } from '../../core/errors/errors.js';
import { isArray, type JsonObject } from '../../core/json/json.js';
import { acceptManifest } from '../../core/manifest/accept.js';
import type { Manifest } from '../../core/manifest/format.js';
import { requireClean } from '../../core/manifest/lint/lint.js';
import { modelTextsOf } from '../../core/manifest/model-texts.js';
import { grantsOf } from '../../core/manifest/permissions.js';
import { describeRelease } from '../../core/manifest/reference.js';
import { failureIn } from '../../core/mcp/message.js';
import { follow } from '../../core/platform/paths.js';
import { describeSigner } from '../../core/signing/signer.js';
import { type Home, homeLocation } from '../../core/storage/home.js';
import { askText, askYes, canAsk } from '../ask.js';
import { targetFlags } from './gate.js';
import { listFlag } from './define.js';
import { reachGate } from './reach-gate.js';
import { showChanges, showFindings, showManifest } from '../manifest-views.js';
import { print, warn } from '../output.js';
import { askServer } from '../terminal-caller.js';

/* What `acle add` and `acle update` share: the review, the question, the trial and the change. */

export const addingFlags = {
  yes: Flags.boolean({
    char: 'y',
    description: "Don't ask: take a new signer, a widening and new text for the model.",
  }),
  'dry-run': Flags.boolean({ description: 'Show the review, and change nothing.' }),
  'allow-lint-errors': Flags.boolean({ description: 'Take it despite unwaived lint errors.' }),
  var: listFlag('NAME=VALUE', 'What ${NAME} means in the manifest.'),
  env: targetFlags.env,
  'secret-file': listFlag('NAME=PATH', "A file to copy a secret's value from."),
  proxy: targetFlags.proxy,
};

export interface Taking {
  readonly flags: Partial<
    Record<'yes' | 'dry-run' | 'allow-lint-errors' | 'allow-rollback' | 'json', boolean>
  >;
  readonly given: Given;
  readonly configs: readonly Config[];
  readonly entryName?: string;
  readonly trial: Home;
}

/** The real home's path, which need not exist yet. */
export function homeRoot(): string {
  return follow(resolve(homeLocation(process.env))).real;
}

/** Shows an offer and, on a yes and a server that starts, takes it. Gives what `--json` prints. */
export async function takeOffer(
  offer: Offer,
  taking: Taking,
): Promise<{ facts: JsonObject; entries: PlannedEntry[] }> {
  const { flags, given, configs, entryName, trial } = taking;
  const { intact, changes, findings, registry } = offer;
  const { manifest, digest, signature } = intact;
  const facts = {
    ...{
      name: manifest.name,
      version: manifest.version,
      digest,
      signer: signature.signer,
      registry,
    },
    permissions: grantsOf(manifest).map((grant) => ({ ...grant })),
    texts: modelTextsOf(manifest),
    changes,
    findings,
  };
  if (!flags.json) showOffer(offer, entryName === undefined ? [] : configs);
  if (!flags['allow-lint-errors']) {
    requireClean(
      findings,
      describeRelease(manifest),
      'If you have read them and agree, pass --allow-lint-errors.',
    );
  }
  if (flags['dry-run']) return { facts: { ...facts, accepted: false }, entries: [] };
  const isAsking = !flags.yes && !flags.json && canAsk();
  if (!flags.yes) await requireConsent(offer, isAsking, facts);

  const prompt = canAsk() && !flags.json ? askText : undefined;
  const entries = await planEntries(manifest, {
    configs,
    entryName,
    homeRoot: homeRoot(),
    given,
    prompt,
  });
  await editsFor(entries, manifest);
  const rollback = flags['allow-rollback'] ? 'allow' : 'refuse';
  await acceptManifest(intact, registry, trial, rollback);
  if (entries[0]) await tryOut(manifest, entries[0], trial);
  await commit(offer, entries, { trial, location: homeRoot() }, rollback);
  const written = entries.map(({ config, name, words: [command, ...args] }) => ({
    path: config?.path,
    client: config?.client,
    name,
    command,
    args,
  }));
  return { facts: { ...facts, accepted: true, entries: written }, entries };
}

function showOffer(
  { intact, newSigner, replaces, changes, findings, provenance, looksLike }: Offer,
  configs: readonly Config[],
): void {
  const { manifest, digest, signature } = intact;
  print(describeRelease(manifest));
  print(`  signer    ${describeSigner(signature.signer)}`);
  if (newSigner) print('            This signer is new to you. Ask the author to confirm it.');
  print(`  digest    ${digest}`);
  if (provenance) print(`  built by  ${describeSigner(provenance.builder)}`);
  for (const other of looksLike) warn(`The name looks like ${other}, and is not that.`);
  if (replaces && changes.length > 0) {
    print(`Compared with the accepted ${describeRelease(replaces)}:`);
    showChanges(changes);
  }
  if (!replaces || newSigner || configs.length > 0) showManifest(manifest);
  showFindings(findings, process.stdout);
  if (configs.length > 0)
    print(`Its entry goes into:\n${configs.map(({ path }) => `  ${path}`).join('\n')}`);
}

async function requireConsent(
  { intact, needsYes, replaces }: Offer,
  isAsking: boolean,
  facts: JsonObject,
): Promise<void> {
  const release = describeRelease(intact.manifest);
  if (isAsking) {
    if (
      await askYes(
        needsYes === 'trust'
          ? `Trust this signer for ${intact.manifest.name}, and accept ${release}?`
          : `Accept ${release}?`,
      )
    )
      return;
    throw new AcleError('manifest_unaccepted', `${release} was not accepted. Nothing changed.`);
  }
  if (needsYes === undefined) return;
  const cause = {
    trust: 'has a signer whom you have not trusted',
    widening: replaces
      ? `may do more than the accepted ${describeRelease(replaces)}`
      : 'is new to you',
    text: 'changes what the model reads',
  }[needsYes];
  const code = needsYes === 'trust' ? 'signer_untrusted' : 'manifest_unaccepted';
  throw new AcleError(
    code,
    `${release} ${cause}, so nothing changed. Review it, then pass --yes.`,
    facts,
  );
}

/** Installs and starts the server as its entry will, and lists its tools. */
async function tryOut(
  manifest: Manifest,
  { values, server }: PlannedEntry,
  home: Home,
): Promise<void> {
  const pairs = (map: ReadonlyMap<string, string>): string[] => [...map].map((it) => it.join('='));
  const flags = {
    manifest: describeRelease(manifest),
    var: pairs(values.vars),
    env: pairs(values.env),
  };
  const reached = await reachGate(flags, server, { home });
  const { result, error } = await askServer(reached.host, 'tools/list', {}).finally(() =>
    reached.close(),
  );
  if (Object.keys(manifest.tools).length === 0) return;
  if (error) throw failureIn(error);
  if (isArray(result['tools']) && result['tools'].length > 0) return;
  const cause = `${describeRelease(manifest)} starts, but lists none of its signed tools.`;
  throw new AcleError('tool_drifted', `${cause} Nothing changed. Tell its author.`);
}
