import { homedir } from 'node:os';
import { basename, resolve, sep } from 'node:path';
import { parseEnv } from 'node:util';

import { launcherWordsIn } from '../../../gate-runtime/workload/launcher-words.js';
import { credentialsIn } from '../../../gate-runtime/upstream/redactor.js';
import { readUserText } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import {
  isArray,
  type Json,
  type JsonObject,
  objectOf,
  own,
  stringifyJson,
} from '../../core/json/json.js';
import { isFolder } from '../../core/platform/disk.js';
import { printable, quote } from '../../core/text/text.js';
import type { Entry } from './configs.js';
import { unwrapped } from './route.js';

/** What a server is given at listing for a secret that only the client knows. */
const STAND_IN = 'not-known-to-acle';
const VARIABLE_NAME = /^[A-Za-z_][\w.-]*$/;
const INTERPRETER = /^(node(js)?|python[\d.]*)$/;
/** The sandbox sets these itself. */
const SANDBOX_OWN = /^(PATH|TMPDIR|ACLE_.*)$/;
const REMOTE_KEYS =
  /^(oauth|auth(ProviderType)?|apiKey|requestOptions|headersHelper|bearer_token.*|env_http_headers|env|envFile|args)$/;

/** Text from a configuration, and what it comes to here and now. */
export interface Word {
  readonly typed: string;
  readonly value: string;
}

/** What an entry starts or connects to. */
export interface Server {
  readonly command: readonly Word[];
  readonly url?: URL;
  /** For a remote server, its headers. */
  readonly env: ReadonlyMap<string, Word>;
  /** Variables that the client passes on from its own environment. */
  readonly inherited: readonly string[];
  readonly envFile: string | undefined;
  readonly cwd: Word | undefined;
  /** Where the client is expected to start it. */
  readonly folder: string;
  readonly standIns: readonly string[];
}

/** What is known of a server both when it is wrapped and when a client starts it. */
export type Started = Pick<Server, 'command' | 'env' | 'folder'>;

export interface LabelledWord extends Word {
  /** `arg1` and so on, or the variable's name. */
  readonly name: string;
  /** The flag or variable that introduces it. */
  readonly label: string;
  /** It tells a launcher where to start the server. */
  readonly isCwd?: boolean;
}

/** @throws `usage`, with the reason, for an entry that is better left as it is */
export async function serverOf(entry: Entry, vars: ReadonlyMap<string, string>): Promise<Server> {
  const fields = unwrapped(withBraces(entry));
  refuseUnsuitable(fields);
  const bindings: Bindings = {
    project: entry.project ?? process.cwd(),
    env: { CLAUDE_PLUGIN_ROOT: entry.config.plugin, ...process.env },
    vars,
  };
  const cwd = typeof fields['cwd'] === 'string' ? wordOf(fields['cwd'], bindings) : undefined;
  const folder = resolve(bindings.project, expandTilde(cwd?.value ?? '.'));
  if (!isFolder(folder)) throw skip(`Its folder ${quote(folder, 400)} is gone. Correct the entry.`);

  const standIns = new Set<string>();
  const standIn = (placeholder: string): string => (standIns.add(placeholder), STAND_IN);
  const isRemote = fields['command'] === undefined;
  const given = isRemote ? fields['headers'] : fields['env'];
  const envFile = envFileOf(fields['envFile'], bindings);
  const env = new Map(envFile === undefined ? [] : await fromEnvFile(envFile));
  for (const [name, value] of Object.entries(objectOf(given))) {
    const typed = textOf(value);
    if (typed !== undefined) env.set(name, { typed, value: expand(typed, bindings, standIn) });
  }
  refuseInjection(env);
  const withOwn = { ...bindings, env: { ...bindings.env, ...valuesOf(env) } };
  const words = (list: Json | undefined): Word[] =>
    (isArray(list) ? list : []).map((item) => wordOf(textOf(item) ?? '', withOwn));
  const url = isRemote ? urlOf(words([fields['url'] ?? ''])[0]?.value ?? '') : undefined;
  const command = isRemote ? [] : [...words([fields['command'] ?? '']), ...words(fields['args'])];
  const inherited = words(fields['env_vars']).map(({ value }) => value);
  return { command, url, env, inherited, envFile, cwd, folder, standIns: [...standIns] };
}

