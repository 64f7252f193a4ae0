import { basename, dirname, resolve } from 'node:path';

import { AcleError } from '../../../src/core/base/errors.js';
import { quote } from '../../../src/core/base/text.js';
import type { DeclaredWorkload } from '../../../src/core/manifest/format.js';
import { realPath } from '../disk.js';
import type { Program, Surroundings } from '../program.js';
import { findExecutable, headOf, unsupported } from './executable.js';
import { nativeProgram } from './native.js';
import { nodeProgram } from './node/program.js';

/** Works out what a command line runs. `signed` is absent while a manifest is being drafted. */
export async function findProgram(
  command: readonly string[],
  surroundings: Surroundings,
  signed: DeclaredWorkload | undefined,
): Promise<Program> {
  const [word, ...args] = command;
  if (!word) throw new AcleError('usage', 'Give the command that starts the server after "--".');
  const path = await findExecutable(word, surroundings);
  const real = realPath(path) ?? path;
  if (/^node(js)?$/.test(basename(real))) return nodeProgram(real, args, surroundings);
  const head = headOf(real);
  if (!head.startsWith('#!')) return nativeProgram(real, args);
  const words = (head.split('\n')[0] ?? '').slice(2).trim().split(/\s+/);
  if (basename(words[0] ?? '') !== 'env')
    throw unsupported(quote(resolve(dirname(real))), 'Use node.');
  return findProgram([...words.slice(1), real, ...args], surroundings, signed);
}
