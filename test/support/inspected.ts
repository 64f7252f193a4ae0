import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';

import { EgressGuard } from '../../gate-runtime/guards/egress/guard.js';
import { Inspector, type InspectorOptions } from '../../gate-runtime/guards/inspect/inspector.js';
import type { CallTerms } from '../../gate-runtime/guards/inspect/running-call.js';
import type { JsonObject } from '../../src/core/json/json.js';
import { splitEndpoint } from '../../src/core/manifest/endpoint.js';

/**
 * A real guard and inspector with no sandbox. Each endpoint, all on loopback, gets a door: a
 * listener that hands its connections to the guard as the sandbox would.
 */
export async function inspected(
  given: Pick<InspectorOptions, 'manifest'> & Partial<InspectorOptions>,
  endpoints: string[],
) {
  const [refusals, stops, warnings, attempts]: string[][] = [[], [], [], []];
  const { routing = { resolve: new Map() }, manifest } = given;
  const guard = new EgressGuard({
    ...{ always: manifest.server?.endpoints ?? [], blocked: [], mode: 'enforce', routing },
    onAttempt: ({ reason }) => attempts.push(reason),
    log: { info: () => undefined, warn: (text) => void warnings.push(text) },
  });
  const inspector = await Inspector.create({
    ...{ secrets: [], limit: 2 ** 20, routing, isObserved: () => false },
    onRefusal: ({ code, reason, verdict }, stop) => {
      refusals.push(`${code} ${verdict}: ${reason}`);
      if (stop) stops.push(stop.message);
    },
    ...given,
  });
  guard.inspector = inspector;
  const listeners = endpoints.map((endpoint) => {
    const { port } = splitEndpoint(endpoint);
    const accept = createServer({ pauseOnConnect: true }, (socket) =>
      guard.connection(socket, { address: '127.0.0.1', port }),
    );
    return accept.listen(0, '127.0.0.1');
  });
  await Promise.all(listeners.map((it) => once(it, 'listening')));
  const doors = new Map(
    listeners.map((it, at) => [endpoints[at]!, (it.address() as AddressInfo).port]),
  );

  function begin(tool: string, args: JsonObject = {}, terms: Partial<CallTerms> = {}) {
    const { requests: rules = [], effects = {}, endpoints = [] } = manifest.tools[tool]!;
    const window = guard.open(endpoints, 'enforce');
    const usual = { tool, arguments: args, rules, effects, isObserved: false };
    const call = inspector.prepare({ ...usual, charge: async () => undefined, ...terms });
    inspector.resume(call);
    const end = () => window.close().finally(() => (inspector.pause(call), inspector.end(call)));
    return { call, end };
  }
  const close = () => (listeners.forEach((it) => it.close()), guard.release());
  const ca = inspector.trust.files[0]![1];
  return { inspector, doors, ca, refusals, stops, warnings, attempts, begin, close };
}
