import { copyFileSync, mkdirSync, symlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, delimiter, dirname, isAbsolute, join, resolve } from 'node:path';
import { parseEnv } from 'node:util';

import { readUserText } from '../../../../src/core/config/user-file.js';
import { AcleError } from '../../../../src/core/errors/errors.js';
import { filesUnder, namesIn, realPath, textOf } from '../../../../src/core/platform/disk.js';
import type { Build, WorkloadOptions } from '../../sources/program.js';
import { buildAdvice, withBuildFolder } from '../build.js';
import { findExecutable, runTool, searchPath } from '../executable.js';
import { anyFlag, either, type Flags } from '../options.js';
import {
  DEFAULT_INDEX,
  ENV_FILE,
  INDEXES,
  KEYRING,
  PYTHON,
  SETTINGS,
  VERSIONS,
} from './uv-flags.js';

/*
 * Outside a sandbox uv must run none of a package's code. So it builds nothing, compiles nothing,
 * and is never pointed at an environment that has packages: Python would run their `.pth` files.
 */
export const RUN_NOTHING = ['--no-build', '--no-compile-bytecode', '--link-mode=copy', '--quiet'];

const PYPI = ['https://pypi.org', 'https://files.pythonhosted.org'];
const INDEX_VARIABLE = /^UV_((DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL|FIND_LINKS|INDEX_STRATEGY)$/;
/** What would contradict the flags above, or send packages elsewhere. */
const NOT_PASSED = /^(UV_(COMPILE_BYTECODE|LINK_MODE|NO_BINARY.*|SYSTEM_PYTHON)|VIRTUAL_ENV)$/;
const NEEDS_BUILD = /--no-build|building (from )?source.* is disabled|no usable wheels/i;

/** The uv that belongs to a command, with that command's flags and settings. */
export class Uv {
  constructor(
    private readonly typed: string,
    readonly flags: Flags,
    readonly workload: WorkloadOptions,
  ) {}

  get isInstalled(): boolean {
    return searchPath(this.#name, this.workload) !== undefined;
  }

  /** The flags for a command that resolves requirements. */
  get resolving(): string[] {
    return this.flags.words(either(INDEXES, VERSIONS, KEYRING));
  }

  get #name(): string {
    return dirname(this.typed) === '.' ? 'uv' : join(dirname(this.typed), 'uv');
  }

  get #settingsFiles(): string[] {
    const { env } = this.workload;
    const named = this.flags.values(anyFlag('config-file')).at(-1) ?? env['UV_CONFIG_FILE'];
    const folders = [env['XDG_CONFIG_HOME'] ?? join(homedir(), '.config'), '/etc/xdg', '/etc'];
    return named
      ? [resolve(this.workload.cwd, named)]
      : folders.map((it) => join(it, 'uv/uv.toml'));
  }

  /** Every flag, variable and line that might name an index. Reading them starts no uv. */
  indexSettings(): string[] {
    const variables = Object.entries(this.workload.env).filter(([it]) => INDEX_VARIABLE.test(it));
    return [
      ...this.flags.words(INDEXES),
      ...variables.map(([name, value]) => `${name}=${value}`).sort(),
      ...this.#settingsFiles.flatMap((file) => indexLines(textOf(file))),
    ];
  }

  async run(args: readonly string[], more: Record<string, string> = {}): Promise<string> {
    const { cwd, env } = this.workload;
    const passed = Object.entries(env).filter(([name]) => !NOT_PASSED.test(name));
    const place = { cwd, env: { ...Object.fromEntries(passed), NO_COLOR: '1', ...more } };
    const program = await findExecutable(this.#name, this.workload);
    return (await runTool(program, [...this.flags.words(SETTINGS), ...args], place)).trim();
  }

  /** Makes a virtualenv with these requirements. */
  async makeEnvironment(venv: string, python: readonly string[], what: string[]): Promise<void> {
    await this.run(['venv', '--quiet', '--clear', '--no-project', ...python, venv]);
    await this.run([
      'pip',
      'install',
      '--python',
      venv,
      ...RUN_NOTHING,
      ...this.resolving,
      ...what,
    ]);
  }

  /**
   * Installs from wheels alone. If some package has none, it takes those that uv has built before,
   * and failing that has them built in a sandbox.
   * @param install gets the further flags that offer those wheels
   * @param builds the uv command that would build them, given its folder
   */
  async withWheels(
    install: (links: string[], wheels: string[]) => Promise<void>,
    builds: UvBuild,
  ): Promise<void> {
    if (await builtNothing(install([], []))) return;
    const cached = await this.#cachedWheels(builds);
    await withBuildFolder(async (folder) => {
      for (const wheel of cached) symlinkSync(wheel, join(folder, basename(wheel)));
      const offered = cached.length > 0 && install(this.#links(folder), cached);
      if (
        !offered ||
        !(await offered.then(
          () => true,
          () => false,
        ))
      )
        await this.build(install, builds);
    });
  }

  /** Has the sandbox build the wheels, and installs with them. Only those files leave it. */
  async build(
    install: (links: string[], wheels: string[]) => Promise<void>,
    builds: UvBuild,
  ): Promise<void> {
    const { builder, log } = this.workload;
    log.info('Building from source, in a sandbox');
    await withBuildFolder(async (top) => {
      const [folder, kept] = [join(top, 'build'), join(top, 'wheels')];
      for (const each of [folder, kept]) mkdirSync(each);
      const { failure, refused } = await builder.run(
        await this.#job(folder, builds),
        this.workload,
      );
      const found = filesUnder(folder, (_, path) => !/^cache($|\/sdists)/.test(path));
      for (const path of found.filter(isBuiltWheel)) {
        copyFileSync(join(folder, path), join(kept, basename(path)));
      }
      const wheels = namesIn(kept).map((name) => join(kept, name));
      await install(this.#links(kept), wheels).catch((error: unknown) => {
        if (failure === undefined) throw error;
        const needs = refused.map((value) => ({ flag: '--endpoint', value }));
        const message = `Its build failed:\n${failure}\n${buildAdvice(refused)}`;
        throw new AcleError('server_failed', message, { needs });
      });
    });
  }

  /** The flag would otherwise replace the variable. */
  #links(folder: string): string[] {
    const others = this.workload.env['UV_FIND_LINKS']?.split(',') ?? [];
    return [folder, ...others].map((it) => `--find-links=${it}`);
  }

  /** Only PyPI's, and only if no other index is named: that one may have a namesake. */
  async #cachedWheels({ settings = [] }: UvBuild): Promise<string[]> {
    if (this.indexSettings().length + settings.length > 0) return [];
    const cache = await this.run(['cache', 'dir']);
    const buckets = namesIn(cache).filter((name) => name.startsWith('sdists-'));
    const wheels = buckets
      .map((bucket) => join(cache, bucket, 'pypi'))
      .flatMap((at) => filesUnder(at, (name) => name === 'src').map((path) => join(at, path)))
      .filter(isBuiltWheel);
    return [...new Map(wheels.map((path) => [basename(path), path])).values()];
  }

  async #job(folder: string, { args, shown = [], settings = [] }: UvBuild): Promise<Build> {
    const { env } = this.workload;
    const real = (path: string): string => realPath(path) ?? path;
    const program = real(await findExecutable(this.#name, this.workload));
    const wanted = this.flags.values(PYTHON).slice(-1);
    const python = real(await this.run(['python', 'find', '--system', '--no-project', ...wanted]));
    const managed = await this.run(['python', 'dir']);
    const named = [...this.indexSettings(), ...settings].join('\n');
    const isReplaced = this.flags.has(DEFAULT_INDEX) || /UV_(DEFAULT_INDEX|INDEX_URL)=/.test(named);
    const local = named.match(/(?<=file:\/\/|[="'])\/[^\s"',/][^\s"',]*/g) ?? [];
    const own = Object.entries(env).filter(([it]) => it.startsWith('UV_') && !NOT_PASSED.test(it));
    const general = this.flags.words(SETTINGS).filter((word) => !word.startsWith('--cache-dir'));
    return {
      folder,
      argv: [program, ...general, ...args],
      env: {
        ...(Object.fromEntries(own) as Record<string, string>),
        XDG_CONFIG_HOME: env['XDG_CONFIG_HOME'] ?? join(homedir(), '.config'),
        PATH: [dirname(python), '/usr/local/bin:/usr/bin:/bin'].join(delimiter),
        UV_CACHE_DIR: join(folder, 'cache'),
        UV_NO_CACHE: '0',
        UV_TOOL_DIR: join(folder, 'tools'),
        UV_TOOL_BIN_DIR: join(folder, 'bin'),
        UV_PROJECT_ENVIRONMENT: join(folder, 'venv'),
        UV_PYTHON_INSTALL_DIR: managed,
        UV_PYTHON_DOWNLOADS: 'never',
      },
      shown: [
        ...[program, managed, ...installationOf(python), ...this.#settingsFiles],
        ...[...local, ...shown].filter((path) => isAbsolute(path)),
      ],
      indexes: [...(isReplaced ? [] : PYPI), ...(named.match(/https?:\/\/[^\s"',]+/g) ?? [])],
    };
  }

  /** The variables of `--env-file`, but for those that decide which code loads. */
  async variables(): Promise<Record<string, string>> {
    const files = this.flags.has(anyFlag('no-env-file')) ? [] : this.flags.values(ENV_FILE);
    const texts = await Promise.all(files.map((file) => readUserText(file, '--env-file')));
    const all = texts.flatMap((text) => Object.entries(parseEnv(text) as Record<string, string>));
    return Object.fromEntries(all.filter(([name]) => !/^(PYTHON|LD_|PATH$|HOME$)/.test(name)));
  }
}

export interface UvBuild {
  readonly args: readonly string[];
  readonly shown?: readonly string[];
  /** A project's own lines that name an index. */
  readonly settings?: readonly string[];
}

/** The lines of a settings file that say where packages come from. */
export function indexLines(text: string): string[] {
  return text.match(/^[^#\n]*\b(url|index|find-links)\b.*=.*$|^\s*"\w+:\/\/.*$/gm) ?? [];
}

export function needsBuild(error: unknown): boolean {
  return error instanceof AcleError && NEEDS_BUILD.test(error.message);
}

async function builtNothing(installing: Promise<void>): Promise<boolean> {
  try {
    await installing;
    return true;
  } catch (error) {
    if (needsBuild(error)) return false;
    throw error;
  }
}

/** An archive's own tree, `src`, may hold wheels as test data. */
function isBuiltWheel(path: string): boolean {
  return /\/sdists-[^/]*\/(?!.*\/src\/).*\.whl$/.test(`/${path}`);
}

function installationOf(python: string): string[] {
  const prefix = resolve(python, '../..');
  const commands = namesIn(dirname(python)).filter((name) => /^python[\d.]*$/.test(name));
  const parts = [...commands.map((name) => `bin/${name}`), 'lib', 'include'];
  return prefix.startsWith('/usr') ? [] : [python, ...parts.map((part) => join(prefix, part))];
}
