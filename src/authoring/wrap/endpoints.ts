import { isLocalHost } from '../../../gate-runtime/sandbox/address.js';
import { splitEndpoint } from '../../core/manifest/endpoint.js';
import { declarable } from '../learn/attempts.js';
import { labelledWords, type Started } from './server.js';

/** A way to other hosts, a launcher's index, or an address at which the server itself listens. */
const NOT_A_SERVICE =
  /proxy|redirect|callback|listen|bind|origin|^(npm_config|uv|pip)_|^--(registry|(\w+-)?index(-url)?)$/i;
const HOST = String.raw`localhost|[\d.]{7,15}|\[[\da-f:.]{2,45}\]`;
const ADDRESS = new RegExp(
  String.raw`(?:\b([a-z]{2,12})[\w+]{0,20}://(?:[^\s/]{0,500}@)?|^|[\s,=@("'])(${HOST})(?::(\d{1,5}))?(?=$|[\s/?#,;)"'])`,
  'gi',
);
const ONLY_HOST = new RegExp(`^(${HOST}|::1)$`, 'i');
const DEFAULT_PORTS: Readonly<Record<string, number>> = {
  ...{ http: 80, ws: 80, https: 443, wss: 443, redis: 6379, amqp: 5672, bolt: 7687 },
  ...{ pg: 5432, postgres: 5432, postgresql: 5432, mysql: 3306, mongo: 27_017, mongodb: 27_017 },
};

/** The services on this machine or a private network that an entry's arguments or variables name. */
export function namedServices(server: Started): string[] {
  const words = labelledWords(server)
    .map(({ label, value }) => ({ label, value: value.replace(/^--?[\w-]+=/, '') }))
    .filter(({ label, value }) => value !== label && !NOT_A_SERVICE.test(label));
  // A connection string such as "host=localhost port=5432" is a list of settings of its own.
  const lists = words.map(({ value }) =>
    [...value.matchAll(/\b(host|port)=([^\s;&]+)/gi)].map(([, label = '', it = '']) => ({
      label,
      value: it,
    })),
  );
  const inWords = words.flatMap(({ value }) =>
    [...value.matchAll(ADDRESS)].flatMap(([, scheme = '', host = '', port]) =>
      endpointOf(host, port ?? defaultPort(scheme)),
    ),
  );
  return [...new Set([...inWords, ...[words, ...lists].flatMap(inPairs)])].sort();
}

/** Such as `DB_HOST` with `DB_PORT`, or `--host` with `--port`. */
function inPairs(words: readonly { label: string; value: string }[]): string[] {
  return words.flatMap(({ label, value }) => {
    const prefix = /^(.*)host(?:name)?$/.exec(label.toLowerCase())?.[1];
    if (prefix === undefined || !ONLY_HOST.test(value) || value === '0.0.0.0') return [];
    const port = words.find((it) => it.label.toLowerCase() === `${prefix}port`)?.value;
    const host = value === '::1' ? '[::1]' : value;
    return endpointOf(host, port ?? defaultPort(prefix.replace(/[-_]/g, '')));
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
  return endpoint !== undefined && isLocal(endpoint) ? [endpoint] : [];
}

export function isLocal(endpoint: string): boolean {
  return isLocalHost(splitEndpoint(endpoint).host);
}
