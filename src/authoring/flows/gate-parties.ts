import { readConfig } from '../../../gate-runtime/process/config.js';
import { type ServerSettings, serversOf } from '../../../gate-runtime/process/settings.js';
import { AcleError } from '../../core/errors/errors.js';
import { ANYWHERE, isReadTool, labelsOf } from '../../core/flows/rules.js';
import { loadManifest } from '../../core/manifest/load.js';
import { loadPolicy } from '../../core/policy/load.js';
import { guardModes } from '../../core/policy/settings.js';
import type { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { missingLabels } from './missing-labels.js';
import type { Party } from './paths.js';
import { type Setting, suggestLabels } from './suggest.js';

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
    unmarked: missingLabels(manifest, [provider], suggestLabels(manifest, setting)),
    acts,
    policies: [{ flows: provider.document.flows ?? [], cite: provider.cite }],
  };
}
