import { basename, dirname, resolve } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { realPath } from '../../src/core/platform/disk.js';
import { quote } from '../../src/core/text/text.js';
import { findExecutable, headOf, unsupported } from './launchers/executable.js';
import type { FromNpx } from './launchers/node/program.js';
import type { Program, Signed, WorkloadOptions } from './sources/program.js';
import { NODE_SOURCE } from './sources/selection.js';

const NODE = /^node(js)?$/;
const PYTHON = /^(python|pypy)[\d.]*t?$/;
const OTHER_RUNTIME = /^(java|dotnet|deno|bun)$/;
const OTHER_INTERPRETER = /^((ba|da|z|k|a)?sh|perl|ruby|php|lua)[\d.]*$/;

/** Programs that run code named in their arguments, so that their own files say nothing. */
const RUNNERS: readonly (readonly [RegExp, string])[] = [
  [/^(docker|podman|nerdctl) /, 'Start the container yourself and use --url.'],
  [/^env /, 'Set variables with --env NAME=VALUE, and name the command itself.'],
  [/^(tsx|ts-node(-esm)?|nodemon) /, 'Use "-- node --import tsx FILE", or build it first.'],
  [/^(npm|pnpm|yarn|pnpx|bunx) /, 'Use "-- npx PACKAGE" or "-- node FILE".'],
  [/^(poetry|pipenv|pdm|hatch|conda) /, 'Name the environment\'s own ".venv/bin/python FILE".'],
  [/^pipx /, 'Use "-- uvx PACKAGE".'],
  [/^((fast)?mcp (run|dev)\b|uvicorn )/, 'Have the file start the server, and use "python FILE".'],
  [/^(go|cargo) /, 'Build the server, and name the binary.'],
  [/^(sudo|nohup|nice|timeout|stdbuf|ssh|cmd|wsl) /, "Name the server's own command."],
];

/**
 * Works out what a command line runs, and loads only that launcher.
 * @param signed what a manifest says, whose release `npx` and `uvx` must then install
 */
export async function findProgram(
  command: readonly string[],
  options: WorkloadOptions,
  signed: Signed | undefined,
): Promise<Program> {
  const [word, ...args] = command;
  if (!word) throw new AcleError('usage', 'Give the command that starts the server after "--".');
  const name = nameOf(word);
  if (name === 'npx' || (name === 'npm' && /^(exec|x)$/.test(args[0] ?? ''))) {
    const { npxProgram } = await import('./launchers/node/npx.js');
    return npxProgram(
      word,
      args.slice(name === 'npm' ? 1 : 0),
      signed,
      options,
      (file, rest, others) => programAt(file, rest, options, 0, { others }),
    );
  }
  if (name === 'uvx' || name === 'uv') {
    const line = (await import('./launchers/python/uv-flags.js')).readUvLine(name, args);
    return line.runsTool
      ? (await import('./launchers/python/uvx.js')).uvxProgram(word, line, signed, options)
      : (await import('./launchers/python/uv-run.js')).uvRunProgram(word, line, options);
  }
  refuseRunner(name, args);
  return programAt(await findExecutable(word, options), args, options, 0);
}

function nameOf(word: string): string {
  return basename(word).replace(/\.(exe|cmd)$/i, '');
}

function isInPackage(path: string): boolean {
  return /[/\\](node_modules|site-packages)[/\\]/.test(`${path} ${realPath(path) ?? ''}`);
}

function refuseRunner(name: string, args: readonly string[]): void {
  const runner = RUNNERS.find(([pattern]) => pattern.test(`${name} ${args[0] ?? ''}`));
  if (runner) throw unsupported(`what ${name} would run`, runner[1]);
}

/** @param depth how many interpreter lines led here */
async function programAt(
  path: string,
  args: readonly string[],
  options: WorkloadOptions,
  depth: number,
  npx?: FromNpx,
): Promise<Program> {
  const real = realPath(path) ?? path;
  const isOwnProgram = depth === 0 && isInPackage(real) && (npx ?? nameOf(path) !== nameOf(real));
  const name = isOwnProgram ? '' : nameOf(real);
  const line = interpreterLine(real);
  if (line !== undefined) {
    if (depth > 2) throw unsupported(quote(real), 'Its "#!" line must name a real interpreter.');
    refuseRunner(/node_modules\/([^/]+)\/(?!.*node_modules)/.exec(real)?.[1] ?? '', args);
    const [interpreter = '', ...words] = line;
    refuseRunner(nameOf(interpreter), words);
    // acle asks an interpreter about itself outside the sandbox.
    if (interpreter.includes('/') && isInPackage(resolve(options.cwd, interpreter))) {
      const what = `${quote(real, 400)}, whose interpreter is a package's own file`;
      throw unsupported(what, 'Name the interpreter first, as in "-- node FILE".');
    }
    const found = await findExecutable(interpreter, options);
    return programAt(found, [...words, ...args], options, depth + 1, npx);
  }
  if (NODE.test(name))
    return (await import('./launchers/node/program.js')).nodeProgram(real, args, options, npx);
  if (PYTHON.test(name))
    return (await import('./launchers/python/program.js')).pythonProgram(path, args, options);
  if (OTHER_RUNTIME.test(name))
    return (await import('./launchers/script/other-runtime.js')).otherProgram(real, args, options);
  if (depth > 0 || OTHER_INTERPRETER.test(name))
    return (await import('./launchers/script/program.js')).scriptProgram(real, args, options);
  return (await import('./launchers/native.js')).nativeProgram(real, args);
}

/** The command that runs a script, ending with the script. A binary has none. */
function interpreterLine(file: string): string[] | undefined {
  const head = headOf(file);
  if (!head.startsWith('#!')) return NODE_SOURCE.test(file) ? ['node', file] : undefined;
  // pnpm and Yarn install a shell script where npm makes a link.
  const shimmed = /^\s*exec node\s+"\$basedir\/([^"]+)" "\$@"/m.exec(head)?.[1];
  if (shimmed !== undefined) return ['node', resolve(dirname(file), shimmed)];
  // pip and uv go through sh when the interpreter's path is long, has a space or is relative.
  const python = /^'''exec' (.+) "\$0" "\$@"/m.exec(head)?.[1]?.replace(/["']/g, '');
  if (python !== undefined)
    return [resolve(dirname(file), python.replace(/^\$\(.*\)\//, '')), file];
  const words = (head.split('\n')[0] ?? '').slice(2).trim().split(/\s+/);
  if (basename(words[0] ?? '') === 'env') words.splice(0, words[1] === '-S' ? 2 : 1);
  return [...words, file];
}
