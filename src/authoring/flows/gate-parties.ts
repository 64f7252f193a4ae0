import { readConfig } from '../../../gate-runtime/process/config.js';
import { type ServerSettings, serversOf } from '../../../gate-runtime/process/settings.js';
import { AcleError } from '../../core/errors/errors.js';
import { ANYWHERE, isReadTool, labelsIn, labelsOf } from '../../core/flows/rules.js';
import { UNTRUSTED } from '../../core/flows/marks.js';
import type { Manifest } from '../../core/manifest/format.js';
import { loadManifest } from '../../core/manifest/load.js';
import { loadPolicy } from '../../core/policy/load.js';
import { alwaysApplies, type Policy } from '../../core/policy/policy.js';
import { guardModes } from '../../core/policy/settings.js';
import type { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { isData, type Party } from './paths.js';
import { PRIVATE, type Setting, type Suggestion, suggestLabels } from './suggest.js';

/** No value of these matters here, so their variables need not be set. */
const UNUSED = /^(\/servers\/[^/]+)?\/(env|command|vars|secretFiles)$|^\/(ledger|tls|oauth)$/;

/** The servers of an `acle.yaml`. None is started. Its `hostPolicy` holds no caller of `gate serve`. */
export async function gateParties(path: string, home: Home): Promise<Party[]> {
  const settings = await readConfig(path, (pointer) => UNUSED.test(pointer));
  return Promise.all(serversOf(settings).map(([name, server]) => partyOf(name, server, home)));
}

async function partyOf(name: string, settings: ServerSettings, home: Home): Promise<Party> {
  if (settings.manifest === undefined) {
    const which = name === '' ? 'The configuration' : `The server ${quote(name)}`;
    throw new AcleError('input_invalid', `${which} names no manifest. Add "manifest" to it.`);
  }
  const { manifest } = await loadManifest(settings.manifest, home);
  const provider = await loadPolicy(settings.policy, 'provider', manifest);
  const isConfined = settings.url === undefined && settings.unconfined !== true;
  const acts = Object.entries(manifest.tools).map(([by, profile]) => {
    const isHeld = isConfined && guardModes(provider, by, profile.risk).egress === 'enforce';
    const endpoints = [...(manifest.server?.endpoints ?? []), ...(profile.endpoints ?? [])];
    return { by, isRead: isReadTool(profile), reach: isHeld ? endpoints : [ANYWHERE] };
  });
  const isObserved = acts.some(({ reach }) => reach.includes(ANYWHERE));
  const setting: Setting = {
    hasCredential: (settings.headers ?? settings.secretFiles) !== undefined,
    isRemote: settings.url !== undefined,
    open: settings.unconfined ? 'files and network' : isObserved ? 'network' : 'nothing',
  };
  return {
    name: name || manifest.name,
    labels: labelsOf(manifest, provider),
    unmarked: missingLabels(manifest, provider, suggestLabels(manifest, setting)),
    acts,
    policies: [{ flows: provider.document.flows ?? [], cite: provider.cite }],
  };
}

/** A call marks only with its own tool's labels, so one call without the label leaves a way open. */
function missingLabels(
  manifest: Manifest,
  policy: Policy,
  suggested: readonly Suggestion[],
): Suggestion[] {
  const tools = Object.entries(manifest.tools).flatMap(([name, profile]) => {
    const rules = policy.rules.get(name) ?? [];
    const always = rules.filter((rule) => alwaysApplies(rule, name));
    if (always.some(({ terms }) => terms.deny)) return [];
    const under = (some: typeof rules): string[] =>
      [profile, ...some.map(({ terms }) => terms)].flatMap(labelsIn);
    return { name, sure: under(always), possible: under(rules) };
  });
  return [PRIVATE, UNTRUSTED].flatMap((label) => {
    const has = (labels: readonly string[]): boolean =>
      labels.some((it) => isData(it) === isData(label));
    const suggestion = suggested.find((it) => it.label === label);
    if (!has(labelsOf(manifest, policy))) return suggestion ?? [];
    const bare = tools.find(({ sure, possible }) => !has(sure) && (suggestion ?? has(possible)));
    if (bare === undefined) return [];
    const gap = `a call of ${quote(bare.name)} can lack the label`;
    return { label, why: suggestion ? `${suggestion.why}, and ${gap}` : gap };
  });
}
