import { basename, dirname, join } from 'node:path';

import { jsonOf } from '../../../../src/core/platform/disk.js';
import type { Code, Runtime } from '../../sources/program.js';
import { NODE_SOURCE } from '../../sources/selection.js';
import { scopeOf } from './files.js';
import { type Imports, traceImports } from './imports.js';
import { declaredPackages, packageClosure } from './packages.js';

type Needs = Required<
  Pick<Runtime, 'dependencies' | 'dependencyLinks' | 'links' | 'texts' | 'wiring'>
>;

/** The packages that JavaScript code declares or imports, and how its copy finds them. */
export async function nodeNeeds(
  { root, files }: Code,
  starts: readonly string[],
  alsoWanted: Imports['packages'],
): Promise<Needs> {
  const listed = new Set(files.map((path) => join(root, path)));
  const admits = (file: string): boolean => listed.has(file);
  const descriptors = [...listed].filter(
    (file) =>
      basename(file) === 'package.json' &&
      (dirname(file) === root || starts.some((start) => scopeOf(start) === dirname(file))),
  );
  const declared = descriptors.flatMap((file) => declaredPackages(dirname(file), jsonOf(file)));
  let imports = await traceImports(starts, admits);
  if (imports.computed && declared.length === 0) {
    const sources = [...listed].filter((file) => NODE_SOURCE.test(file));
    imports = await traceImports([...starts, ...sources], admits);
  }
  const closure = await packageClosure(root, [...declared, ...imports.packages, ...alsoWanted]);
  // A loose script is a module or not by the word of a package.json that is not among its files.
  const outer = scopeOf(join(root, 'package.json'));
  const { type } =
    outer && !admits(join(root, 'package.json')) ? jsonOf(join(outer, 'package.json')) : {};
  const scope = JSON.stringify({ type });
  return {
    ...closure,
    texts: new Map([['package.json', scope]]),
    wiring: [...closure.wiring, scope],
  };
}