/** Gemini CLI also fills in `$NAME`. To other clients that is text, such as a part of a password. */
function withBraces({ config, fields }: Entry): JsonObject {
  if (config.client !== 'Gemini CLI') return fields;
  return JSON.parse(stringifyJson(fields).replace(/\$([A-Za-z_]\w*)/g, '$${$1}')) as JsonObject;
}

/** The names that the manifest lists. Their values stay in the client's configuration. */
export function declaredVariables({ env, inherited }: Server): string[] {
  const names = [...env.keys(), ...inherited];
  return names.filter((name) => VARIABLE_NAME.test(name) && !SANDBOX_OWN.test(name));
}

/** The server's arguments, other than its script and its launcher's own, and its variables. */
export function labelledWords({ command, env }: Started): LabelledWord[] {
  const [program, ...args] = command;
  const runsScript = INTERPRETER.test(basename(program?.value ?? ''));
  const script = runsScript ? args.findIndex(({ value }) => !value.startsWith('-')) : -1;
  const launchers = launcherWordsIn(command.map(({ value }) => value));
  const ofArgs = args.flatMap((word, index): LabelledWord[] => {
    const before = /^--?[\w-]+$/.exec(args[index - 1]?.value ?? '')?.[0];
    const label = /^--?[\w-]+/.exec(word.value)?.[0] ?? before ?? '';
    const labelled = { ...word, name: `arg${index + 1}`, label };
    const isCwd = label === '--directory' && word.value !== label;
    if (index < launchers) return isCwd ? [{ ...labelled, isCwd }] : [];
    return index === script ? [] : [labelled];
  });
  const ofEnv = [...env]
    .filter(([name]) => /^[A-Za-z_]\w*$/.test(name))
    .map(([name, word]) => ({ ...word, name, label: name }));
  return [...ofArgs, ...ofEnv];
}

export function valuesOf(env: Server['env']): Record<string, string> {
  return Object.fromEntries([...env].map(([name, { value }]) => [name, value]));
}

/** Whether the entry gives the server a token, a key or a password. */
export function hasCredential({ command, env }: Started): boolean {
  const given = { named: valuesOf(env), words: command.map(({ value }) => value) };
  const isNamed = [...env.keys()].some((name) =>
    /token|secret|password|(^|_)(api)?key$/i.test(name),
  );
  return isNamed || credentialsIn(given).length > 0;
}

export function expandTilde(path: string): string {
  return path.replace(/^~(?=\/|$)/, homedir);
}

export function skip(why: string): AcleError {
  return new AcleError('usage', why);
}

function refuseUnsuitable(fields: JsonObject): void {
  const { command, args = [], url, type, disabled, enabled } = fields;
  if (disabled === true || enabled === false) throw skip('It is switched off.');
  if (command === undefined && typeof url === 'string') {
    const key = Object.keys(fields).find((it) => REMOTE_KEYS.test(it) && fields[it] !== undefined);
    if (key !== undefined) {
      throw skip(`Its ${quote(key)} can't be carried over. Use "acle login" and "acle connect".`);
    }
    return;
  }
  if (typeof command !== 'string' || (type ?? 'stdio') !== 'stdio') {
    throw skip('It has neither a "command" for stdio nor a "url".');
  }
  if (!isArray(args) || args.some((word) => typeof word === 'object')) {
    throw skip('Its "args" must be a list of strings. Correct the entry.');
  }
  const name = basename(command).replace(/\.(exe|cmd)$/i, '');
  if (/^(docker|podman|nerdctl)$/.test(name)) {
    const advice = 'Start the container yourself and give the client its URL.';
    throw skip(`It runs in a container, which acle can't measure or confine. ${advice}`);
  }
  const namesGate = args.some((arg) => typeof arg === 'string' && /--(manifest|gate)\b/.test(arg));
  if (name === 'acle' || (args.includes('connect') && namesGate)) {
    throw skip('It runs through acle already.');
  }
}

