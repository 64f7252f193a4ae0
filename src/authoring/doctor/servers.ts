import { verifiedManifest } from '../../../gate-runtime/process/served.js';
import { serversOf, type Settings } from '../../../gate-runtime/process/settings.js';
import { asAcleError } from '../../core/errors/errors.js';
import { loadPolicy } from '../../core/policy/load.js';
import { Home } from '../../core/storage/home.js';
import type { Layer } from './diagnosis.js';

/** Loads each server's manifest and policy as a gate would, and launches nothing. */
export async function checkServers(settings: Settings): Promise<Layer[]> {
  const home = await Home.open();
  const layers: Layer[] = [];
  for (const [route, server] of serversOf(settings)) {
    const [name, label] = ['server', route && `${route}: `];
    try {
      const { manifest } = await verifiedManifest(server, home);
      await loadPolicy(server.policy, 'provider', manifest);
      const policy = server.policy === undefined ? '' : ', and its policy fits it';
      const detail = `${label}The manifest of ${manifest.name} is signed and trusted${policy}.`;
      layers.push({ name, works: true, detail });
    } catch (error) {
      layers.push({ name, works: false, detail: label + asAcleError(error).message });
    }
  }
  return layers;
}
