import { coversEndpoint } from '../../core/manifest/endpoint.js';
import type { Manifest } from '../../core/manifest/format.js';
import type { NamedPath } from './paths.js';
import type { Sighting } from './seen.js';

export type Declarations = NonNullable<Manifest['server']>;

/** A path that comes from the entry is a bare variable. One that a person added is literal. */
const FROM_ENTRY = /^\$\{[\w-]+\}$/;

export interface Additions {
  readonly paths: readonly NamedPath[];
  readonly variables: readonly string[];
  /** The endpoints that the entry names, or that a person said yes to. */
  readonly services: readonly string[];
  readonly sightings: readonly Sighting[];
}

/**
 * What a wrapped server may do. Endpoints are the whole server's, since the tools that nobody has
 * called yet most likely need the same ones.
 */
export function declare(old: Declarations, additions: Additions): Declarations {
  const { paths, variables, services, sightings } = additions;

  const pathsFor = (mode: NamedPath['mode']): string[] => {
    const named = paths.filter((it) => it.mode === mode).map(({ name }) => `\${${name}}`);
    const literal = old[mode]?.filter((path) => !FROM_ENTRY.test(path));
    return union(literal, named);
  };
  const given = union(old.endpoints, services);
  const fresh = (isReached: boolean): string[] =>
    sightings
      .filter(({ observed, reached }) => observed && reached === isReached)
      .map(({ endpoint }) => endpoint)
      // `*` opens only public hosts, so a local one still has to be named.
      .filter((it) => !isReached || !given.some((one) => covers(one, it)));
  const endpoints = union(given, fresh(true));
  return {
    ...old,
    endpoints,
    blocked: union(old.blocked, fresh(false)).filter((it) => !endpoints.includes(it)),
    reads: pathsFor('reads'),
    writes: pathsFor('writes'),
    env: union(old.env, variables),
  };
}

/** Puts in each path's place what it is granted as, where that is something else. */
export function withPlaces(
  declared: Declarations,
  paths: readonly NamedPath[],
  places: ReadonlyMap<string, readonly NamedPath[]>,
): Declarations {
  const result = { ...declared };
  for (const { name, path, mode } of paths) {
    const [parts = [], variable] = [places.get(name), `\${${name}}`];
    if (parts.some((it) => it.path === path) || !result[mode]?.includes(variable)) continue;
    result[mode] = result[mode].filter((it) => it !== variable);
    for (const it of parts) result[it.mode] = [...new Set([...(result[it.mode] ?? []), it.path])];
  }
  return result;
}

function covers(pattern: string, endpoint: string): boolean {
  return /^(localhost|[\d.]+|\[.*\]):/.test(endpoint) ? false : coversEndpoint(pattern, endpoint);
}

export function union(...lists: (readonly string[] | undefined)[]): string[] {
  return [...new Set(lists.flatMap((list) => list ?? []))].sort();
}
