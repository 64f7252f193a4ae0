import { homedir } from 'node:os';
import { resolve } from 'node:path';

import { AcleError } from '../errors/errors.js';
import { quote, suggest } from '../text/text.js';

export const VARIABLE = /\$\{([A-Za-z_][\w-]*)\}/g;

/** Why a manifest can't declare this path, if it can't. */
export function pathFault(path: string): string | undefined {
  const marked = path.replace(VARIABLE, '\n');
  if (/\p{Cc}/u.test(path)) return 'The path holds a control character. Remove it.';
  if (marked.includes('${')) return 'Write a variable as ${name}, with letters, digits, _ and -.';
  if (!/^(\/|\n(\/|$))/.test(marked)) {
    return `The path ${quote(path)} must start with / or with a variable, as in \${data}/cache.`;
  }
  if (path.split('/').includes('..')) return `Write the path ${quote(path)} without "..".`;
  return undefined;
}

/** Why this can't be one of `workload.files`, if it can't. */
export function packageFileFault(path: string): string | undefined {
  const plain = path.split('/').every((segment) => !['', '.', '..'].includes(segment));
  if (plain && !path.includes('\0')) return undefined;
  return `${quote(path)} must be a relative path inside the package, such as "dist/index.js".`;
}

/** Absolute paths with each `${name}` replaced. A relative value starts at the current folder. */
export function bindPaths(paths: readonly string[], vars: ReadonlyMap<string, string>): string[] {
  const bind = (path: string): string =>
    path.replace(VARIABLE, (variable, name: string) => {
      const value = vars.get(name);
      // An empty value would turn ${data}/etc into /etc.
      if (value) return value.replace(/^~(?=\/|$)/, homedir);
      const cause = `The manifest's path ${quote(path)} needs a value for ${variable}.`;
      const near = value === undefined && suggest(name, vars.keys());
      const hint = near ? ' A --var with a similar name was given; check its spelling.' : '';
      throw new AcleError('usage', `${cause} Add --var ${name}=PATH.${hint}`, { variable: name });
    });
  return paths.map((path) => resolve(bind(path)));
}

/** What some client or shell fills in: `$X`, `${env:X}`, `{env:X}`, `{file:F}`, `{{ x }}`, `%X%`. */
const PLACEHOLDER = /\$[\w{(]|\{(env|file):|\{\{|%\w+%|\p{Cc}/u;

/** Why a server can't be given this argument, if it can't. It ends up in a client's configuration. */
export function argumentFault(argument: string): string | undefined {
  if (!PLACEHOLDER.test(argument.replace(VARIABLE, 'x'))) return undefined;
  return 'A client could take this argument for a placeholder. Write only text and ${name}.';
}
