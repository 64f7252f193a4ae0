import { basename, dirname, join, resolve } from 'node:path';

import {
  commonFolder,
  isFile,
  realPath,
  relativePath,
  statOf,
  staysWithin,
  textOf,
} from '../../../../src/core/platform/disk.js';
import { quote } from '../../../../src/core/text/text.js';
import { PACKAGE, type Program, type WorkloadOptions } from '../../sources/program.js';
import { selectCode } from '../../sources/selection.js';
import { findScript, unsupported } from '../executable.js';
import { nodeFiles } from '../node/files.js';
import { nodeNeeds } from '../node/program.js';
import { pythonSources } from '../python/program.js';

const JAVASCRIPT = /\.[cm]?[jt]s$/;
const SCRIPT = /\.((ba|z)?sh|p[lm]|rb|php|lua|awk|jq)$/;
const CODE = /\.(py|jar|dll|wasm)$/;

/** A wrapper that hands its arguments to an interpreter, as in `exec node "$@"`. */
const RUNS_ARGUMENT = /\b(node|bun|ruby|perl|php)"?( +-[\w=-]+)* +"?\$\{?[@*1]/;

function isCode(file: string): boolean {
  return isFile(file) && [JAVASCRIPT, SCRIPT, CODE].some((kind) => kind.test(file));
}

/** `sh script`, or any interpreter whose packages acle doesn't know. */
export function scriptProgram(
  path: string,
  words: readonly string[],
  { cwd, log }: WorkloadOptions,
): Program {
  const name = basename(path);
  const at = words.findIndex((word) => !word.startsWith('-'));
  const flags = words.slice(0, at);
  const inline = name.endsWith('sh') ? /^-\w*[cs]/ : /^-\w*[eEr]/;
  if (at < 0 || flags.some((flag) => inline.test(flag))) {
    const instead = 'Give the server\'s own command after "--", or put the code in a file.';
    throw unsupported(`what ${name} runs without a script`, instead);
  }
  const entry = findScript(words[at] ?? '', cwd);
  const args = words.slice(at + 1);
  const fileAt = (word: string): string => realPath(resolve(cwd, word)) ?? '';
  const handed = RUNS_ARGUMENT.test(textOf(entry))
    ? args.findIndex((it) => !it.startsWith('-'))
    : -1;
  const script = [args[handed] ?? ''].map(fileAt).filter(isCode);
  return {
    entry,
    draft: async (leaveOut) => {
      const others = args.map(fileAt).filter((file) => isCode(file) && !script.includes(file));
      const unpinned = ['the programs that it starts', ...others.map((it) => quote(it, 400))];
      log.warn(`${quote(basename(entry))} is pinned. Not pinned: ${unpinned.join(', ')}.`);
      const named = [...namedFiles(entry), ...script];
      const sources = named.map(async (file) => {
        if (JAVASCRIPT.test(file)) return nodeFiles(file, [], leaveOut, log);
        return file.endsWith('.py')
          ? pythonSources({ entry: file, importRoot: dirname(file) })
          : [];
      });
      const all = [...named, ...(await Promise.all(sources)).flat()];
      const files = selectCode(all, entry, leaveOut, log);
      const root = commonFolder(dirname(entry), files);
      return { files: files.map((file) => relativePath(root, file)), about: {} };
    },
    runtime: async (code) => {
      const listed = (file: string): boolean => code.files.includes(relativePath(code.root, file));
      const starts = [...namedFiles(entry), ...script].filter(
        (it) => JAVASCRIPT.test(it) && listed(it),
      );
      const inCopy = (copy: string, file: string): string =>
        join(copy, PACKAGE, relativePath(code.root, file));
      const pinned = script.find(listed);
      return {
        ...(starts.length > 0 ? await nodeNeeds(code, starts, []) : { dependencies: [] }),
        interpreter: { name, version: '(no version)', path },
        argv: (copy) => [
          path,
          ...flags,
          inCopy(copy, entry),
          ...(pinned ? args.with(handed, inCopy(copy, pinned)) : args),
        ],
      };
    },
  };
}

/** The script, and the code that it names by a path from its own folder. */
function namedFiles(entry: string): Set<string> {
  const files = new Set([entry]);
  const project = resolve(entry, '../..');
  for (const script of files) {
    if (script !== entry && !SCRIPT.test(script)) continue;
    for (const word of new Set(textOf(script).match(/\$?[\w@./-]+/g))) {
      const file = resolve(dirname(script), `./${word.replace(/^\$\w+/, '')}`);
      if (!staysWithin(project, file) || /(^|\/)(node_modules|\.?venv)\//.test(word)) continue;
      const runs = ((statOf(file)?.mode ?? 0) & 0o111) !== 0 && !basename(file).includes('.');
      if (runs || isCode(file)) files.add(file);
    }
  }
  return files;
}
