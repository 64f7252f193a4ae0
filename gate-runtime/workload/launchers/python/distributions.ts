import { basename, dirname, isAbsolute, join, resolve } from 'node:path';

import { objectOf } from '../../../../src/core/json/json.js';
import {
  inSlices,
  isFile,
  jsonOf,
  namesIn,
  realPath,
  relativePath,
  staysWithin,
  textOf,
} from '../../../../src/core/platform/disk.js';
import type { About, SourceFile } from '../../sources/program.js';
import { headOf } from '../executable.js';
import { moduleFiles, topOf } from './sources.js';

/** The rest of a dist-info folder, such as RECORD and INSTALLER, differs between installers. */
const METADATA = ['METADATA', 'PKG-INFO', 'entry_points.txt'];
const IN_PREFIX = /^(bin\/(?!python[\d.]*$)[^/]+$|(etc|libexec)\/|share\/(?!man\/|doc\/))/;
const NOT_SHIPPED = /^(tests?|docs?|examples?|scripts|setup|conftest|noxfile)$/;

export interface Requirement {
  readonly name: string;
  readonly extras: readonly string[];
  /** The extra of the requiring distribution that asks for it. */
  readonly onlyWith?: string | undefined;
}

/** PEP 503. */
export function normalName(name: string): string {
  return name.toLowerCase().replace(/[-_.]+/g, '-');
}

/** One installed Python project, read from its metadata alone. */
export class Distribution {
  readonly name: string;
  readonly #info: string;
  #metadata: string | undefined;
  #files: readonly SourceFile[] | undefined;

  constructor(
    readonly site: string,
    folder: string,
  ) {
    this.#info = join(site, folder);
    this.name = normalName(folder.replace(/(-.*|\.(dist|egg)-info)$/, ''));
  }

  get version(): string {
    return this.#field('Version')[0] ?? '(no version)';
  }

