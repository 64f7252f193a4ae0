import { basename, dirname, resolve } from 'node:path';

import { AcleError } from '../../../src/core/errors/errors.js';
import { quote } from '../../../src/core/text/text.js';
import { realPath } from '../disk.js';
import type { Program, Release, Surroundings } from '../program.js';
import { findExecutable, headOf, unsupported } from './executable.js';
import { nativeProgram } from './native.js';
import { NODE_SOURCE } from './node/imports.js';
import { resolveNpx } from './node/npx.js';
import { nodeProgram } from './node/program.js';
import { pythonProgram } from './python/program.js';
import { uvxProgram } from './python/uvx.js';
import { scriptProgram } from './script.js';

const NODE = /^node(js)?$/;
const PYTHON = /^(python|pypy)[\d.]*t?$/;
const OTHER_INTERPRETER = /^((ba|da|z|k|a)?sh|perl|ruby|php|lua)[\d.]*$/;

/** Programs that run code named in their arguments, so that their own files say nothing. */
const RUNNERS: readonly (readonly [RegExp, string])[] = [
  [/^(docker|podman|nerdctl) /, 'Start the container yourself and use --url.'],
  [/^env /, 'Set variables with --env NAME=VALUE, and name the command itself.'],
  [/^(tsx|ts-node(-esm)?|nodemon) /, 'Use "-- node --import tsx FILE", or build it first.'],
  [/^(npm|pnpm|yarn|pnpx|bunx) /, 'Use "-- npx PACKAGE" or "-- node FILE".'],
  [/^(uv|poetry|pipenv|pdm|hatch|conda) /, 'Name the environment\'s own ".venv/bin/python FILE".'],
  [/^pipx /, 'Use "-- uvx PACKAGE".'],
  [/^((fast)?mcp (run|dev)\b|uvicorn )/, 'Have the file start the server, and use "python FILE".'],
  [/^(go|cargo) /, 'Build the server, and name the binary.'],
  [/^(java|dotnet|deno|bun) /, 'Start it from a shell script in its folder, and name the script.'],
  [/^(sudo|nohup|nice|timeout|stdbuf|ssh|cmd|wsl) /, "Name the server's own command."],
];

/**
 * Works out what a command line runs.
 * @param signed the release that a manifest names, which `npx` and `uvx` must then install
 */
export async function findProgram(
  command: readonly string[],
  surroundings: Surroundings,
  signed: Release | undefined,
): Promise<Program> {
  const [word, ...args] = command;
  if (!word) throw new AcleError('usage', 'Give the command that starts the server after "--".');
  const name = nameOf(word);
  if (name === 'npx' || (name === 'npm' && args[0] === 'exec')) {
    const npx = await resolveNpx(args.slice(name === 'npm' ? 1 : 0), signed, surroundings);
    const [bin = '', ...rest] = npx.command;
    return { ...(await programAt(bin, rest, surroundings, 0)), release: npx.release };
  }
  if (name === 'uvx') return uvxProgram(word, args, signed, surroundings);
  if (name === 'uv' && args[0] === 'tool' && args[1] === 'run') {
    return uvxProgram(word, args.slice(2), signed, surroundings);
  }
  refuseRunner(name, args);
  return programAt(await findExecutable(word, surroundings), args, surroundings, 0);
}

function nameOf(word: string): string {
  return basename(word).replace(/\.(exe|cmd)$/i, '');
}

function refuseRunner(name: string, args: readonly string[]): void {
  const runner = RUNNERS.find(([pattern]) => pattern.test(`${name} ${args[0] ?? ''}`));
  if (runner) throw unsupported(`what ${name} would run`, runner[1]);
}

/** @param depth how many interpreter lines led here */
async function programAt(
  path: string,
  args: readonly string[],
  surroundings: Surroundings,
  depth: number,
): Promise<Program> {
  const real = realPath(path) ?? path;
  const name = nameOf(real);
  const line = interpreterLine(real);
  if (line !== undefined) {
    if (depth > 2) throw unsupported(quote(real), 'Its "#!" line must name a real interpreter.');
    refuseRunner(/node_modules\/([^/]+)\/(?!.*node_modules)/.exec(real)?.[1] ?? '', args);
    const [interpreter = '', ...words] = line;
    refuseRunner(nameOf(interpreter), words);
    const found = await findExecutable(interpreter, surroundings);
    return programAt(found, [...words, ...args], surroundings, depth + 1);
  }
  if (NODE.test(name)) return nodeProgram(real, args, surroundings);
  if (PYTHON.test(name)) return pythonProgram(path, args, surroundings);
  if (depth > 0 || OTHER_INTERPRETER.test(name)) return scriptProgram(real, args, surroundings);
  return nativeProgram(real, args);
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
