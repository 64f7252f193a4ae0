import { homedir } from 'node:os';
import { dirname, join } from 'node:path';

import { isFile, namesIn, realPath } from '../../../gate-runtime/workload/disk.js';
import { searchPath } from '../../../gate-runtime/workload/launchers/executable.js';
import type { Home } from '../../core/base/home.js';
import { quote } from '../../core/base/text.js';
import { MEMORY_VARIABLE } from './route.js';
import { type Server, skip } from './server.js';

/**
 * Unless it is told otherwise, the official memory server saves beside its own code, which is
 * read-only under acle. This is the file that it gets instead, if this entry is such a server.
 */
export function memoryFileFor(server: Server, id: string, home: Home): string | undefined {
  const word = server.command.find(({ value }) =>
    /[/-]server-memory\b|^mcp-server-memory/.test(value),
  );
  if (word === undefined || server.env.has(MEMORY_VARIABLE)) return undefined;
  const script = searchPath(word.value, { cwd: server.folder, env: process.env }) ?? word.value;
  const cache = join(homedir(), '.npm', '_npx');
  const inCache = 'node_modules/@modelcontextprotocol/server-memory/dist';
  const entry = realPath(script);
  const folders = entry ? [dirname(entry)] : namesIn(cache).map((it) => join(cache, it, inCache));
  const old = folders
    .flatMap((it) => [join(it, 'memory.jsonl'), join(it, 'memory.json')])
    .find(isFile);
  if (old === undefined) return join(`${home.root}-data`, id, 'memory.jsonl');
  const cause = `It keeps its memories beside its code, in ${quote(old, 400)}.`;
  throw skip(
    `${cause} Move that file, name it in the entry's env as ${MEMORY_VARIABLE}, and rerun.`,
  );
}
