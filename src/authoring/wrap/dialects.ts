import { isArray, isObject, type Json, type JsonObject, objectOf } from '../../core/json/json.js';

/** One client's words for the parts of an entry. */
export interface Dialect {
  readonly command: string;
  /** Absent if the command is one list, with its arguments. */
  readonly args?: string;
  readonly env: string;
  readonly headers: string;
  /** The `type` of an entry that starts a program. */
  readonly stdio: string;
  /** The key that lists the variables which the client passes on. */
  readonly passed: string;
}

/** Gemini CLI, Windsurf and Goose each have a word of their own for the first. */
const URL_KEYS = ['url', 'httpUrl', 'serverUrl', 'uri'];

export const USUAL: Dialect = {
  command: 'command',
  args: 'args',
  env: 'env',
  headers: 'headers',
  stdio: 'stdio',
  passed: 'env_vars',
};
export const CODEX: Dialect = { ...USUAL, headers: 'http_headers' };
export const GOOSE: Dialect = { ...USUAL, command: 'cmd', env: 'envs', passed: 'env_keys' };
export const OPENCODE: Dialect = { ...USUAL, args: undefined, env: 'environment', stdio: 'local' };
/** Zed's older form, in which `command` is an object. */
export const ZED_NESTED: Dialect = { ...USUAL, command: 'path' };

/** An entry in the usual words. `urlKey` says what its `url` was called. */
export function inUsualWords(written: JsonObject, dialect: Dialect): JsonObject {
  const { command, args, env, headers, stdio, passed } = dialect;
  const urlKey = URL_KEYS.findLast((key) => written[key] !== undefined);
  const given = written[command];
  const words = args === undefined && isArray(given) ? given : undefined;
  const own = [command, args, env, headers, passed, ...URL_KEYS];
  const usual: JsonObject = {
    ...Object.fromEntries(Object.entries(written).filter(([key]) => !own.includes(key))),
    type: written['type'] === stdio ? 'stdio' : written['type'],
    command: words ? words[0] : given,
    args: words ? words.slice(1) : args && written[args],
    env: unlessEmpty(written[env]),
    headers: unlessEmpty(written[headers]),
    env_vars: written[passed],
    url: urlKey && written[urlKey],
    urlKey,
  };
  return Object.fromEntries(
    Object.entries(usual).filter(([, it]) => (it ?? undefined) !== undefined),
  );
}

function unlessEmpty(map: Json | undefined): Json | undefined {
  return isObject(map) && Object.keys(objectOf(map)).length === 0 ? undefined : map;
}
