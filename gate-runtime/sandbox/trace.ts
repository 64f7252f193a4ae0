import { dirname, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { finished } from 'node:stream/promises';

import { LRUCache } from 'lru-cache';
import { namesIn } from '../../src/core/platform/disk.js';
import { follow, isWithinAny } from '../../src/core/platform/paths.js';
import type { Layout } from './mounts.js';
import type { FileAccess } from './options.js';
import { entryAt } from './paths.js';
import { storedAt } from './private-home.js';
import type { Programs } from './programs.js';
import { systemFiles, systemPaths, trustPaths } from './system.js';
import { relayCommand, type TraceMark, TraceMarks } from './trace-marks.js';

interface Call {
  readonly paths: readonly string[];
  readonly mode: FileAccess['mode'];
  readonly isDenied: boolean;
  /** Such as ENOENT, or empty. */
  readonly error: string;
  readonly opens: boolean;
}

const LAST_LINES_MS = 2000;

const KERNEL_VIEWS = ['/proc', '/dev', '/sys'];

const LINE = /^(\d+) +(\w+)\((.*)\) += -?\d+(?: (E[A-Z]+))?/;
/** Any other failure, such as readlink's on a folder, would be the same with no sandbox. */
const DENIALS = ['ENOENT', 'EROFS', 'EACCES', 'EXDEV', 'EBUSY'];
/** A path, after the folder that it is relative to if the call takes one. */
const PATH = /(?:<((?:\\x\w\w)*)>, )?"((?:\\x\w\w)*)"/g;
const WORKING_FOLDER = /AT_FDCWD<([^>]*)>/;
/** The calls that take one path, and change nothing unless they open it to write. */
const LOOKS = /^(?:open|l?stat|newfstat|f?access|readlink)(?:at2?|x)?$/;
const CHANGES =
  /^(?:creat|mkdir|mknod|rmdir|unlink|rename|link|symlink|truncate|[fl]?ch[mo]|f?utim)/;
const REMOVES = /^(?:rmdir|unlink|rename)/;
const OPENS_TO_WRITE = /O_WRONLY|O_RDWR|O_CREAT|O_TRUNC/;

/**
 * strace runs outside the sandbox, where the server can't reach it, and as a grandchild, so that
 * bwrap is still the gate's child. It writes each call whole, with every string in hexadecimal.
 */
export function tracerCommand(programs: Programs, descriptor: number): string[] {
  const what = ['-e', 'trace=%file', '-e', 'status=successful,failed', '-e', 'signal=none'];
  const how = ['-D', '-f', '--seccomp-bpf', '-qq', '-y', '-xx', '-e', 'verbose=none'];
  const relay = relayCommand(descriptor, programs.system('perl'));
  return [programs.need('strace'), ...what, ...how, '-o', `|${relay}`];
}

/** Reports each denial after `program` has been started, and each distinct access it allowed. */
export function traceFiles(
  output: Readable,
  {
    program,
    layout,
    onFile,
  }: { program: string; layout: Layout; onFile: (it: FileAccess) => void },
): TraceMark {
  const files = systemFiles().map(([path]) => path);
  const system = [...KERNEL_VIEWS, ...systemPaths(), ...files, ...trustPaths()];
  const judge = judgeFor(layout, system);
  const isRoutine = routineIn([...system, ...layout.code.map(({ target }) => target)]);
  /** Each process's working folder, as strace writes it. */
  const folders = new LRUCache<string, string>({ max: 4096 });
  const seen = new LRUCache<string, true>({ max: 50_000 });
  let hasStarted = false;
  const marks = new TraceMarks();
  output.once('close', () => marks.close());
  createInterface({ input: output }).on('line', (arrived) => {
    const line = marks.take(arrived);
    if (line === undefined) {
      seen.clear();
      return;
    }
    if (!hasStarted && !line.includes(' execve(')) return;
    const [, pid = '', name = '', args = '', error = ''] = LINE.exec(line) ?? [];
    const shown = WORKING_FOLDER.exec(args)?.[1];
    if (hasStarted && shown !== undefined) folders.set(pid, shown);
    if (isRoutine(name, args)) return;
    const folder = folders.get(pid);
    const call = readCall(name, args, folder === undefined ? layout.cwd : decode(folder), error);
    hasStarted ||= name === 'execve' && call.paths[0] === resolve(program);
    if (!hasStarted) return;
    if (name === 'chdir' && error === '') folders.set(pid, encode(call.paths[0] ?? layout.cwd));
    // A declared path is a mount of its own, so only a declared folder lets it be replaced.
    const isStuck = (path: string): boolean =>
      call.isDenied && REMOVES.test(name) && layout.declared.writes.includes(path);
    for (const path of call.paths.map((it) => (isStuck(it) ? dirname(it) : it))) {
      const key = `${call.mode} ${path}`;
      const access = seen.has(key) ? undefined : judge(path, call);
      if (access === undefined) continue;
      // A write path may hold files that are locked only once the sandbox is built.
      const allowed = access.allowed && error !== 'EROFS';
      if (allowed) seen.set(key, true);
      onFile({ ...access, allowed });
    }
  });
  return marks.mark;
}

/** Waits for the last lines, since a denial that made a server exit is among them. */
export async function traceEnd(output: Readable): Promise<void> {
  const signal = AbortSignal.timeout(LAST_LINES_MS);
  await finished(output, { writable: false, signal }).catch(() => undefined);
}

/**
 * A server starts with thousands of reads in its own code and the system's, and of looks at files
 * that it has open. None is reported, so they are told apart before anything is decoded.
 */
function routineIn(folders: readonly string[]): (name: string, args: string) => boolean {
  const starts = folders.map((it) => encode(`${it}/`).replaceAll('\\', '\\\\'));
  const inside = new RegExp(`^[^"]*"(?:"|${starts.join('|')})`);
  const upwards = encode('/..');
  return (name, args) =>
    LOOKS.test(name) && inside.test(args) && !args.includes(upwards) && !OPENS_TO_WRITE.test(args);
}

function readCall(name: string, args: string, cwd: string, error: string): Call {
  const strings = [...args.matchAll(PATH)];
  // Other strings are a program's arguments, a link's text or an attribute's value.
  const count = /^(?:rename|link)/.test(name) ? 2 : 1;
  const named = name.startsWith('symlink') ? strings.slice(1) : strings.slice(0, count);
  const paths = named
    .filter(([, , path]) => path !== '' && name !== 'getcwd')
    .map(([, folder, path = '']) => resolve(folder ? decode(folder) : cwd, decode(path)));
  const mode = CHANGES.test(name) || OPENS_TO_WRITE.test(args) ? 'write' : 'read';
  return { paths, mode, error, opens: name.startsWith('open'), isDenied: DENIALS.includes(error) };
}

/** An access is worth reporting if it is to a declared path, or if declaring one would change it. */
function judgeFor(
  layout: Layout,
  system: readonly string[],
): (path: string, call: Call) => FileAccess | undefined {
  const { declared, readOnly, hidden, code, privateHome } = layout;
  const isCode = (path: string): boolean =>
    code.some(
      ({ source, target }) =>
        isWithinAny([target], path) && entryAt(source + path.slice(target.length)) !== undefined,
    );
  return (path, { mode, isDenied, error, opens }) => {
    if (path === '/tmp' || isWithinAny(system, path)) return undefined;
    if (isCode(path)) return undefined;
    const { real } = follow(path);
    const writable = isWithinAny(declared.writes, real) && !isWithinAny(readOnly, real);
    const readable = isWithinAny([...declared.reads, ...declared.writes], real);
    if (readable) {
      return { path, mode, allowed: !isWithinAny([hidden], real) && (mode === 'read' || writable) };
    }
    const isScratch = !isDenied || dirname(path) === '/tmp';
    if (privateHome && opens && error === '' && mode === 'read' && isStandIn(real, layout)) {
      return { path, mode, allowed: false };
    }
    // A private home takes any new file, so only one that the host has a folder for needs a grant.
    const isOwn =
      privateHome &&
      isWithinAny([privateHome.at], real) &&
      error === 'ENOENT' &&
      !entryAt(dirname(real));
    const wouldWork = mode === 'read' ? isDenied && entryAt(real) : !isScratch && !isOwn;
    return wouldWork ? { path, mode, allowed: false } : undefined;
  };
}

/**
 * Whether the server finds something empty where the host has more: its working folder, or a mount
 * point that an earlier launch left in its private home.
 */
function isStandIn(path: string, { cwd, privateHome }: Layout): boolean {
  const stored = privateHome && storedAt(privateHome, path);
  if (stored === undefined && path !== cwd) return false;
  const isEmpty = (it: string): boolean =>
    entryAt(it)?.isDirectory() ? namesIn(it).length === 0 : !entryAt(it)?.size;
  return (stored === undefined || isEmpty(stored)) && !isEmpty(path);
}

function encode(text: string): string {
  return Buffer.from(text).toString('hex').replace(/../g, '\\x$&');
}

function decode(escaped: string): string {
  return Buffer.from(escaped.replaceAll('\\x', ''), 'hex').toString();
}