/** The client gives an entry's variables to acle's own process, which is outside the sandbox. */
function refuseInjection(env: Server['env']): void {
  const options = env.get('NODE_OPTIONS')?.value ?? '';
  const loads = /(^|\s)"?(-r\b|--(require|import|inspect|(experimental-)?loader))/.test(options);
  const name = loads ? 'NODE_OPTIONS' : [...env.keys()].find((it) => /^(DY)?LD_(?!LIB)/.test(it));
  if (name === undefined) return;
  throw skip(`Its ${printable(name)} would load code into acle itself. Remove that variable.`);
}

function wordOf(typed: string, bindings: Bindings): Word {
  const value = expand(typed, bindings, (placeholder, name) => {
    const cause = `${printable(placeholder)} has no value here.`;
    throw skip(`${cause} Add --var ${name}=VALUE, which is used only to list the server.`);
  });
  return { typed, value };
}

function urlOf(text: string): URL {
  if (URL.canParse(text) && /^https?:$/.test(new URL(text).protocol)) return new URL(text);
  throw skip('Its "url" is not an http or https URL.');
}

function envFileOf(name: Json | undefined, bindings: Bindings): string | undefined {
  if (typeof name !== 'string') return undefined;
  return resolve(bindings.project, expandTilde(wordOf(name, bindings).value));
}

async function fromEnvFile(path: string): Promise<[string, Word][]> {
  const values = Object.entries(parseEnv(await readUserText(path, 'envFile')));
  // The file's values are not to be copied into the configuration, so they count as untyped.
  return values.map(([key, value]) => [key, { typed: '', value: String(value) }]);
}

function textOf(value: Json | undefined): string | undefined {
  return typeof value === 'object' || value === undefined ? undefined : String(value);
}

/** `${NAME}`, `${NAME:-default}`, `${env:NAME}`, `${input:id}` and the like. */
const USUAL =
  /\$\{(?:(?<kind>[a-z]+):(?!-))?(?<name>[A-Za-z_][\w.-]*|\/)(?::-(?<fallback>[^}]*))?\}/;
/** Continue's `${{ secrets.NAME }}`, and opencode's `{env:NAME}` and `{file:PATH}`. */
const OTHERS = /\$\{\{ *(secrets|inputs)\.([\w./-]+) *\}\}|\$?\{(env|file):([^{}\s]+)\}/;
const PLACEHOLDER = new RegExp(`${USUAL.source}|${OTHERS.source}`, 'g');

export interface Bindings {
  readonly project: string;
  readonly env: NodeJS.ProcessEnv;
  /** Values for placeholders of any kind, by name. */
  readonly vars?: ReadonlyMap<string, string>;
}

export function hasPlaceholder(text: string): boolean {
  return text.search(PLACEHOLDER) !== -1;
}

/** Fills in what the clients do. `missing` supplies the rest, or throws. */
function expand(
  text: string,
  bindings: Bindings,
  missing: (placeholder: string, name: string) => string,
): string {
  return text.replace(PLACEHOLDER, (placeholder) => {
    const [, ...other] = OTHERS.exec(placeholder) ?? [];
    const {
      kind = other[0] ?? other[2],
      name = other[1] ?? other[3] ?? '',
      fallback,
    } = USUAL.exec(placeholder)?.groups ?? {};
    const value = bindings.vars?.get(name) ?? valueOf(kind, name, bindings);
    return (value === '' ? undefined : value) ?? fallback ?? value ?? missing(placeholder, name);
  });
}

/** For a launch: a placeholder that the client left must not reach the server as text. */
export function expandOrFail(text: string, bindings: Bindings): string {
  return expand(text, bindings, (placeholder) => {
    const cause = `The client did not fill in ${printable(placeholder)}, and acle has no value for it.`;
    const advice = "Set it in the client's environment, or write the value in its configuration.";
    throw new AcleError('usage', `${cause} ${advice}`, { variable: placeholder });
  });
}

function valueOf(
  kind: string | undefined,
  name: string,
  { project, env }: Bindings,
): string | undefined {
  const editors: Record<string, string> = {
    workspaceFolder: project,
    workspaceRoot: project,
    workspaceFolderBasename: basename(project),
    userHome: homedir(),
    pathSeparator: sep,
    '/': sep,
  };
  const set = own(env, name);
  // A variable that is set to its own placeholder has no value yet.
  const variable = set !== undefined && hasPlaceholder(set) ? undefined : set;
  if (kind === undefined) return own(editors, name) ?? variable;
  return kind === 'env' ? variable : undefined;
}
