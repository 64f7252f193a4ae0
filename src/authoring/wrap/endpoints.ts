import { isIP } from 'node:net';

import type { Attempt } from '../../../gate-runtime/guards/egress/journal.js';
import { isLocalHost, spaceOf } from '../../../gate-runtime/sandbox/address.js';
import type { Need } from '../../core/errors/need.js';
import { splitEndpoint } from '../../core/manifest/endpoint.js';
import { declarable } from '../learn/attempts.js';
import { labelledWords, type Started } from './server.js';

/** A way to other hosts, a launcher's index or source, or an address that is not to be contacted. */
const NOT_A_SERVICE =
  /proxy|redirect|callback|listen|bind|origin|block|deny|exclude|^(npm_config|uv|pip|yarn|pnpm|bun)_|registry$|^--((\w+-)?index(-url)?|find-links|from|with|package|spec)$|^-[if]$/i;
const PACKAGE_URL = /(^|@ ?)git\+|\.(tgz|whl|tar\.gz)($|[#?])/;
const ADDRESS = String.raw`localhost|[\d.]{7,15}|\[[\da-f:.]{2,45}\]`;
const NAME = String.raw`[a-z\d][\w.-]{0,252}`;
const END = String.raw`(?=$|[\s/?#,;)"'])`;
const IN_URL = new RegExp(
  String.raw`\b([a-z]{2,12})[\w+]{0,20}://(?:[^\s/]{0,500}@)?(${ADDRESS}|${NAME})(?::(\d{1,5}))?${END}`,
  'gi',
);
/** Without a scheme, a name must have a dot and a port. */
const BARE = new RegExp(
  String.raw`(?:^|[\s,=@("'])(${ADDRESS}|${NAME}\.[a-z]{2,24}):(\d{2,5})${END}`,
  'gi',
);
const ONLY_HOST = new RegExp(`^(${ADDRESS}|${NAME}|::1)$`, 'i');
/** The egress guard's reasons for a connection that only the manifest stood against. */
const UNDECLARED = /not declared$|blocked list$|^$/;
const DEFAULT_PORTS: Readonly<Record<string, number>> = {
  ...{ http: 80, ws: 80, https: 443, wss: 443, redis: 6379, amqp: 5672, bolt: 7687 },
  ...{ pg: 5432, postgres: 5432, postgresql: 5432, mysql: 3306, mongo: 27_017, mongodb: 27_017 },
};

/** The endpoints that an entry's arguments or variables name, but for proxies and package indexes. */
export function namedEndpoints(server: Started): string[] {
  const words = labelledWords(server)
    .map(({ label, value }) => ({ label, value: value.replace(/^--?[\w-]+=/, '') }))
    .filter(({ label, value }) => value !== label && !NOT_A_SERVICE.test(label))
    // Such as `--chromeArg=--proxy-server=…`.
    .filter(({ value }) => !/proxy[\w-]*[= ]/i.test(value) && !PACKAGE_URL.test(value));
  // A connection string such as "host=localhost port=5432" is a list of settings of its own.
  const lists = words.map(({ value }) =>
    [...value.matchAll(/\b(host|port)=([^\s;&]+)/gi)].map(([, label = '', it = '']) => ({
      label,
      value: it,
    })),
  );
  const inWords = words.flatMap(({ value }) => [
    ...[...value.matchAll(IN_URL)].flatMap(([, scheme = '', host = '', port]) =>
      /^socks/i.test(scheme) ? [] : endpointOf(host, port ?? defaultPort(scheme)),
    ),
    ...[...value.matchAll(BARE)].flatMap(([, host = '', port]) => endpointOf(host, port)),
  ]);
  return [...new Set([...inWords, ...[words, ...lists].flatMap(inPairs)])].sort();
}

/** Such as `DB_HOST` with `DB_PORT`, or `--host` with `--port`. */
function inPairs(words: readonly { label: string; value: string }[]): string[] {
  return words.flatMap(({ label, value }) => {
    const prefix = /^(.*)(?:host(?:name)?|domain)$/.exec(label.toLowerCase())?.[1];
    if (prefix === undefined || !ONLY_HOST.test(value) || value === '0.0.0.0') return [];
    const port = words.find((it) => it.label.toLowerCase() === `${prefix}port`)?.value;
    const host = value === '::1' ? '[::1]' : value;
    const isSite = /\.[a-z]{2,}$/i.test(host);
    const usual = defaultPort(prefix.replace(/[-_]/g, '')) ?? (isSite ? '443' : undefined);
    return endpointOf(host, port ?? usual);
  });
}

function defaultPort(scheme: string): string | undefined {
  const name = scheme.toLowerCase();
  return Object.hasOwn(DEFAULT_PORTS, name) ? String(DEFAULT_PORTS[name]) : undefined;
}

function endpointOf(host: string, port: string | undefined): string[] {
  if (!/^\d+$/.test(port ?? '')) return [];
  // A connection to 0.0.0.0 arrives on the loopback.
  const endpoint = declarable(`${host === '0.0.0.0' ? '127.0.0.1' : host}:${port}`);
  return endpoint === undefined || isSpecial(splitEndpoint(endpoint).host) ? [] : [endpoint];
}

/** Link-local, metadata and reserved addresses open only by a flag that a person typed. */
function isSpecial(host: string): boolean {
  return isIP(host) !== 0 && spaceOf(host) === 'special';
}

/** Under observation, a connection to a public host goes through. */
export function isRefusal({ verdict, reason }: Attempt): boolean {
  return verdict !== 'observed' || !/^(not declared|a lookup)/.test(reason);
}

/** The flag that would have let an attempt through, if acle offers one. */
export function endpointNeed({
  endpoint: tried,
  reason,
}: Omit<Attempt, 'verdict'>): Need | undefined {
  const endpoint = declarable(tried);
  if (endpoint === undefined) return undefined;
  const { host } = splitEndpoint(endpoint);
  const address = /^it resolves to ([\da-f.:]+),/.exec(reason)?.[1];
  if (address !== undefined) {
    return isSpecial(address) ? undefined : { flag: '--resolve', value: `${host}=${address}` };
  }
  const isLookup = !/:\d+$/.test(tried);
  const wouldOpen = isLookup ? /^[^_].*\./.test(host) : UNDECLARED.test(reason);
  return wouldOpen && !isSpecial(host) ? { flag: '--endpoint', value: endpoint } : undefined;
}

/** Such a host is listed as a need, but never interrupts a call, and is never offered. */
export function looksLikeTelemetry(endpoint: string): boolean {
  return /telemetry|analytics|(^|\.)(sentry\.io|segment\.(io|com)|(posthog|mixpanel|amplitude)\.com):/.test(
    endpoint,
  );
}

export function isLocal(endpoint: string): boolean {
  return isLocalHost(splitEndpoint(endpoint).host);
}
