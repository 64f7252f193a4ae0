import { AcleError, orUndefined } from '../errors/errors.js';
import { quote } from '../text/text.js';
import { normaliseEndpoint, splitEndpoint } from './endpoint.js';
import type { Manifest, RequestRule, ToolProfile } from './format.js';
import { VARIABLE } from './paths.js';

/* An endpoint may begin with a variable, as in `${site}:443` or `${team}.example.com:443`. */

const LEADING = /^\$\{([A-Za-z_][\w-]*)\}(?=[.:]|$)/;
const STAND_IN = 'variable';

type Change = (endpoint: string) => string;

export function variableOf(endpoint: string): string | undefined {
  return LEADING.exec(endpoint)?.[1];
}

/** Like {@link normaliseEndpoint}, for an endpoint of a manifest. */
export function normaliseDeclared(typed: string): string {
  const [variable] = LEADING.exec(typed.trim()) ?? [];
  if (!typed.includes('${')) return normaliseEndpoint(typed);
  const rest = typed.trim().slice(variable?.length);
  const plain = variable && orUndefined(() => normaliseEndpoint(STAND_IN + rest));
  if (plain) return variable + plain.slice(STAND_IN.length);
  const advice = 'Write ${site}:443, or ${team}.example.com:443.';
  throw new AcleError(
    'input_invalid',
    `The endpoint ${quote(typed)} misplaces a variable, or has no port. ${advice}`,
  );
}

/** The manifest with `change` made to every endpoint, wherever it stands. */
export function mapEndpoints(manifest: Manifest, change: Change): Manifest {
  const list = (items: readonly string[]): string[] => [...new Set(items.map(change))];
  const rule = (it: RequestRule): RequestRule => ({ ...it, endpoint: change(it.endpoint) });
  const scope = <T extends Pick<ToolProfile, 'endpoints' | 'requests' | 'flows'>>(it: T): T => ({
    ...it,
    ...(it.endpoints && { endpoints: list(it.endpoints) }),
    ...(it.requests && { requests: it.requests.map(rule) }),
    ...(it.flows && { flows: mapValues(it.flows, list) }),
  });
  const { server, tools } = manifest;
  const { blocked, secrets } = server ?? {};
  const held = secrets && mapValues(secrets, (it) => ({ ...it, endpoints: list(it.endpoints) }));
  return {
    ...manifest,
    ...(server && {
      server: {
        ...scope(server),
        ...(blocked && { blocked: list(blocked) }),
        ...(held && { secrets: held }),
      },
    }),
    tools: mapValues(tools, scope),
  };
}

export function everyEndpoint(manifest: Manifest): string[] {
  const found = new Set<string>();
  mapEndpoints(manifest, (endpoint) => (found.add(endpoint), endpoint));
  return [...found];
}

/** Each variable that an operator must bind, and what it stands for. */
export function variablesOf(manifest: Manifest): Map<string, 'host' | 'path' | 'text'> {
  const { server = {}, tools, launch } = manifest;
  const paths = [server, ...Object.values(tools)].flatMap((it) =>
    [it.reads ?? [], it.writes ?? []].flat(),
  );
  const named = <T>(texts: readonly string[], kind: T): [string, T][] =>
    texts.flatMap((text) =>
      [...text.matchAll(VARIABLE)].map(([, name = '']): [string, T] => [name, kind]),
    );
  return new Map<string, 'host' | 'path' | 'text'>([
    ...named(launch?.args ?? [], 'text' as const),
    ...named(paths, 'path' as const),
    ...named(everyEndpoint(manifest), 'host' as const),
  ]);
}

/** The one spelling of a host that an operator gave. A wildcard, a URL or a port makes it none. */
export function asHost(value: string): string | undefined {
  if (/[*/]/.test(value)) return undefined;
  return orUndefined(() => normaliseEndpoint(`${value.trim()}:1`).slice(0, -2));
}

/** @throws `usage` if the endpoint has a variable that is not bound to one host */
export function bindEndpoint(endpoint: string, vars: ReadonlyMap<string, string>): string {
  const name = variableOf(endpoint);
  if (name === undefined) return endpoint;
  const value = vars.get(name);
  const host = asHost(value ?? '');
  const bound = host && orUndefined(() => normaliseEndpoint(endpoint.replace(LEADING, () => host)));
  if (bound) return bound;
  // The value is left out, since a URL may hold a password.
  const cause = value
    ? `The value of \${${name}} in the endpoint ${endpoint} is not one host: it can have no wildcard, scheme, port or path.`
    : `The manifest's endpoint ${endpoint} needs a value for \${${name}}.`;
  const example = splitEndpoint(endpoint).host.endsWith('}') ? 'app.example.com' : 'acme';
  throw new AcleError('usage', `${cause} Give one as in --var ${name}=${example}.`, {
    variable: name,
  });
}

export function bindEndpoints(manifest: Manifest, vars: ReadonlyMap<string, string>): Manifest {
  return mapEndpoints(manifest, (endpoint) => bindEndpoint(endpoint, vars));
}

function mapValues<A, B>(record: Record<string, A>, change: (value: A) => B): Record<string, B> {
  return Object.fromEntries(Object.entries(record).map(([key, item]) => [key, change(item)]));
}
