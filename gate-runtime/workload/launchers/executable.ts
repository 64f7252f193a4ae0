import { execFile } from 'node:child_process';
import { closeSync, openSync, readSync } from 'node:fs';
import { basename, delimiter, dirname, resolve } from 'node:path';
import { promisify } from 'node:util';
import { AcleError, messageOf, orUndefined } from '../../../src/core/errors/errors.js';
import { isFile, realPath, statOf } from '../../../src/core/platform/disk.js';
import { printableLines, quote } from '../../../src/core/text/text.js';
import type { WorkloadOptions } from '../sources/program.js';

type Place = Pick<WorkloadOptions, 'cwd' | 'env'>;

export const TIME_LIMIT_MS = 600_000;
const ON_WINDOWS = process.platform === 'win32';

/** Where a shell would find a command, with links not yet followed. */
export function searchPath(name: string, { cwd, env }: Place): string | undefined {
  const folders = basename(name) === name ? (env['PATH'] ?? '').split(delimiter) : [''];
  const spellings = ON_WINDOWS ? [`${name}.exe`, name] : [name];
  return folders
    .flatMap((folder) => spellings.map((spelling) => resolve(cwd, folder, spelling)))
    .find((path) => isFile(path) && (ON_WINDOWS || ((statOf(path)?.mode ?? 0) & 0o111) !== 0));
}

/** Like {@link searchPath}, but looks through a version manager's shim to the real program. */
export async function findExecutable(name: string, place: Place): Promise<string> {
  const path = searchPath(name, place);
  if (path === undefined) {
    const advice = isFile(resolve(place.cwd, name))
      ? 'A file of that name is not executable or not on PATH: put its interpreter first, as in ' +
        '"-- node server.js".'
      : 'Install it, or give its full path after "--".';
    throw new AcleError('server_failed', `The command ${quote(name)} was not found. ${advice}`);
  }
  const manager = managerOf(path);
  if (manager === undefined) return path;
  return (await runTool(manager, ['which', basename(path)], place)).trim();
}

/** pyenv, nodenv, asdf, mise and Volta all answer `which NAME`. */
function managerOf(path: string): string | undefined {
  const real = realPath(path) ?? path;
  if (basename(real) === 'volta-shim') return resolve(dirname(real), 'volta');
  if (basename(dirname(path)) !== 'shims') return undefined;
  if (basename(real) === 'mise') return real;
  return /^exec "?([^"\n]*(?:env|asdf))"? exec /m.exec(headOf(real))?.[1];
}

/** The first bytes of a file, as text. */
export function headOf(path: string): string {
  const head = Buffer.alloc(8192);
  const descriptor = orUndefined(() => openSync(path, 'r'));
  if (descriptor === undefined) return '';
  const length = orUndefined(() => readSync(descriptor, head)) ?? 0;
  closeSync(descriptor);
  return head.toString('utf8', 0, length);
}

/** The real path of a script named on a command line. */
export function findScript(name: string, cwd: string): string {
  const path = realPath(resolve(cwd, name));
  if (path !== undefined && isFile(path)) return path;
  const cause = `The server's script ${quote(name)} is not a file, looking from ${quote(cwd)}.`;
  throw new AcleError('server_failed', `${cause} Check the path, or build the server first.`);
}

export function unsupported(what: string, instead: string): AcleError {
  return new AcleError('usage', `acle can't measure ${what}. ${instead}`);
}

/** Runs one of the operator's own programs, such as an installer, and gives its output. */
export async function runTool(file: string, args: string[], { cwd, env }: Place): Promise<string> {
  try {
    const options = { cwd, env, timeout: TIME_LIMIT_MS, maxBuffer: 64 << 20 };
    const running = promisify(execFile)(file, args, options);
    running.child.stdin?.end();
    return (await running).stdout;
  } catch (error) {
    const stderr = error instanceof Error && 'stderr' in error ? String(error.stderr).trim() : '';
    const said = lastWords(stderr || messageOf(error));
    throw new AcleError('server_failed', `${basename(file)} failed:\n${said}`);
  }
}

/** The end of an installer's output, fit to show. An index's URL may carry a password. */
export function lastWords(output: string): string {
  const lines = output
    .trim()
    .replace(/\/\/[^\s/@]+@/g, '//')
    .split('\n');
  return printableLines(lines.slice(-12).join('\n'));
}
