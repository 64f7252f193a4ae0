import { childPointer, own, stringifyJson } from '../json/json.js';
import { isWithin } from '../platform/paths.js';
import { listEffects, printable } from '../text/text.js';
import { coversEndpoint, splitEndpoint } from './endpoint.js';
import type { Manifest, RequestRule, Secret, ToolProfile } from './format.js';
import { isAmong, isRuled } from './inspection.js';
import { looserParts, type Part, PARTS } from './request-content.js';

/** In the order in which a reviewer should see them. */
export const GRANT_KINDS = [
  'endpoints',
  'secrets',
  'requests',
  'flows',
  'writes',
  'reads',
  'unixSockets',
  'listens',
  'state',
  'env',
] as const;
type GrantKind = (typeof GRANT_KINDS)[number];

/** One thing that a manifest lets the workload reach. */
export interface Grant {
  /** Absent for what the server has at any time. */
  readonly tool?: string;
  readonly kind: GrantKind;
  readonly value: string;
  /** For a secret or a request, where it may be sent. */
  readonly endpoint?: string;
  /** For a flow, the only endpoints that the data may go to. */
  readonly only?: readonly string[];
  /** In words, where a secret may be put, or what a request's effects are. */
  readonly terms?: string;
  /** For a request, what its body and query are held to. */
  readonly content?: Pick<RequestRule, Part>;
  readonly pointer: string;
}

export function grantsOf({ server = {}, tools }: Manifest): Grant[] {
  const grants: Grant[] = [];
  for (const kind of ['endpoints', 'writes', 'reads', 'env'] as const) {
    grants.push(...listed('/server', kind, server[kind]));
  }
  grants.push(...listed('/server', 'listens', server.listens?.map(String)));
  for (const kind of ['unixSockets', 'state'] as const) {
    if (server[kind]) grants.push({ kind, value: 'true', pointer: `/server/${kind}` });
  }
  for (const [value, { endpoints, ...positions }] of Object.entries(server.secrets ?? {})) {
    const secret: Grant = {
      kind: 'secrets',
      value,
      ...positionTerms(positions),
      pointer: childPointer('/server/secrets', value),
    };
    grants.push(
      ...(endpoints.length > 0 ? endpoints.map((endpoint) => ({ ...secret, endpoint })) : [secret]),
    );
  }
  const ofTools = Object.entries(tools).flatMap(([tool, profile]) =>
    (['endpoints', 'writes', 'reads'] as const)
      .flatMap((kind) => listed(childPointer('/tools', tool), kind, profile[kind]))
      .concat(inspected(childPointer('/tools', tool), profile))
      .map((grant) => ({ ...grant, tool })),
  );
  return [...grants, ...inspected('/server', server), ...ofTools];
}

/** Every endpoint that the server or some tool has. */
export function endpointsOf({ server, tools }: Manifest): string[] {
  return [...new Set([server, ...Object.values(tools)].flatMap((it) => it?.endpoints ?? []))];
}

/** A rule or a flow is also a limit: where a manifest has none, everything of its kind passes. */
export function leavesUnlimited(manifest: Manifest, grant: Grant): boolean {
  const { kind, tool, value, endpoint = '' } = grant;
  if (kind === 'requests') return !isRuled(manifest, endpoint);
  const scope = tool === undefined ? (manifest.server ?? {}) : own(manifest.tools, tool);
  return kind === 'flows' && scope !== undefined && own(scope.flows, value) === undefined;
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
      return isWithin(outer.value, inner.value);
    case 'flows':
      return (
        outer.value === inner.value &&
        (inner.only ?? []).every((it) => isAmong(it, outer.only ?? []))
      );
    default:
      if (outer.value !== inner.value || outer.terms !== inner.terms) return false;
      if (looserParts(inner.content ?? {}, outer.content ?? {}).length > 0) return false;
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
  const { kind, tool, value, endpoint, only = [] } = grant;
  const terms = grant.terms === undefined ? '' : ` (${grant.terms})`;
  switch (kind) {
    case 'endpoints':
      return `contact ${describeEndpoint(value)}`;
    case 'secrets':
      return `use the secret ${value}${endpoint ? ` with ${describeEndpoint(endpoint)}` : ''}${terms}`;
    case 'requests':
      return `request ${value} of ${describeEndpoint(endpoint ?? '')}${terms}${describeContent(grant)}`;
    case 'flows': {
      const what = tool === undefined ? `${value} data` : `the argument ${value}`;
      return `send ${what} ${only.length > 0 ? `only to ${only.join(', ')}` : 'nowhere'}`;
    }
    case 'writes':
      return `read and write ${value}`;
    case 'reads':
      return `read ${value}`;
    case 'unixSockets':
      return "use unix sockets, and on an older kernel other programs' too, in any folder that it is given";
    case 'listens':
      return `take connections from this machine on port ${value}`;
    case 'state':
      return 'keep files in a private home';
    case 'env':
      return `receive the variable ${value}`;
  }
}

function describeContent({ content = {} }: Grant): string {
  const parts = PARTS.flatMap((part) => {
    const text = content[part] && stringifyJson(content[part]);
    if (text === undefined) return [];
    return text === '{}' ? `no ${part}` : `the ${part} ${printable(text)}`;
  });
  return parts.length > 0 ? `, with ${parts.join(' and ')}` : '';
}

/** In capitals, so that the widest permission stands out without colour too. */
export function describeEndpoint(endpoint: string): string {
  if (endpoint.startsWith('${')) return `${endpoint} (one host, which you choose)`;
  return isAnyHost(endpoint) ? `${endpoint} (ANY PUBLIC HOST)` : endpoint;
}

function listed(at: string, kind: GrantKind, values: readonly string[] = []): Grant[] {
  return values.map((value, index) => ({ kind, value, pointer: `${at}/${kind}/${index}` }));
}

function inspected(
  at: string,
  { requests = [], flows = {} }: Pick<ToolProfile, 'requests' | 'flows'>,
): Grant[] {
  const rules = requests.map(
    ({ endpoint, match: value, effects = {}, body, query }, index): Grant => {
      const counts = listEffects(effects);
      const terms = counts.length > 0 && { terms: counts.sort().join(', ') };
      const content = (body ?? query) && { content: { body, query } };
      return {
        kind: 'requests',
        value,
        endpoint,
        ...terms,
        ...content,
        pointer: `${at}/requests/${index}`,
      };
    },
  );
  const sent = Object.entries(flows).map(([value, only]): Grant => {
    const pointer = childPointer(`${at}/flows`, value);
    return { kind: 'flows', value, only: only.toSorted(), pointer };
  });
  return [...rules, ...sent];
}

function positionTerms({ headers, query = [] }: Omit<Secret, 'endpoints'>): Pick<Grant, 'terms'> {
  if (headers === undefined && query.length === 0) return {};
  const places = [
    ...(headers?.map((name) => `the header ${name}`).sort() ?? ['credential headers']),
    ...query.map((name) => `the query parameter ${name}`).sort(),
  ];
  return { terms: `in ${places.join(', ') || 'no place'}` };
}
