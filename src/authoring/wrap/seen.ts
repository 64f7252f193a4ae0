import { readAudit } from '../../../gate-runtime/audit/history.js';
import { isArray } from '../../core/json/json.js';
import { stringOf } from '../../core/platform/disk.js';
import type { Home } from '../../core/storage/home.js';
import { declarable, isConnection } from '../learn/attempts.js';

/** An endpoint that a server reached for and that its manifest did not list. */
export type Sighting = {
  readonly endpoint: string;
  /** The tools that were running when it was contacted. */
  tools: string[];
  /** Whether a connection to it was let through. */
  reached: boolean;
  /** Why not, if there is more to say than that it was undeclared. */
  reason?: string;
  /** Whether it was tried under observation. A violation is shown, and never declared. */
  observed: boolean;
};

/** What the audit log holds, by manifest name. A server that never ran is absent. */
export async function readSightings(home: Home): Promise<Map<string, Map<string, Sighting>>> {
  const servers = new Map<string, Map<string, Sighting>>();
  const instances = new Map<string, Map<string, Sighting>>();
  const calls = new Map<string, { instance: string; tool: string }>();
  const names = new Map<string, string>();
  for await (const entry of readAudit(home)) {
    const text = (key: string): string => stringOf(entry[key]) ?? '';
    const instance = text('instance');
    if (entry.event === 'launch') names.set(instance, text('name'));
    if (entry.event === 'intent') calls.set(text('call'), { instance, tool: text('tool') });
    if (entry.event === 'egress' && text('verdict') !== 'blocked') {
      const seen = instances.get(instance) ?? new Map<string, Sighting>();
      instances.set(instance, seen);
      note(seen, text('endpoint'), text('reason'), text('verdict') === 'observed');
    }
    const call = entry.event === 'outcome' ? calls.get(text('call')) : undefined;
    if (call === undefined) continue;
    calls.delete(text('call'));
    for (const endpoint of isArray(entry['contacted']) ? entry['contacted'] : []) {
      const tools = instances.get(call.instance)?.get(stringOf(endpoint) ?? '')?.tools;
      if (tools && !tools.includes(call.tool)) tools.push(call.tool);
    }
  }
  for (const [instance, name] of names) {
    const all = servers.get(name) ?? new Map<string, Sighting>();
    servers.set(name, all);
    for (const [key, it] of instances.get(instance) ?? []) all.set(key, merge(all.get(key), it));
  }
  return servers;
}

/** A connection is logged as undeclared when it begins, and again if it is then refused. */
function note(seen: Map<string, Sighting>, tried: string, reason: string, observed: boolean): void {
  const endpoint = declarable(tried);
  if (endpoint === undefined) return;
  const sighting = seen.get(endpoint) ?? { endpoint, tools: [], reached: false, observed };
  seen.set(endpoint, sighting);
  const isLookup = tried !== endpoint;
  if (isConnection({ reason })) Object.assign(sighting, { reached: observed, reason: undefined });
  else if (!sighting.reached || !(isLookup || reason === 'UDP')) {
    Object.assign(sighting, { reached: false, reason });
  }
}

function merge(earlier: Sighting | undefined, later: Sighting): Sighting {
  if (earlier === undefined) return later;
  const tools = [...new Set([...earlier.tools, ...later.tools])];
  const kept = earlier.reached || (earlier.observed && !later.observed) ? earlier : later;
  return { ...kept, tools };
}
