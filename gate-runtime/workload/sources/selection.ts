import { homedir, tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';

import type { Log } from '../../../src/core/errors/log.js';
import {
  jsonOf,
  namesIn,
  realPath,
  statOf,
  staysWithin,
  textOf,
} from '../../../src/core/platform/disk.js';
import { isWithin } from '../../../src/core/platform/paths.js';
import { quote } from '../../../src/core/text/text.js';

export const NODE_SOURCE = /\.[cm]?[jt]sx?$/;

const SECRET_NAMES = [
  /\.env(?!.*\.(example|sample|template)$)(\..*|rc)?/,
  /.*\.(env|p12|pfx|jks|kdbx|token|secret|password)/,
  /\.(npmrc|netrc|pypirc|pgpass|git-credentials|mcp\.json)/,
  /id_(rsa|dsa|ecdsa|ed25519)/,
  /(\.?credentials|token|secrets?|client_secret.*|service.account.*)\.(json|ya?ml|toml)/,
];
const SECRET = new RegExp(`^(${SECRET_NAMES.map(({ source }) => source).join('|')})$`, 'i');
/** acle's own files, what `npm pack` leaves behind, and what npm renames when it unpacks. */
const NEVER_CODE = /^(.*\.sigstore\.json|acle\.ya?ml|.*-\d+\.\d+\.\d.*\.tgz|\.(git|npm)ignore)$/;
const DATA = /\.(log|jsonl|ndjson|db|sqlite3?|db-(wal|shm|journal)|pid|bak|tmp|jwt|jws)$/i;
/** What a manifest, a policy and a gate's configuration have besides their `format`. */
const ACLE_KEYS = [
  ['name', 'tools'],
  ['id', 'version'],
  ['manifest', 'command'],
];
const INSPECTED_BYTES = 4 << 20;

/** Whether a file's name says that it is there to be run or loaded. */
export function looksLikeCode(path: string): boolean {
  return /\.([cm]?[jt]sx?|node|wasm|pyc?|pyd|so|sh)$|(^|[/\\])package\.json$/.test(path);
}

/** Whether a name is typical of what a program writes while it runs. */
export function looksLikeData(path: string): boolean {
  return DATA.test(path);
}

/** A folder that holds much besides one project, so that nothing in it is taken on sight. */
export function isCrowded(folder: string): boolean {
  const personal = ['', 'Desktop', 'Documents', 'Downloads', 'bin', '.local/bin'];
  const crowded = [tmpdir(), '/tmp', ...personal.map((name) => join(homedir(), name))];
  const system = /^(\/|(\/usr(\/local)?)?\/s?bin)$/;
  return system.test(folder) || crowded.some((path) => realPath(path) === folder);
}

/** The source files in the same folder as a script. */
export function sourcesBeside(script: string, extension: RegExp): string[] {
  const folder = dirname(script);
  if (isCrowded(folder)) return [];
  return namesIn(folder)
    .filter((name) => extension.test(name) && !name.startsWith('.'))
    .map((name) => join(folder, name))
    .filter((path) => staysWithin(folder, path));
}

/**
 * Drops from a draft what must not be signed as code. A folder that is to be left out but holds
 * the entry is the server's own, so it drops nothing.
 */
export function selectCode(
  candidates: Iterable<string>,
  entry: string,
  leaveOut: readonly string[],
  log: Log,
): string[] {
  const excluded = leaveOut.filter((path) => !isWithin(path, entry));
  const kept = [...new Set(candidates)].filter(
    (file) => file !== entry && !excluded.some((path) => isWithin(path, file)) && !isAcles(file),
  );
  const secrets = kept.filter(looksSecret);
  if (secrets.length > 0) {
    const advice = 'If the server needs one, declare it with --read.';
    log.warn(`Left out of the code, as they may hold secrets: ${some(secrets)}. ${advice}`);
  }
  return [entry, ...kept.filter((file) => !secrets.includes(file))];
}

function isAcles(file: string): boolean {
  if (NEVER_CODE.test(basename(file))) return true;
  if (!/\.(json|ya?ml)$/.test(file) || !isSmall(file)) return false;
  const json = jsonOf(file);
  const yaml = file.endsWith('.json') ? '' : textOf(file);
  const has = (key: string): boolean => key in json || new RegExp(`^${key}:`, 'm').test(yaml);
  const hasFormat = typeof json['format'] === 'number' || /^format: *\d+\s/m.test(yaml);
  return hasFormat && ACLE_KEYS.some((keys) => keys.every(has));
}

export function looksSecret(file: string): boolean {
  if (SECRET.test(basename(file))) return true;
  const mayBeKey = /(\.(pem|key|json)|\/[^./]+)$/i.test(file) && isSmall(file);
  return mayBeKey && /-----BEGIN [A-Z ]*PRIVATE KEY-----(\r?\n|\\n)[\w+/]{8}/.test(textOf(file));
}

function isSmall(file: string): boolean {
  return (statOf(file)?.size ?? 0) < INSPECTED_BYTES;
}

/** Whether an entry of someone's checkout is, by its name alone, no part of the program. */
export function isPrivate(name: string): boolean {
  return name.startsWith('.') || SECRET.test(name) || NEVER_CODE.test(name) || DATA.test(name);
}

/** The first few names, for a message. */
export function some(names: readonly string[]): string {
  const shown = names.slice(0, 5).map((name) => quote(name));
  return shown.join(', ') + (names.length > 5 ? ` and ${names.length - 5} more` : '');
}
