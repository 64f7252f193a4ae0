import { messageOf } from '../../core/errors/errors.js';
import { ANYWHERE, isReadTool, labelsOf } from '../../core/flows/rules.js';
import { objectOf } from '../../core/json/json.js';
import { loadManifest } from '../../core/manifest/load.js';
import { stringOf } from '../../core/platform/disk.js';
import { loadPolicy } from '../../core/policy/load.js';
import type { Home } from '../../core/storage/home.js';
import { missingLabels } from '../flows/missing-labels.js';
import type { Party } from '../flows/paths.js';
import type { Suggestion } from '../flows/suggest.js';
import { type Config, entriesOf, type Entry, readConfig } from './configs.js';
import { namedEndpoints } from './endpoints.js';
import { type FlowChoices, hostPolicyOf, labelsFor, refining, settingOf } from './flows.js';
import { startedAs } from './launch.js';
import { readWrapped, type Wrapped } from './route.js';

export interface WrappedParty extends Party {
  /** The name of its manifest. */
  readonly id: string;
  readonly suggested: readonly Suggestion[];
}

/** The servers that one client gives its model. */
export interface Client {
  readonly name: string;
  readonly parties: WrappedParty[];
  /** The entries that no flow can see, and why. */
  readonly unseen: { name: string; why: string }[];
}

/** A client's own file, its project files and its plugins all serve one model. */
export async function clientsOf(
  configs: readonly Config[],
  choices: FlowChoices,
  home: Home,
): Promise<Client[]> {
  const clients = new Map<string, Client>();
  for (const config of configs) {
    const name = config.client?.replace(/ plugin$/, '') ?? config.path;
    const client = clients.get(name) ?? { name, parties: [], unseen: [] };
    clients.set(name, client);
    for (const entry of entriesOf(config, await readConfig(config))) {
      const wrapped = readWrapped(entry.fields);
      if (entry.fields['disabled'] === true || entry.fields['enabled'] === false) continue;
      try {
        if (wrapped) client.parties.push(await partyOf(entry, wrapped, choices, home));
        else client.unseen.push({ name: entry.name, why: 'It is not wrapped.' });
      } catch (error) {
        client.unseen.push({ name: entry.name, why: messageOf(error) });
      }
    }
  }
  return [...clients.values()].filter(({ parties, unseen }) => parties.length + unseen.length > 0);
}

async function partyOf(
  { name, fields }: Entry,
  wrapped: Wrapped,
  choices: FlowChoices,
  home: Home,
): Promise<WrappedParty> {
  const { route, theirs, url } = wrapped;
  const { manifest } = await loadManifest(route.manifest, home);
  const env = Object.fromEntries(
    Object.entries(objectOf(fields['env'])).map(([key, value]) => [key, stringOf(value)]),
  );
  const setting = await settingOf(wrapped, manifest, env, home);
  const host = hostPolicyOf(wrapped, choices, home);
  const policies = await Promise.all([
    loadPolicy(host, 'host', manifest),
    loadPolicy(route.policy || undefined, 'provider', manifest),
  ]);
  const named = url === undefined ? namedEndpoints(startedAs(route, manifest, theirs, env)) : [];
  const shared = [...new Set([...(manifest.server?.endpoints ?? []), ...named])];
  const launched = { ...manifest, server: { ...manifest.server, endpoints: shared } };
  const refine = refining(setting, choices);
  const acts = Object.entries(manifest.tools).map(([by, profile]) => {
    const isHeld = !setting.isRemote && setting.open === 'nothing';
    const reach = isHeld ? [...shared, ...(profile.endpoints ?? [])] : [ANYWHERE];
    return refine({ by, isRead: isReadTool(profile), reach, labels: [] }, launched);
  });
  const suggested = labelsFor(launched, setting, choices);
  const isOn = choices.on && policies[0].document.flows !== undefined;
  const signed = policies.flatMap((policy) => labelsOf(manifest, policy));
  return {
    name,
    id: manifest.name,
    suggested,
    labels: [...new Set([...signed, ...(isOn ? suggested.map(({ label }) => label) : [])])],
    unmarked: isOn ? [] : missingLabels(manifest, policies, suggested),
    acts,
    policies: policies.map(({ document, cite }) => ({ flows: document.flows ?? [], cite })),
  };
}
