import { childPointer } from '../base/pointer.js';
import { coversEndpoint, splitEndpoint } from './endpoint.js';
import type { Manifest } from './format.js';

/** In the order in which a reviewer should see them. */
export const GRANT_KINDS = ['endpoints', 'secrets', 'writes', 'reads', 'env'] as const;
type GrantKind = (typeof GRANT_KINDS)[number];

/** One thing that a manifest lets the workload reach. */
export interface Grant {
  /** Absent for what the server has at any time. */
  readonly tool?: string;
  readonly kind: GrantKind;
  readonly value: string;
  /** For a secret, where it may be sent. */
  readonly endpoint?: string;
  readonly pointer: string;
}

export function grantsOf({ server = {}, tools }: Manifest): Grant[] {
  const grants: Grant[] = [];
  for (const kind of ['endpoints', 'writes', 'reads', 'env'] as const) {
    grants.push(...listed('/server', kind, server[kind]));
  }
  for (const [value, { endpoints }] of Object.entries(server.secrets ?? {})) {
    const secret: Grant = {
      kind: 'secrets',
      value,
      pointer: childPointer('/server/secrets', value),
    };
    grants.push(
      ...(endpoints.length > 0 ? endpoints.map((endpoint) => ({ ...secret, endpoint })) : [secret]),
    );
  }
  const ofTools = Object.entries(tools).flatMap(([tool, profile]) =>
    (['endpoints', 'writes', 'reads'] as const)
      .flatMap((kind) => listed(childPointer('/tools', tool), kind, profile[kind]))
      .map((grant) => ({ ...grant, tool })),
  );
  return [...grants, ...ofTools];
}

export function isAnyHost(endpoint: string): boolean {
  return splitEndpoint(endpoint).host === '*';
}

export function reachesAnyHost({ kind, value, endpoint }: Grant): boolean {
  return kind === 'endpoints' ? isAnyHost(value) : endpoint !== undefined && isAnyHost(endpoint);
}

/** Whether whoever has `outer` gains nothing from `inner`. */
export function coversGrant(outer: Grant, inner: Grant): boolean {
  if (outer.tool !== undefined && outer.tool !== inner.tool) return false;
  if (outer.kind !== inner.kind && !(outer.kind === 'writes' && inner.kind === 'reads'))
    return false;
  switch (inner.kind) {
    case 'endpoints':
      return coversHost(outer.value, inner.value);
    case 'reads':
    case 'writes':
      return `${inner.value}/`.startsWith(outer.value.replace(/\/?$/, '/'));
    default:
      if (outer.value !== inner.value) return false;
      if (inner.endpoint === undefined) return true;
      return outer.endpoint !== undefined && coversHost(outer.endpoint, inner.endpoint);
  }
}

/** `*` opens only public hosts, while a host that is named may be a private one. */
function coversHost(outer: string, inner: string): boolean {
  return isAnyHost(outer) ? outer === inner : coversEndpoint(outer, inner);
}

/** What follows "may". */
export function describeGrant(grant: Grant): string {
  const { kind, value, endpoint } = grant;
  switch (kind) {
    case 'endpoints':
      return `contact ${describeEndpoint(value)}`;
    case 'secrets':
      return `use the secret ${value}${endpoint ? ` with ${describeEndpoint(endpoint)}` : ''}`;
    case 'writes':
      return `read and write ${value}`;
    case 'reads':
      return `read ${value}`;
    case 'env':
      return `receive the variable ${value}`;
  }
}

/** In capitals, so that the widest permission stands out without colour too. */
export function describeEndpoint(endpoint: string): string {
  return isAnyHost(endpoint) ? `${endpoint} (ANY PUBLIC HOST)` : endpoint;
}

function listed(at: string, kind: GrantKind, values: readonly string[] = []): Grant[] {
  return values.map((value, index) => ({ kind, value, pointer: `${at}/${kind}/${index}` }));
}
