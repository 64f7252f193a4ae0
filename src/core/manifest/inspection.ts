import { own } from '../json/json.js';
import { coversEndpoint } from './endpoint.js';
import type { Manifest, RequestRule, ToolProfile } from './format.js';

/* The parts of a manifest that only a gate that reads the server's requests can enforce. */

export function rulesIn({ server, tools }: Manifest): RequestRule[] {
  return [server, ...Object.values(tools)].flatMap((scope) => scope?.requests ?? []);
}

/** Whether only requests that match a rule may go to the endpoint. */
export function isRuled(manifest: Manifest, endpoint: string): boolean {
  return rulesIn(manifest).some((rule) => coversEndpoint(rule.endpoint, endpoint));
}

export function needsInspection(manifest: Manifest): boolean {
  const secrets = Object.keys(manifest.server?.secrets ?? {});
  return secrets.length + rulesIn(manifest).length + flowsIn(manifest).length > 0;
}

/** An endpoint is inspected if it has a secret or a rule, or if some data must stay away from it. */
export function isInspected(manifest: Manifest, endpoint: string): boolean {
  const secrets = Object.values(manifest.server?.secrets ?? {});
  return (
    isRuled(manifest, endpoint) ||
    secrets.some(({ endpoints }) => isAmong(endpoint, endpoints)) ||
    flowsIn(manifest).some((endpoints) => !isAmong(endpoint, endpoints))
  );
}

export function isAmong(endpoint: string, patterns: readonly string[]): boolean {
  return patterns.some((pattern) => coversEndpoint(pattern, endpoint));
}

/** Whether the gate counts this effect of a tool from its requests. */
export function isObservable({ requests = [] }: ToolProfile, effect: string): boolean {
  return requests.some(({ effects }) => own(effects, effect) !== undefined);
}

function flowsIn({ server, tools }: Manifest): string[][] {
  return [server, ...Object.values(tools)].flatMap((scope) => Object.values(scope?.flows ?? {}));
}
