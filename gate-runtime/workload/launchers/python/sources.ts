import { join } from 'node:path';

import {
  filesUnder,
  inSlices,
  isFolder,
  namesIn,
  staysWithin,
  textOf,
} from '../../../../src/core/platform/disk.js';
import { isPrivate } from '../../sources/selection.js';

const IMPORT = /(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import\b|import[ \t]+([\w., \t]+))/gm;
const BY_NAME = /\b(?:import_module|__import__)\(\s*(?:["'](\w+)[\w.]*["'])?/g;
const MODULE = /^(\w+)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))$/;

/** The top-level name under which a file on the import path is imported. */
export function topOf(path: string): string {
  return /^[^./]*/.exec(path)?.[0] ?? '';
}

/** The files of a top-level module or package in someone's checkout, relative to `root`. */
export function moduleFiles(root: string, top: string): string[] {
  const single = namesIn(root).filter((name) => MODULE.exec(name)?.[1] === top);
  const folder = join(root, top);
  const skip = (name: string): boolean =>
    isPrivate(name) || name === '__pycache__' || name === 'node_modules';
  const inside = isFolder(folder) ? filesUnder(folder, skip) : [];
  // A folder with no __init__.py may be a namespace package, or just data of the same name.
  const isPackage = inside.includes('__init__.py');
  const files = inside.filter((path) => isPackage || path.endsWith('.py'));
  return [...single, ...files.map((path) => `${top}/${path}`)].filter((path) =>
    staysWithin(root, join(root, path)),
  );
}

/** The file that runs for a dotted name: with `-m` a package's `__main__`, else its `__init__`. */
export function moduleCandidates(name: string, asMain: boolean): string[] {
  const path = name.replaceAll('.', '/');
  return [`${path}/${asMain ? '__main__' : '__init__'}.py`, `${path}.py`];
}

export interface PythonImports {
  readonly files: ReadonlySet<string>;
  /** Top-level names that were imported and that `filesOf` didn't have. */
  readonly foreign: ReadonlySet<string>;
  /** Whether some import's name is only known at run time. */
  readonly computed: boolean;
}

/** Follows imports from some files under `root`, one whole top-level package at a time. */
export async function traceModules(
  root: string,
  starts: readonly string[],
  filesOf: (top: string) => readonly string[],
): Promise<PythonImports> {
  const files = new Set(starts);
  const seen = new Set<string>();
  const foreign = new Set<string>();
  let computed = false;
  await inSlices(files, (path) => {
    if (!path.endsWith('.py') && path !== starts[0]) return;
    const text = textOf(join(root, path));
    const byName = [...text.matchAll(BY_NAME)].map(([, top]) => top);
    computed ||= byName.includes(undefined);
    const stated = [...text.matchAll(IMPORT)].flatMap(([, from, list = '']) =>
      from === undefined ? list.split(',').map((item) => /\w+/.exec(item)?.[0]) : [from],
    );
    for (const top of [...stated, ...byName]) {
      if (top === undefined || seen.has(top)) continue;
      seen.add(top);
      const own = filesOf(top);
      if (own.length === 0) foreign.add(top);
      for (const file of own) files.add(file);
    }
  });
  return { files, foreign, computed };
}
