import { basename } from 'node:path';

import { orUndefined } from '../../src/core/errors/errors.js';
import { NPX } from './launchers/node/npx.js';
import { readOptions } from './launchers/options.js';
import { readUvLine } from './launchers/python/uv-flags.js';

/** How many words after a command's first are its launcher's flags, or name what that runs. */
export function launcherWordsIn([program = '', ...words]: readonly string[]): number {
  const name = basename(program);
  const line = orUndefined(() => {
    if (name === 'npx') return readOptions(words, NPX);
    return name === 'uv' || name === 'uvx' ? readUvLine(name, words) : undefined;
  });
  return line ? words.length - line.args.length : 0;
}
