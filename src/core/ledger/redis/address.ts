import { AcleError } from '../../errors/errors.js';

export interface Endpoint {
  readonly host: string;
  readonly port: number;
}

export interface RedisAddress {
  readonly kind: 'standalone' | 'sentinel' | 'cluster';
  readonly tls: boolean;
  /** The paths of PEM files, and the name that every node's certificate has. */
  readonly tlsSettings: Readonly<Partial<Record<(typeof TLS_OPTIONS)[number], string>>>;
  readonly endpoints: readonly [Endpoint, ...Endpoint[]];
  /** The name under which Sentinels know the primary. */
  readonly primary: string;
  readonly database: number;
  readonly username: string | undefined;
  readonly password: string | undefined;
  readonly sentinelUsername: string | undefined;
  readonly sentinelPassword: string | undefined;
  /** Keeps fleets apart in one Redis. */
  readonly name: string;
  /** How many Redis replicas must have a write before it counts. */
  readonly wait: number;
  readonly timeoutMs: number;
  /** Whether an empty Redis counts as a loss even to a home that has never met it. */
  readonly emptyIsLost: boolean;
  /** The only form that a message may hold. */
  readonly shown: string;
}

/** The standard parser takes one host only. Credentials end at the last `@`. */
const FORM =
  /^(rediss?)(?:\+(sentinel|cluster))?:\/\/(?:(.*)@)?([^/?#]+)(?:\/([^?#]*))?(?:\?(.*))?$/i;
const ENDPOINT = /^(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?$/i;
const TLS_OPTIONS = ['ca', 'cert', 'key', 'servername'] as const;
const OPTIONS = ['name', 'wait', 'timeout', 'empty', ...TLS_OPTIONS];

/** No refusal quotes any part of the text, since a mistyped password could be anywhere in it. */
export function parseAddress(text: string, env: NodeJS.ProcessEnv = process.env): RedisAddress {
  const [, scheme, mode, credentials = '', hosts, path = '', query] = FORM.exec(text.trim()) ?? [];
  if (scheme === undefined || hosts === undefined) {
    throw refuse(
      'must be redis://HOST, redis+sentinel://HOST,HOST/PRIMARY or redis+cluster://HOST',
    );
  }
  const kind = mode === undefined ? 'standalone' : /^s/i.test(mode) ? 'sentinel' : 'cluster';
  const [first, ...others] = hosts.split(',').map((host) => endpointOf(host, kind));
  if (first === undefined || (kind === 'standalone' && others.length > 0)) {
    throw refuse('may name several hosts only as redis+sentinel:// or redis+cluster://');
  }
  const [username = '', ...password] = credentials.split(':');
  const secret = decode(password.join(':')) ?? (env['ACLE_LEDGER_PASSWORD'] || undefined);
  if (username !== '' && secret === undefined) {
    throw refuse('has a user and no password. Write :PASSWORD@, or set ACLE_LEDGER_PASSWORD');
  }
  const { ACLE_SENTINEL_USERNAME: sentinelUser, ACLE_SENTINEL_PASSWORD: sentinelSecret } = env;
  if (kind === 'sentinel' && sentinelUser && !sentinelSecret) {
    throw new AcleError('usage', 'ACLE_SENTINEL_USERNAME needs ACLE_SENTINEL_PASSWORD. Set it.');
  }
  const [tls, options] = [scheme.length > 'redis'.length, new URLSearchParams(query)];
  return {
    kind,
    tls,
    tlsSettings: tlsSettingsOf(options, tls),
    endpoints: [first, ...others],
    ...pathOf(path.replace(/\/$/, ''), kind),
    username: decode(username),
    password: secret,
    sentinelUsername: sentinelUser || undefined,
    sentinelPassword: sentinelSecret || undefined,
    ...optionsOf(options),
    shown: `${scheme}${mode ? `+${kind}` : ''}://${hosts}`,
  };
}

function endpointOf(text: string, kind: RedisAddress['kind']): Endpoint {
  const [, address, name, digits] = ENDPOINT.exec(text) ?? [];
  const [host, port] = [address ?? name, Number(digits ?? (kind === 'sentinel' ? 26379 : 6379))];
  if (host !== undefined && port > 0 && port < 65536) return { host, port };
  throw refuse('has a host that is not HOST, HOST:PORT or [IPV6]:PORT');
}

function pathOf(path: string, kind: RedisAddress['kind']): { primary: string; database: number } {
  if (kind === 'cluster' && !/^0?$/.test(path)) throw refuse('of a cluster takes no database');
  const form = kind === 'sentinel' ? /^([\w.-]+)(?:\/(\d{1,5}))?$/ : /^()(\d{1,5})?$/;
  const [, primary, database = '0'] = form.exec(path) ?? [];
  if (primary !== undefined) return { primary, database: Number(database) };
  throw refuse(
    kind === 'sentinel'
      ? "must give the primary's name after the Sentinels, as in /mymaster"
      : "may have only a database's number as its path",
  );
}

function optionsOf(
  query: URLSearchParams,
): Pick<RedisAddress, 'name' | 'wait' | 'timeoutMs' | 'emptyIsLost'> {
  const keys = [...query.keys()];
  if (keys.some((key) => !OPTIONS.includes(key)) || new Set(keys).size < keys.length) {
    throw refuse(`takes only the options ${OPTIONS.join(', ')}, each once`);
  }
  const option = (key: string, usual: string, form: RegExp, wanted: string): string => {
    const value = query.get(key) ?? usual;
    if (!form.test(value)) throw refuse(`needs ${wanted} for ${key}`);
    return value;
  };
  return {
    name: option('name', 'acle', /^[\w-]{1,64}$/, 'letters, digits, - and _'),
    wait: Number(option('wait', '0', /^\d{1,2}$/, 'a number of Redis replicas')),
    timeoutMs: Number(option('timeout', '2000', /^[1-9]\d{1,4}$/, '10 to 99999 milliseconds')),
    emptyIsLost: option('empty', 'new', /^(new|lost)$/, 'new or lost') === 'lost',
  };
}

function tlsSettingsOf(query: URLSearchParams, tls: boolean): RedisAddress['tlsSettings'] {
  const given = TLS_OPTIONS.filter((key) => query.has(key));
  const [first] = given;
  if (first !== undefined && !tls) throw refuse(`has ${first}, which needs rediss://`);
  const empty = given.find((key) => query.get(key) === '');
  if (empty !== undefined) throw refuse(`needs a value for ${empty}`);
  if (query.has('key') && !query.has('cert')) throw refuse('has a key, which needs cert');
  return Object.fromEntries(given.map((key) => [key, query.get(key)]));
}

function decode(part: string): string | undefined {
  try {
    return decodeURIComponent(part) || undefined;
  } catch {
    throw refuse('has a bare % in its credentials. Write it as %25');
  }
}

function refuse(why: string): AcleError {
  return new AcleError('usage', `The ledger's URL ${why}. See docs/reference/fleet.md.`);
}
