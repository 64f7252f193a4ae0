import { EMPTY_PATH } from './route.js';
import type { Server } from './server.js';

const NAME = /(^|\/)mcp[-_]server[-_]fetch(\[|[@=<>~]|$)/;

/**
 * Where it finds npm, the official fetch server runs `npm install` in its own code for each HTML
 * page, and that code is read-only under acle. Where it finds none, it reads the page in Python.
 */
export function variablesForFetch({ command }: Server): string[] {
  return command.some(({ value }) => NAME.test(value)) ? [EMPTY_PATH] : [];
}
