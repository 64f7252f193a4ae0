import { distance } from 'fastest-levenshtein';

import { sameJson } from '../json/json.js';
import { coversEndpoint } from '../manifest/endpoint.js';
import { higherRisk, type Risk } from '../manifest/format.js';
import { accepted } from '../manifest/reference.js';
import { trustedSigners } from '../manifest/trust.js';
import { describeSigner } from '../signing/signer.js';
import type { Home } from '../storage/home.js';
import type { RegistryClient } from './client.js';
import { type Entry, findPointer, OFFICIAL_META, type Pointer } from './entry.js';

const MAX_COMPARED = 2000;

interface Filters {
  /** A part of the signer's fingerprint or identity. */
  readonly signer?: string;
  /** The highest that any tool may have. */
  readonly risk?: Risk;
  /** One that the server may contact. */
  readonly endpoint?: string;
  /** No lint findings, waived or not. */
  readonly clean?: boolean;
  readonly limit: number;
}

/** A search result. All of it is the registry's word until the manifest is pulled. */
export type Hit = Readonly<
  {
    name: string;
    version: string;
    description: string;
    status: string;
    looksLike: string[];
  } & Partial<Omit<Pointer, 'format' | 'url' | 'size'>>
>;

export async function searchRegistry(
  registry: RegistryClient,
  text: string,
  filters: Filters,
  home: Home,
): Promise<{ hits: Hit[]; more: boolean }> {
  const seen = new Map<string, Hit>();
  const hits: Hit[] = [];
  for await (const entry of registry.search(text)) {
    const hit = hitOf(entry);
    if (seen.has(hit.name)) continue;
    seen.set(hit.name, hit);
    if (passes(hit, filters) && hits.push(hit) > filters.limit) break;
  }
  // Results that a filter dropped still count, since the real one may be among them.
  const others = [...seen.values()].slice(0, MAX_COMPARED);
  const known = [
    ...(await accepted.list(home)).map(({ name }) => name),
    ...(await trustedSigners(home)).map(({ namespace }) => namespace),
  ];
  const marked = hits.slice(0, filters.limit).map((hit) => {
    const strangers = others.filter(({ signer }) => !signer || !sameJson(signer, hit.signer));
    const names = new Set([...known, ...strangers.map(({ name }) => name)]);
    return { ...hit, looksLike: [...names].filter((name) => looksAlike(hit.name, name)) };
  });
  return { hits: marked, more: hits.length > filters.limit };
}

/** Whether a reader could take one for the other. `other` may be a namespace, `com.example/*`. */
export function looksAlike(name: string, other: string): boolean {
  const [space = '', leaf = ''] = name.slice(0, 200).split('/');
  const [otherSpace = '', otherLeaf = ''] = other.slice(0, 200).split('/');
  if (name === other || (space === otherSpace && otherLeaf === '*')) return false;
  if (space === otherSpace) return skeleton(leaf) === skeleton(otherLeaf);
  const near = (a: string, b: string): boolean => {
    const [x, y] = [skeleton(a), skeleton(b)];
    const swapped =
      x.length === y.length && x.split('').sort().join('') === y.split('').sort().join('');
    return distance(x, y) <= (swapped ? 2 : 1);
  };
  return near(space, otherSpace) && (otherLeaf === '*' || near(leaf, otherLeaf));
}

function skeleton(text: string): string {
  return text
    .toLowerCase()
    .replace(/[._-]/g, '')
    .replace(/[1i]/g, 'l')
    .replaceAll('0', 'o')
    .replaceAll('rn', 'm')
    .replaceAll('vv', 'w');
}

function hitOf(entry: Entry): Hit {
  const { name, version, description = '' } = entry.server;
  const status = entry._meta?.[OFFICIAL_META]?.status ?? 'active';
  const { digest, signer, risk, endpoints, moreEndpoints, lint } = findPointer(entry) ?? {};
  const facts = { digest, signer, risk, endpoints, moreEndpoints, lint };
  return { name, version, description, status, ...facts, looksLike: [] };
}

function passes(hit: Hit, { signer, risk, endpoint, clean }: Filters): boolean {
  return (
    (signer === undefined || (!!hit.signer && describeSigner(hit.signer).includes(signer))) &&
    (risk === undefined || (!!hit.risk && higherRisk(risk, hit.risk) === risk)) &&
    (endpoint === undefined || !!hit.endpoints?.some((outer) => coversEndpoint(outer, endpoint))) &&
    (!clean || (hit.lint?.errors === 0 && hit.lint.warnings === 0))
  );
}
