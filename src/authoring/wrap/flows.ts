import { join } from 'node:path';
import { parseArgs } from 'node:util';

import { Type } from '@sinclair/typebox';

import type { HostFlowOptions } from '../../core/host/flows.js';
import { storedLogin } from '../../core/identity/oauth/stored-login.js';
import { closed, mapOf } from '../../core/json/shape.js';
import { own } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { loadManifest } from '../../core/manifest/load.js';
import { stringOf } from '../../core/platform/disk.js';
import { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { Records } from '../../core/storage/records.js';
import { createFile } from '../../core/storage/write-file.js';
import { ASKING_RULE } from '../flows/paths.js';
import { seemsToRead, type Setting, type Suggestion, suggestLabels } from '../flows/suggest.js';
import { startedAs } from './launch.js';
import type { Wrapped } from './route.js';
import { hasCredential } from './server.js';
import { policyPathOf } from './store.js';

const Choices = closed({
  on: Type.Boolean(),
  /** The labels that the user has corrected, by the name of the manifest. */
  labels: mapOf(Type.Array(Type.String()), 'Corrected labels.'),
});
export type FlowChoices = typeof Choices.static;

const KEY = 'flows';
const flowRecords = new Records(['wrap', 'flows'], Choices);

/** The Host policy of every wrapped entry while flows are on. The user may edit it. */
function flowPolicyPath(home: Home): string {
  return join(home.root, 'wrap', 'flows.yaml');
}

export async function readChoices(home: Home): Promise<FlowChoices> {
  return (await flowRecords.get(home, KEY)) ?? { on: false, labels: {} };
}

export async function saveChoices(home: Home, { on, labels }: FlowChoices): Promise<void> {
  await withLock(await home.folder('wrap', 'flows'), async () => {
    const policy = `format: 1\nid: wrap-flows\nversion: 1\nflows:\n  - ${ASKING_RULE}\n`;
    if (on) await createFile(flowPolicyPath(home), policy, 0o600);
    const earlier = (await readChoices(home)).labels;
    await flowRecords.put(home, KEY, { on, labels: { ...earlier, ...labels } });
  });
}

/** @param env the values of the entry's variables */
export async function settingOf(
  { route, url, theirs }: Wrapped,
  manifest: Manifest,
  env: NodeJS.ProcessEnv,
  home: Home,
): Promise<Setting> {
  const isObserved = route.policy === policyPathOf('observe', home);
  return {
    hasCredential:
      url === undefined
        ? hasCredential(startedAs(route, manifest, theirs, env))
        : route.headers.length > 0 || url.includes('?') || !!(await storedLogin(home, url)),
    isRemote: url !== undefined,
    open: route.unconfined ? 'files and network' : isObserved ? 'network' : 'nothing',
  };
}

export function labelsFor(
  manifest: Manifest,
  setting: Setting,
  choices: FlowChoices,
): Suggestion[] {
  const corrected = own(choices.labels, manifest.name);
  return (
    corrected?.map((label) => ({ label, why: 'you said so' })) ?? suggestLabels(manifest, setting)
  );
}

/** Labels follow the manifest, so what the user grants a running server counts at once. */
export function refining(
  setting: Setting,
  choices: FlowChoices,
): NonNullable<HostFlowOptions['refine']> {
  const known = new WeakMap<Manifest, string[]>();
  return (act, manifest) => {
    const labels =
      known.get(manifest) ?? labelsFor(manifest, setting, choices).map(({ label }) => label);
    known.set(manifest, labels);
    const isTool = Object.hasOwn(manifest.tools, act.by);
    return {
      ...act,
      isRead: isTool ? seemsToRead(manifest, act.by) : act.isRead,
      labels: [...new Set([...act.labels, ...labels])],
    };
  };
}

/** One that someone has added to the entry takes the place of the one for flows. */
export function hostPolicyOf(
  { ours }: Wrapped,
  { on }: FlowChoices,
  home: Home,
): string | undefined {
  const options = { 'host-policy': { type: 'string' } } as const;
  const { values } = parseArgs({ args: [...ours], options, strict: false });
  return stringOf(values['host-policy']) ?? (on ? flowPolicyPath(home) : undefined);
}

/** What an entry's `connect` gets while flows are on. */
export async function flowsFor(
  wrapped: Wrapped,
): Promise<{ words: string[]; refine: HostFlowOptions['refine'] } | undefined> {
  const home = await Home.open();
  const choices = await readChoices(home);
  if (!choices.on) return undefined;
  const { manifest } = await loadManifest(wrapped.route.manifest, home);
  const policy = flowPolicyPath(home);
  return {
    words: hostPolicyOf(wrapped, choices, home) === policy ? ['--host-policy', policy] : [],
    refine: refining(await settingOf(wrapped, manifest, process.env, home), choices),
  };
}