  get about(): About {
    const registered = /\bmcp-name:\s*([\w.-]+\/[\w.-]*\w)/.exec(this.#text())?.[1];
    const [description] = this.#field('Summary');
    return { name: registered ?? this.name, version: this.version, description };
  }

  get isEditable(): boolean {
    return objectOf(jsonOf(join(this.#info, 'direct_url.json'))['dir_info'])['editable'] === true;
  }

  /** Markers other than `extra` are ignored: what the installer left out is not found anyway. */
  get requirements(): Requirement[] {
    const legacy = textOf(join(this.#info, 'requires.txt')).split(/^\[/m)[0] ?? '';
    return [...this.#field('Requires-Dist'), ...legacy.split('\n')].flatMap((line) => {
      const [, name, extras] = /^([\w.-]+)\s*(?:\[([^\]]*)\])?/.exec(line) ?? [];
      if (name === undefined) return [];
      const wanted = (extras?.match(/[\w.-]+/g) ?? []).map(normalName);
      const conditions = [...line.matchAll(/\bextra\s*==\s*["']([^"']+)["']/g)];
      const base = { name: normalName(name), extras: wanted };
      if (conditions.length === 0) return [base];
      return conditions.map(([, extra = '']) => ({ ...base, onlyWith: normalName(extra) }));
    });
  }

  /** Console scripts, as `module:function` by name. */
  get scripts(): Map<string, string> {
    const sections = textOf(join(this.#info, 'entry_points.txt')).split(/^\[/m);
    const section = sections.find((part) => part.startsWith('console_scripts]')) ?? '';
    const lines = section.matchAll(/^\s*([\w.-]+)\s*=\s*([\w.]+)\s*:\s*([\w.]+)/gm);
    return new Map(
      [...lines].map(([, name = '', from = '', call = '']) => [name, `${from}:${call}`]),
    );
  }

  get metadataFiles(): SourceFile[] {
    return METADATA.map((name) => ({
      path: `${basename(this.#info)}/${name}`,
      source: join(this.#info, name),
    })).filter(({ source }) => isFile(source));
  }

  /** What it put on the import path. A listed file may since have been deleted. */
  get files(): readonly SourceFile[] {
    return (this.#files ??= this.#findFiles());
  }

  /**
   * The programs and data that it put elsewhere in its virtualenv. A script there starts the
   * original's Python, so it is of no use in a copy.
   */
  get prefixFiles(): SourceFile[] {
    const prefix = resolve(this.site, '../../..');
    if (!isFile(join(prefix, 'pyvenv.cfg'))) return [];
    return this.#recorded()
      .filter((path) => path.startsWith('../'))
      .map((path) => fileIn(prefix, relativePath(prefix, resolve(this.site, path))))
      .filter(({ path, source }) => IN_PREFIX.test(path) && staysWithin(prefix, source))
      .filter(({ source }) => !/^#!.*(python|\n'''exec')/.test(headOf(source)));
  }

  #recorded(): string[] {
    const rows = textOf(join(this.#info, 'RECORD')).matchAll(/^(?:"(.*?)"|([^,\n]+)),/gm);
    return [...rows].map(([, quoted, plain]) => quoted ?? plain ?? '');
  }

  #findFiles(): SourceFile[] {
    const recorded = this.#recorded()
      .filter((path) => !/^\/|(^|\/)(\.\.?|__pycache__)\/|^[^/]*\.dist-info\//.test(path))
      .sort();
    if (this.isEditable) return recorded.flatMap((path) => this.#redirected(path));
    if (recorded.length > 0) return recorded.map((path) => fileIn(this.site, path));
    // Debian's packages have no RECORD.
    const tops = textOf(join(this.#info, 'top_level.txt')).match(/^\w+$/gm);
    return (tops ?? [this.name.replaceAll('-', '_')]).flatMap((top) => filesOf(this.site, top));
  }

  /** An editable install is a `.pth` file that names a folder, or setuptools' table of packages. */
  #redirected(path: string): SourceFile[] {
    const text = textOf(join(this.site, path));
    if (path.endsWith('.pth')) {
      const roots = text.split(/\r?\n/).filter(isAbsolute);
      return roots.flatMap((root) => this.#topsIn(root).flatMap((top) => filesOf(root, top)));
    }
    const table = /^MAPPING\b.*=\s*\{(.*)\}/m.exec(text)?.[1] ?? '';
    return [...table.matchAll(/'(\w+)':\s*'([^']+)'/g)].flatMap(([, top = '', folder = '']) =>
      filesOf(dirname(folder), basename(folder)).map(({ path: inside, source }) => ({
        path: top + inside.slice(basename(folder).length),
        source,
      })),
    );
  }

  #topsIn(root: string): string[] {
    const importable = (name: string): boolean =>
      name.endsWith('.py') ||
      normalName(name) === this.name ||
      basename(root) === 'src' ||
      isFile(join(root, name, '__init__.py'));
    const tops = new Set(namesIn(root).filter(importable).map(topOf));
    return [...tops].filter((top) => /^\w+$/.test(top) && !NOT_SHIPPED.test(top));
  }

  #text(): string {
    this.#metadata ??= textOf(join(this.#info, 'METADATA')) || textOf(join(this.#info, 'PKG-INFO'));
    return this.#metadata;
  }

  #field(name: string): string[] {
    const [headers = ''] = this.#text().split(/\r?\n\r?\n/, 1);
    const lines = headers.split(/\r?\n/).filter((line) => line.startsWith(`${name}: `));
    return lines.map((line) => line.slice(name.length + 2).trim());
  }
}

function fileIn(root: string, path: string): SourceFile {
  return { path, source: `${root}/${path}` };
}

function filesOf(folder: string, top: string): SourceFile[] {
  const root = realPath(folder) ?? folder;
  return moduleFiles(root, top).map((path) => fileIn(root, path));
}

/** What is installed, by normal name. An earlier site hides a later one. */
export function installedIn(sites: readonly string[]): Map<string, Distribution> {
  const installed = new Map<string, Distribution>();
  for (const site of sites) {
    for (const folder of namesIn(site).filter((name) => /\.(dist|egg)-info$/.test(name))) {
      const distribution = new Distribution(site, folder);
      if (!installed.has(distribution.name)) installed.set(distribution.name, distribution);
    }
  }
  return installed;
}

/** The distributions that provide any of these top-level modules. */
export async function providersOf(
  tops: ReadonlySet<string>,
  installed: ReadonlyMap<string, Distribution>,
): Promise<Distribution[]> {
  const providers: Distribution[] = [];
  await inSlices(installed.values(), (distribution) => {
    if (distribution.files.some(({ path }) => tops.has(topOf(path)))) providers.push(distribution);
  });
  return providers;
}
