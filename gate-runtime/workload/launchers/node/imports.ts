import { isBuiltin } from 'node:module';
import { dirname, resolve } from 'node:path';

import { inSlices, isFile, textOf } from '../../../../src/core/platform/disk.js';
import { NODE_SOURCE } from '../../sources/selection.js';

// A pattern, where a parser would refuse TypeScript or new syntax. A false match costs little:
// it counts only if such a file or package exists.
const IMPORT = /\b(?:from|import|require|resolve)\s*(?:\(\s*)?["'`]([^"'`\n]{1,300})["'`]/g;
const ASSET = /\bURL\(\s*["'`]([^"'`\n]{1,300})["'`]\s*,\s*import\.meta\.url/g;
const BESIDE = /(?:__dirname|import\.meta\.dirname)\s*,\s*["'`]([^"'`\n]{1,300})["'`]\s*\)/g;
const COMPUTED = /\b(?:import|require)\(\s*(?:[^"'`\s)]|`[^`\n]{0,300}\$\{)/;
const ENDINGS = ['', '.js', '.json', '.node', '.ts', '/index.js', '/index.ts'];

export interface Imports {
  /** The starting files and all that they import by a relative path. */
  readonly files: ReadonlySet<string>;
  /** Other files that they name by a path from their own folder. */
  readonly assets: ReadonlySet<string>;
  /** The packages that they import, each with a folder that it is imported from. */
  readonly packages: readonly { readonly name: string; readonly from: string }[];
  /** Whether some import's name is only known at run time. */
  readonly computed: boolean;
}

/** Follows imports from some files, through those that `admits` lets in. */
export async function traceImports(
  starts: readonly string[],
  admits: (file: string) => boolean,
): Promise<Imports> {
  const files = new Set(starts);
  const assets = new Set<string>();
  const packages = new Map<string, Imports['packages'][number]>();
  let computed = false;
  await inSlices(files, (file) => {
    if (!NODE_SOURCE.test(file) && !starts.includes(file)) return;
    const [text, from] = [textOf(file), dirname(file)];
    computed ||= COMPUTED.test(text);
    for (const [, specifier = ''] of text.matchAll(IMPORT)) {
      const name = packageName(specifier);
      if (name !== undefined) packages.set(`${from}\0${name}`, { name, from });
      const found = specifier.startsWith('.') ? resolveFile(resolve(from, specifier)) : undefined;
      if (found !== undefined && admits(found)) files.add(found);
    }
    for (const [, path = ''] of [...text.matchAll(ASSET), ...text.matchAll(BESIDE)]) {
      const found = resolve(from, `./${path}`);
      if (isFile(found) && admits(found)) (NODE_SOURCE.test(found) ? files : assets).add(found);
    }
  });
  return { files, assets, packages: [...packages.values()], computed };
}

/** The package that a specifier such as `@scope/name/sub.js` names, if it names one. */
export function packageName(specifier: string): string | undefined {
  if (isBuiltin(specifier)) return undefined;
  return /^((?:@\w[\w.~-]*\/)?\w[\w.~-]*)(?:\/|$)/.exec(specifier)?.[1];
}

/** As `require` would complete a path, or a TypeScript loader. */
export function resolveFile(path: string): string | undefined {
  return [...ENDINGS.map((ending) => path + ending), path.replace(/js$/, 'ts')].find(isFile);
}
