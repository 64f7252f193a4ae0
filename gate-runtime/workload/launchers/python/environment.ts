import { basename, dirname, join } from 'node:path';

import { Type } from '@sinclair/typebox';

import { AcleError } from '../../../../src/core/errors/errors.js';
import { closed, Shape } from '../../../../src/core/json/shape.js';
import { isFile, realPath, statOf, textOf } from '../../../../src/core/platform/disk.js';
import { isWithin } from '../../../../src/core/platform/paths.js';
import { quote } from '../../../../src/core/text/text.js';
import type { Compiler, Interpreter, WorkloadOptions } from '../../sources/program.js';
import { keepNote, readNote } from '../../store/cache-folders.js';
import { sighting } from '../../store/digests.js';
import { runTool, unsupported } from '../executable.js';

/** Without these, Python would run the `.pth` files of installed packages, outside any sandbox. */
const ISOLATED = ['-I', '-S'];

const PROBE = `
import json, os, site, sys, sysconfig
def sites(*prefixes): return site.getsitepackages(list(prefixes))
base = sys.base_prefix
# Debian's site module lists site-packages only if the prefix shows a virtualenv.
sys.prefix = sys.argv[1] or base
own = sites(sys.argv[1]) if sys.argv[1] else []
sys.prefix = base
print(json.dumps({
  "version": sys.version.split()[0],
  "tag": sys.implementation.cache_tag,
  "folder": os.path.basename(os.path.dirname(os.__file__)),
  "library": os.path.join(base, "lib", sysconfig.get_config_var("INSTSONAME") or ""),
  "own": own,
  "shared": sites(base),
  "user": site.getusersitepackages(),
}))`;

const text = Type.String();
const texts = Type.Array(text);
const Facts = new Shape(
  closed({
    ...{ version: text, tag: text, folder: text, library: text },
    ...{ own: texts, shared: texts, user: text },
  }),
);

export interface PythonEnvironment {
  readonly interpreter: Interpreter;
  /** Where it looks for installed packages, in order. */
  readonly sites: readonly string[];
  /** Where a virtualenv of this interpreter keeps its packages. */
  readonly venvSite: string;
  readonly compiler: Compiler;
}

/** @param python as it was typed: a virtualenv is known by where the link is, not by its target */
export async function pythonEnvironment(
  python: string,
  options: WorkloadOptions,
): Promise<PythonEnvironment> {
  const { home } = options;
  if (process.platform === 'win32') throw unsupported('Python on Windows', 'Run acle in WSL.');
  const venv = [dirname(python), dirname(dirname(python))].find((folder) =>
    isFile(join(folder, 'pyvenv.cfg')),
  );
  const settings = venv === undefined ? '' : textOf(join(venv, 'pyvenv.cfg'));
  const path = baseInterpreter(python, venv, settings);
  // A wheel can put any file in its virtualenv, and this one is about to run outside the sandbox.
  if (isWithin(realPath(join(home.root, 'workloads')) ?? home.root, path)) {
    throw unsupported('a package that brings its own Python', 'Use another package.');
  }
  const facts = await probe(path, venv ?? '', options);
  if (!Facts.matches(facts)) {
    const message = `${quote(python)} did not answer as Python 3 does. Name a real interpreter.`;
    throw new AcleError('server_failed', message);
  }
  const seesShared = !venv || /^include-system-site-packages\s*=\s*true/im.test(settings);
  const sites = [...facts.own, ...(seesShared ? [facts.user, ...facts.shared] : [])];
  const library = /\.(so|dylib)/.test(basename(facts.library))
    ? realPath(facts.library)
    : undefined;
  return {
    interpreter: { name: 'python', version: facts.version, path, library, hidden: facts.shared },
    sites: [...new Set(sites.flatMap((site) => realPath(site) ?? []))],
    venvSite: `lib/${facts.folder}/site-packages`,
    compiler: { id: `${facts.tag} ${facts.version}`, run: (folder) => compile(path, folder) },
  };
}

/** An interpreter is asked once for each virtualenv, and again when it has been replaced. */
async function probe(path: string, venv: string, { env, home }: WorkloadOptions): Promise<unknown> {
  const stats = statOf(path);
  const stamp = stats ? sighting(path, stats, Date.now()).stamp : '';
  const key = JSON.stringify([PROBE, path, stamp, venv, env['HOME'], env['PYTHONUSERBASE']]);
  const known = readNote(home, key);
  if (Facts.matches(known)) return known;
  const answer = await runTool(path, [...ISOLATED, '-c', PROBE, venv], { cwd: '/', env });
  const facts: unknown = answer.startsWith('{') ? JSON.parse(answer) : undefined;
  if (stamp !== '' && Facts.matches(facts)) await keepNote(home, key, facts);
  return facts;
}

function baseInterpreter(python: string, venv: string | undefined, settings: string): string {
  const real = realPath(python) ?? python;
  if (venv === undefined || !isWithin(realPath(venv) ?? venv, real)) return real;
  // Made with --copies.
  const home = /^home\s*=\s*(.+)$/m.exec(settings)?.[1]?.trim() ?? '';
  const minor = /^version(?:_info)?\s*=\s*(\d+\.\d+)/m.exec(settings)?.[1] ?? '3';
  return realPath(join(home, `python${minor}`)) ?? real;
}

/**
 * Bytecode found on disk is never copied, since it need not match its source. A read-only copy
 * with none would be compiled again at each launch. Compiling runs none of the code.
 */
async function compile(python: string, folder: string): Promise<void> {
  const script = [
    'import compileall, py_compile, re, sys',
    'compileall.compile_dir(sys.argv[1], quiet=2, workers=0, ddir="",',
    '  rx=re.compile(re.escape(sys.argv[1]) + ".*/tests?/"),',
    '  invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)',
  ].join('\n');
  const args = [...ISOLATED, '-W', 'ignore', '-c', script, folder];
  await runTool(python, args, { cwd: '/', env: {} });
}
