import { cpSync, lstatSync, readlinkSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, isAbsolute, join, resolve } from 'node:path';

import { objectOf } from '../../../../src/core/json/json.js';
import {
  filesUnder,
  isFile,
  isFolder,
  jsonOf,
  realPath,
  stringOf,
  textOf,
} from '../../../../src/core/platform/disk.js';
import { ancestors, isWithin } from '../../../../src/core/platform/paths.js';
import { quote } from '../../../../src/core/text/text.js';
import type { Build, WorkloadOptions } from '../../sources/program.js';
import { buildAdvice, keepBuildRecord, withBuildFolder } from '../build.js';
import { findExecutable, runTool, searchPath } from '../executable.js';

// npm prepares a git dependency by running its scripts, whatever --ignore-scripts says.
const RUN_NOTHING = ['--ignore-scripts', '--git=acle-installs-nothing-from-git'];
const QUICKLY = ['--no-audit', '--no-fund', '--no-update-notifier', '--loglevel=error'];
const FEW_RETRIES = ['--fetch-retries=1', '--fetch-retry-mintimeout=1000'];

/** The npm that belongs to an `npx`, with the settings that this `npx` would have. */
export class Npm {
  #settings: Promise<Map<string, string>> | undefined;

  constructor(
    private readonly npx: string,
    private readonly flags: readonly string[],
    private readonly workload: WorkloadOptions,
  ) {}

  /** Every line and variable that might name a registry. Reading them starts no npm. */
  registrySettings(): string[] {
    const { cwd, env } = this.workload;
    const variables = Object.entries(env)
      .filter(([name]) => /^npm_config_((@.*:)?registry|tag|before)$/i.test(name))
      .map(([name, value]) => `${name.toLowerCase()}=${value}`);
    const user = env['npm_config_userconfig'] ?? env['NPM_CONFIG_USERCONFIG'];
    const files = [...ancestors(cwd), homedir()].map((folder) => join(folder, '.npmrc'));
    const lines = [...new Set([...files, user ?? ''])]
      .flatMap((file) => textOf(file).match(/^\s*"?(@\S+:)?registry"?\s*=.*$/gm) ?? [])
      .map((line) => line.trim().replace(/\$\{(\w+)\??\}/g, (_, name: string) => env[name] ?? ''));
    return [...variables.sort(), ...lines];
  }

  async setting(name: 'prefix' | 'globalconfig' | 'registry' | 'ignore-scripts'): Promise<string> {
    const names = ['prefix', 'globalconfig', 'registry', 'ignore-scripts'];
    // Unlike `config get`, this also answers inside a workspace.
    this.#settings ??= this.#run(['config', 'list', '--json', '--workspaces=false']).then(
      (text) => {
        const all = JSON.parse(text) as Record<string, unknown>;
        return new Map(names.map((it) => [it, String(all[it])]));
      },
    );
    return (await this.#settings).get(name) ?? '';
  }

  /** @returns the version that npm chose */
  async install(
    folder: string,
    name: string,
    wanted: string,
    others: readonly string[],
  ): Promise<string> {
    writeFileSync(join(folder, 'package.json'), '{}\n');
    // --prefix moves the project's and the global settings too, so both are put back.
    const own = join((await this.#run(['prefix'])).trim(), '.npmrc');
    if (isFile(own) && dirname(own) !== homedir()) symlinkSync(own, join(folder, '.npmrc'));
    const settings = `--globalconfig=${await this.setting('globalconfig')}`;
    const place = ['--prefix', folder, settings, '--global=false', '--package-lock', '--save'];
    // With no version, npm takes the newest that this Node can run.
    const specs = [...others, wanted === '' ? name : `${name}@${wanted}`];
    await this.#run(
      ['install', ...place, ...QUICKLY, ...FEW_RETRIES],
      [...RUN_NOTHING, '--', ...specs],
    );
    rmSync(join(folder, '.npmrc'), { force: true });
    if ((await this.setting('ignore-scripts')) !== 'true') await this.#runScripts(folder, name);
    return stringOf(jsonOf(join(folder, 'node_modules', name, 'package.json'))['version']) ?? '';
  }

  async #run(first: readonly string[], last: readonly string[] = []): Promise<string> {
    return runTool(
      await this.#program(),
      [...first, '--no-update-notifier', ...this.flags, ...last],
      this.workload,
    );
  }

