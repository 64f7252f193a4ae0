import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';
import { readdirSync } from 'node:fs';

import { orUndefined } from '../../src/core/errors/errors.js';
import { entryAt, textAt } from './paths.js';

/** What git runs, or takes programs from, in a repository's own folder. */
export const GIT_CONTROLS = ['config', 'config.worktree', 'commondir', 'hooks'];
/** The entries whose arrival can turn a folder into a repository. */
export const GIT_MARKS = ['HEAD', 'objects', 'refs', 'commondir'];

/** What `git init`, `git clone` and everyday `git config` set. None of these names a program. */
const PLAIN_SETTING = new RegExp(
  '^(core\\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks' +
    '|precomposeunicode|autocrlf|safecrlf|eol|quotepath|worktree|sparsecheckout(cone)?)' +
    '|remote\\.((push)?url|fetch|push|pushdefault|prune|mirror|tagopt|promisor|partialclonefilter)' +
    '|branch\\.((push)?remote|merge|rebase|description|autosetup\\w+)|submodule\\.(url|active)' +
    '|user\\.(name|email|signingkey)|(commit|tag)\\.gpgsign|init\\.defaultbranch|gc\\.auto' +
    '|pull\\.(rebase|ff)|push\\.(default|autosetupremote|followtags)|fetch\\.prune(tags)?' +
    '|merge\\.(ff|conflictstyle)|rebase\\.auto\\w+|diff\\.(renames|algorithm)|rerere\\.enabled' +
    '|(advice|color|status|index)\\.\\w+|lfs\\.repositoryformatversion' +
    '|extensions\\.(objectformat|refstorage|worktreeconfig))$',
);
const MAX_CONFIGS = 50;

/** Whether git would take this for a repository's own folder, a submodule's or a worktree's. */
export function isGitFolder(folder: string): boolean {
  const has = (name: string): boolean => entryAt(join(folder, name)) !== undefined;
  if (basename(folder) === '.git') return true;
  return (has('objects') && has('refs')) || (has('HEAD') && has('commondir'));
}

/** The folder that a `.git` file or a `commondir` file sends git to. */
export function gitPointer(file: string): string | undefined {
  if (!['.git', 'commondir'].includes(basename(file))) return undefined;
  const target = textAt(file)?.replace(/^gitdir: |[\r\n]+$/g, '');
  if (target === undefined) return undefined;
  return target.startsWith('/') ? target : `${dirname(file)}/${target}`;
}

/** Whether one of the {@link GIT_CONTROLS} is as git makes it for a new repository. */
export function runsNothing(path: string): boolean {
  if (basename(path) === 'hooks') {
    return orUndefined(() => readdirSync(path))?.every((it) => it.endsWith('.sample')) ?? false;
  }
  const text = textAt(path);
  if (text === undefined) return false;
  return settingsIn(text).every(([key, value]) => PLAIN_SETTING.test(key) && !value.includes('::'));
}

/** The settings files that git reads for a work tree, and the hooks that they name. */
export function namedByGit(workTree: string, gitFolder: string): string[] {
  const common = gitPointer(join(gitFolder, 'commondir')) ?? gitFolder;
  const configs = new Set([
    ...[join(homedir(), '.gitconfig'), join(homedir(), '.config', 'git', 'config')],
    ...[join(common, 'config'), join(gitFolder, 'config.worktree')],
  ]);
  const named: string[] = [];
  for (const config of configs) {
    for (const [key, value] of settingsIn(textAt(config) ?? '')) {
      const path = value.replace(/^~(?=\/)/, homedir);
      if (path === '' || /^(true|false)$/.test(path)) continue;
      if (/^core\.(hookspath|fsmonitor)$/.test(key)) named.push(resolve(workTree, path));
      if (/^include(if)?\.path$/.test(key) && configs.size < MAX_CONFIGS) {
        configs.add(resolve(dirname(config), path));
        named.push(resolve(dirname(config), path));
      }
    }
  }
  return named;
}

/** Each `section.key`, without its subsection. A line that git may read otherwise has no key. */
function settingsIn(text: string): [key: string, value: string][] {
  let section = '';
  return text.split(/\r?\n/).flatMap((line): [string, string][] => {
    const header = /^\s*\[([\w-]+)(?: +"(?:[^"\\]|\\.)*")?\]/.exec(line);
    section = header?.[1] ?? section;
    const rest = line.slice(header?.[0].length).trim();
    if (/^([#;]|$)/.test(rest)) return [];
    const [, key, written = ''] = /^([\w-]+)\s*(?:=(.*))?$/.exec(rest) ?? [];
    if (key === undefined || rest.endsWith('\\')) return [['', '']];
    const value = written.replace(/"([^"]*)"|[#;].*/g, '$1').trim();
    return [[`${section}.${key}`.toLowerCase(), value]];
  });
}
