import { basename, resolve } from 'node:path';

import { isFolder, statOf } from '../../../../src/core/platform/disk.js';
import { unsupported } from '../executable.js';
import { anyFlag, either, Flags, type Grammar, type Options, readOptions } from '../options.js';

export const FROM = anyFlag('from');
export const WITH = anyFlag('with', 'w');
export const WITH_FILE = anyFlag('with-requirements');
export const PYTHON = anyFlag('python', 'p');
export const DEFAULT_INDEX = anyFlag('index-url default-index', 'i');
const MORE_INDEXES = anyFlag('index extra-index-url find-links index-strategy', 'f');
/** Where packages come from. */
export const INDEXES = either(DEFAULT_INDEX, MORE_INDEXES, anyFlag('no-index'));
const CHOICES = anyFlag(`resolution prerelease(-package)? fork-strategy exclude-newer(-package)?
  torch-backend`);
/** Which of their versions are taken. */
export const VERSIONS = either(CHOICES, anyFlag('no-sources'));
export const CONSTRAINTS = anyFlag('constraints? overrides?', 'c');
const VALUED_SETTINGS = anyFlag('config-file cache-dir allow-insecure-host tls-ca-store');
const PLAIN_SETTINGS = anyFlag(`offline (no-)?(native-tls|system-certs) no-config
  (no-)?managed-python no-python-downloads`);
/** What every uv command takes. */
export const SETTINGS = either(VALUED_SETTINGS, PLAIN_SETTINGS);
export const KEYRING = anyFlag('keyring-provider');
const DIRECTORY = anyFlag('directory');
export const PROJECT = anyFlag('project');
export const ENV_FILE = anyFlag('env-file');
export const MODULE = anyFlag('module', 'm');
const VALUED_SELECTION = anyFlag('(no-)?extra (no-|only-)?group package');
const PLAIN_SELECTION = anyFlag('all-(extras|groups|packages) (no|only)-dev no-default-groups');
/** Which of a project's dependencies are installed. */
export const SELECTION = either(VALUED_SELECTION, PLAIN_SELECTION);

const GRAMMAR: Omit<Grammar, 'launcher'> = {
  switches: either(
    PLAIN_SETTINGS,
    PLAIN_SELECTION,
    MODULE,
    anyFlag('no-index no-sources locked frozen no-sync no-project active script no-env-file', 's'),
    anyFlag(
      `quiet verbose isolated no-progress no-cache refresh upgrade reinstall exact no-editable
      compile-bytecode no-build`,
      'qvnU',
    ),
  ),
  valued: either(
    ...[FROM, WITH, WITH_FILE, PYTHON, DEFAULT_INDEX, MORE_INDEXES, CHOICES, CONSTRAINTS],
    ...[VALUED_SETTINGS, KEYRING, DIRECTORY, PROJECT, ENV_FILE, VALUED_SELECTION],
    anyFlag('color link-mode (refresh|upgrade|reinstall)-package', 'P'),
  ),
  instead: 'Install the server into a virtualenv, and name its command after "--".',
};
export const INSTEAD = GRAMMAR.instead;

export interface UvLine extends Options {
  /** `uvx` or `uv tool run`, and not `uv run`. */
  readonly runsTool: boolean;
}

/** uv takes its general flags before the command as well as after it. */
export function readUvLine(name: string, words: readonly string[]): UvLine {
  const grammar = { ...GRAMMAR, launcher: name };
  if (name === 'uvx') return { ...readOptions(words, grammar), runsTool: true };
  const { target, args } = readOptions(words, grammar);
  const runsTool = target === 'tool' && args[0] === 'run';
  if (!runsTool && target !== 'run') {
    throw unsupported(`what "uv ${basename(target)}" would run`, 'Use "uv run" or "uvx".');
  }
  const general = words.slice(0, words.length - args.length - 1);
  return { ...readOptions([...general, ...args.slice(runsTool ? 1 : 0)], grammar), runsTool };
}

/** Where the command runs, and its flags with whole paths, so that they hold from any folder. */
export function settle(flags: Flags, start: string): { cwd: string; flags: Flags } {
  const cwd = resolve(start, flags.values(DIRECTORY).at(-1) ?? '');
  if (!isFolder(cwd)) throw unsupported('uv in a folder that is not there', 'Correct --directory.');
  const paths = either(WITH_FILE, CONSTRAINTS, PROJECT, ENV_FILE, anyFlag('config-file cache-dir'));
  const mayBePaths = either(DEFAULT_INDEX, anyFlag('index extra-index-url find-links', 'f'));
  const isPath = (flag: string, value: string): boolean =>
    paths.test(flag) ||
    ((mayBePaths.test(flag) || (PYTHON.test(flag) && value.includes('/'))) &&
      statOf(resolve(cwd, value)) !== undefined);
  return { cwd, flags: flags.map((flag, it) => (isPath(flag, it) ? resolve(cwd, it) : it)) };
}

/** The requirements of `--with`. Commas part several, except inside extras and version ranges. */
export function requirementsWith(flags: Flags): string[] {
  return flags.values(WITH).flatMap((list) => list.split(/,(?![^[]*\])(?=\s*[A-Za-z])/));
}