  #program(): Promise<string> {
    const beside = join(dirname(this.npx), 'npm');
    const hasOwn = dirname(this.npx) !== '.' && searchPath(beside, this.workload) !== undefined;
    return findExecutable(hasOwn ? beside : 'npm', this.workload);
  }

  /** Many scripts only print a notice or count installs, so one that fails ends nothing. */
  async #runScripts(install: string, name: string): Promise<void> {
    const { builder, log } = this.workload;
    const locked = Object.entries(objectOf(jsonOf(join(install, 'package-lock.json'))['packages']));
    const scripted = locked
      .filter(([path, it]) => objectOf(it)['hasInstallScript'] && isFolder(join(install, path)))
      .map(([path]) => path.replace(/.*node_modules\//, ''));
    if (scripted.length === 0) return;
    const own = join('node_modules', name);
    const ownFiles = (): string[] => filesUnder(join(install, own), (it) => it === 'node_modules');
    const before = new Set(ownFiles());
    const refused = new Set<string>();
    await withBuildFolder(async (folder) => {
      copyPackages(install, folder);
      cpSync(join(install, 'package.json'), join(folder, 'package.json'));
      // The server's own script may use what its dependencies' scripts made.
      for (const each of new Set([...scripted.filter((it) => it !== name), ...scripted])) {
        log.info(`Running the install script of ${quote(each)}`);
        const built = await builder.run(
          { ...(await this.#rebuild(each, folder)), folder },
          this.workload,
        );
        if (built.failure === undefined) continue;
        const cause = `The install script of ${quote(each)} failed, and the server may need it:`;
        log.warn(`${cause}\n${built.failure}\n${buildAdvice(built.refused)}`);
        for (const endpoint of built.refused) refused.add(endpoint);
      }
      rmSync(join(install, 'node_modules'), { recursive: true });
      copyPackages(folder, install);
    });
    const added = ownFiles().filter((path) => !before.has(path));
    keepBuildRecord(install, { files: added.map((it) => join(own, it)), refused: [...refused] });
  }

  async #rebuild(name: string, folder: string): Promise<Omit<Build, 'folder'>> {
    const real = (path: string): string => realPath(path) ?? path;
    const node = real(await findExecutable('node', this.workload));
    const npm = real(await this.#program());
    const prefix = resolve(node, '../..');
    const registry = await this.setting('registry');
    return {
      argv: [node, npm, 'rebuild', ...QUICKLY, '--prefix', folder, '--', name],
      env: {
        // node-gyp would otherwise download Node's headers.
        ...(isFolder(join(prefix, 'include', 'node')) && { npm_config_nodedir: prefix }),
        npm_config_registry: registry.replace(/\/\/[^/@]+@/, '//'),
        PATH: [dirname(node), dirname(npm), '/usr/local/bin:/usr/bin:/bin'].join(delimiter),
      },
      shown: [node, resolve(npm, '../..'), ...nodeParts(prefix)],
      indexes: [registry],
    };
  }
}

/** What node-gyp and scripts that call npm look for beside Node. */
function nodeParts(prefix: string): string[] {
  const isOwn = isFolder(join(prefix, 'conda-meta')) || isFolder(join(prefix, 'lib/node_modules'));
  const parts = ['include/node', ...(isOwn && prefix !== homedir() ? ['bin', 'lib'] : [])];
  return parts.map((part) => join(prefix, part)).filter(isFolder);
}

/**
 * Leaves out links that lead elsewhere. Through one, a script could have the user's files taken for
 * a package, and copied to where the server reads them.
 */
function copyPackages(from: string, to: string): void {
  const modules = join(from, 'node_modules');
  const filter = (path: string): boolean => {
    const entry = lstatSync(path);
    if (!entry.isSymbolicLink()) return entry.isFile() || entry.isDirectory();
    const text = readlinkSync(path);
    // A `..` after a link, or above the top, would mean another place in the copy.
    const isPlain =
      !isAbsolute(text) &&
      !text
        .replace(/^(\.\.\/)+/, '')
        .split('/')
        .includes('..');
    return isPlain && isWithin(modules, resolve(dirname(path), text)) && path !== modules;
  };
  cpSync(modules, join(to, 'node_modules'), { recursive: true, verbatimSymlinks: true, filter });
}
