import { basename, join } from 'node:path';

import { relativePath } from '../../../src/core/platform/disk.js';
import { PACKAGE, type Program, type Runtime } from '../sources/program.js';

/** A compiled server is one file. The system's shared libraries are not measured. */
export function nativeProgram(
  entry: string,
  args: readonly string[],
  env?: Runtime['env'],
): Program {
  return {
    entry,
    draft: () => Promise.resolve({ files: [basename(entry)], about: { name: basename(entry) } }),
    runtime: ({ root }) =>
      Promise.resolve({
        dependencies: [],
        env,
        argv: (copy) => [join(copy, PACKAGE, relativePath(root, entry)), ...args],
      }),
  };
}
