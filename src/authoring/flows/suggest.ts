import { isLocalHost } from '../../../gate-runtime/sandbox/address.js';
import { UNTRUSTED } from '../../core/flows/marks.js';
import { isReadTool } from '../../core/flows/rules.js';
import { objectOf, own, textOf } from '../../core/json/json.js';
import { splitEndpoint } from '../../core/manifest/endpoint.js';
import type { Manifest, ToolProfile } from '../../core/manifest/format.js';
import { endpointsOf } from '../../core/manifest/permissions.js';

export const PRIVATE = 'data:private';

/** Programs and their caches, which hold nothing of the user's. */
const INSTALLED =
  /^\/(usr|opt|lib\w*|s?bin|nix|snap)(\/|$)|\/(\.cache|\.nvm|node_modules)(\/|$)|\.log$/;
const READING = /^(get|list|search|read|find|describe|show|view|lookup)$/;

/** What a manifest doesn't say about its server. */
export interface Setting {
  readonly hasCredential: boolean;
  readonly isRemote: boolean;
  /** What acle doesn't hold to the manifest. */
  readonly open: 'nothing' | 'network' | 'files and network';
}

/** A label that a server probably deserves, and why. */
export interface Suggestion {
  readonly label: string;
  readonly why: string;
}

export function suggestLabels(manifest: Manifest, setting: Setting): Suggestion[] {
  const reasons = [
    [PRIVATE, whyPrivate(manifest, setting)],
    [UNTRUSTED, whyUntrusted(manifest, setting)],
  ] as const;
  return reasons.flatMap(([label, why]) => (why === undefined ? [] : { label, why }));
}

function whyPrivate(manifest: Manifest, { hasCredential, open }: Setting): string | undefined {
  const { server = {}, tools } = manifest;
  const scopes = [server, ...Object.values(tools)];
  const paths = scopes.flatMap(({ reads = [], writes = [] }) => [...reads, ...writes]);
  if (open === 'files and network') return 'it runs unconfined';
  if (paths.some((path) => !INSTALLED.test(path))) return 'it is granted files';
  if (hasCredential || Object.keys(server.secrets ?? {}).length > 0) return 'it has a credential';
  const local = endpointsOf(manifest).find(isLocal);
  return local && !takesUrls(manifest) ? `it may contact ${local}` : undefined;
}

function whyUntrusted(manifest: Manifest, { isRemote, open }: Setting): string | undefined {
  if (isRemote) return 'it is remote';
  if (open !== 'nothing') return 'it may contact any host';
  const endpoints = endpointsOf(manifest);
  const outside = endpoints.find((it) => !isLocal(it));
  if (outside) return `it may contact ${outside}`;
  return endpoints.length > 0 && takesUrls(manifest) ? 'it takes URLs' : undefined;
}

function isLocal(endpoint: string): boolean {
  return isLocalHost(splitEndpoint(endpoint).host);
}

function takesUrls({ tools }: Manifest): boolean {
  return Object.values(tools).some(takesUrl);
}

function takesUrl({ definition }: ToolProfile): boolean {
  const properties = objectOf(objectOf(definition['inputSchema'])['properties']);
  return Object.entries(properties).some(
    ([name, schema]) => /^ur[il]s?$/i.test(name) || textOf(objectOf(schema), 'format') === 'uri',
  );
}

/**
 * Whether a drafted tool only reads from its service. One that takes a URL doesn't, since whoever
 * runs that site sees the URL. A tool with no annotations is judged by its name.
 */
export function seemsToRead({ tools }: Manifest, name: string): boolean {
  const profile = own(tools, name);
  if (profile === undefined || takesUrl(profile)) return false;
  const { readOnlyHint, destructiveHint } = objectOf(profile.definition['annotations']);
  if ((profile.operation ?? readOnlyHint ?? destructiveHint) !== undefined) {
    return isReadTool(profile);
  }
  const words = wordsOf(name);
  if (words.includes('and') || words.includes('or')) return false;
  const [first = '', second = ''] = words;
  const names = Object.keys(tools);
  const isPrefix = names.length > 2 && names.every((it) => wordsOf(it)[0] === first);
  return READING.test(first) || (isPrefix && READING.test(second));
}

function wordsOf(name: string): string[] {
  return name.split(/[^A-Za-z\d]+|(?<=[a-z])(?=[A-Z])/).map((it) => it.toLowerCase());
}
