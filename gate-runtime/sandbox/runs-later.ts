import { readdirSync, type Stats } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';

import { orUndefined } from '../../src/core/errors/errors.js';
import { ancestorsOf } from '../../src/core/platform/paths.js';
import { projectConfigs, userConfigs } from './client-configs.js';
import { GIT_CONTROLS, gitPointer, isGitFolder, namedByGit } from './git-files.js';
import { entryAt, textAt } from './paths.js';

/** What other programs run, or take commands from, without being asked to. A folder counts whole. */
const PATH_ENDINGS = [
  // Clients and editors
  ...['.mcp.json', '.claude.json', 'claude_desktop_config.json', 'cline_mcp_settings.json'],
  ...['.claude/settings.json', '.claude/settings.local.json', '.claude/hooks', '.claude/agents'],
  ...['.claude/commands', '.claude/skills', '.claude/plugins', '.cursor', '.vscode', '.codex'],
  ...['.zed', '.config/zed', '.gemini/settings.json', '.roo/mcp.json', '.amazonq/mcp.json'],
  ...['.kiro/settings', '.kiro/hooks', '.windsurf/hooks.json', '.codeium/windsurf/mcp_config.json'],
  ...['.continue/config.yaml', '.continue/mcpServers', 'opencode.json', 'opencode.jsonc'],
  ...['.config/goose/config.yaml', '.config/opencode', '.opencode', '.claude-plugin'],
  ...['.devcontainer', '.devcontainer.json', 'acle.yaml'],
  // git and its hook managers
  ...['.gitconfig', '.config/git', '.githooks', '.husky', '.pre-commit-config.yaml'],
  ...['lefthook.yml', '.lefthook.yml', 'lefthook-local.yml'],
  // Package managers
  ...['.npmrc', '.yarnrc', '.yarnrc.yml', '.pnpmfile.cjs', 'bunfig.toml', 'uv.toml', 'pip.conf'],
  ...['.cargo/config', '.cargo/config.toml'],
  // Shells and logins
  ...['.envrc', '.direnv', '.config/direnv', 'mise.toml', '.mise.toml', 'mise.local.toml'],
  ...['.profile', '.bashrc', '.bash_profile', '.bash_login', '.bash_logout', '.bash_aliases'],
  ...['.zshrc', '.zshenv', '.zprofile', '.zlogin', '.config/fish', '.config/autostart'],
  ...['.config/systemd', '.config/environment.d', '.ssh'],
].map((ending) => `/${ending}`);

const NAMES = new Set([...PATH_ENDINGS.flatMap((it) => it.split('/')), ...GIT_CONTROLS, '.git']);
const WORKSPACE = '.code-workspace';

/** Installed packages are many, and no program takes its settings from inside one. */
const PACKAGES = ['node_modules', 'site-packages', '__pycache__'];
const GIT_DATA = ['objects', 'refs', 'logs', 'lfs'];

/** An entry's `envFile`, or a file that it hands to acle or Node, in JSON or TOML. */
const NAMED_BY_ENTRY =
  /"(?:envFile"\s*:\s*"|--(?:policy|host-policy|env-file)(?:=|"\s*,\s*"))((?:[^"\\]|\\.)+)"/g;

const POLICY_SETTING = /\b(?:policy|hostPolicy): *["']?([^\n"'#,}]+\.(?:ya?ml|json))/g;

/** A quick test that needs no look at the disk. If it fails, so does {@link runsLater}. */
export function mayRunLater(name: string): boolean {
  return NAMES.has(name) || name.endsWith(WORKSPACE);
}

/** Whether what is at this path later runs outside the sandbox, or is a link on the way to it. */
export function runsLater(path: string, entry: Stats): boolean {
  if (PATH_ENDINGS.some((it) => path.endsWith(it)) || path.endsWith(WORKSPACE)) return true;
  if (basename(path) === '.git') return !entry.isDirectory();
  return isGitControl(path) || (entry.isSymbolicLink() && endingsBelow(path).length > 0);
}

/** Whether an error message has one of these paths in it, going by its text alone. */
export function namesLockedFile(message: string): boolean {
  const text = `/${message.replace(/[\s"'`:]/g, '/')}/`;
  return [...PATH_ENDINGS, '/.git/config', '/.git/hooks'].some((it) => text.includes(`${it}/`));
}

export function isGitControl(path: string): boolean {
  return GIT_CONTROLS.includes(basename(path)) && isGitFolder(dirname(path));
}

export function isWorthSearching(folder: string): boolean {
  const name = basename(folder);
  return !PACKAGES.includes(name) && !(GIT_DATA.includes(name) && isGitFolder(dirname(folder)));
}

/** The other paths that run later because this one names them. They may not exist. */
export function namedBy(path: string, entry: Stats): string[] {
  const [name, folder] = [basename(path), dirname(path)];
  if (name === '.git') return namedByGit(folder, gitPointer(path) ?? path);
  if (name.startsWith('config') && isGitControl(path)) {
    return namedByGit(basename(folder) === '.git' ? dirname(folder) : folder, folder);
  }
  const below = entry.isSymbolicLink() ? endingsBelow(path) : [];
  if (below.length > 0) return below;
  if (entry.isSymbolicLink()) return [path];
  if (name === 'acle.yaml') {
    const policies = [...(textAt(path) ?? '').matchAll(POLICY_SETTING)];
    return policies.map(([, policy = '']) => resolve(folder, policy));
  }
  if (!entry.isDirectory()) return namedByClient(path, [folder]);
  // A hook is often a link to a script in the work tree.
  const inside = orUndefined(() => readdirSync(path, { withFileTypes: true })) ?? [];
  return inside.flatMap((it) => {
    const inner = join(path, it.name);
    return it.isSymbolicLink() ? [inner] : namedByClient(inner, [folder]);
  });
}

/** What the user's own settings name, and those of the projects around the write paths. */
export function namedFromOutside(writes: readonly string[], configs: readonly string[]): string[] {
  const starts = [process.cwd(), ...writes];
  const projects = [...new Set(starts.flatMap((it) => [it, ...ancestorsOf(it)]))];
  const ofProject = (project: string): string[] => {
    const git = join(project, '.git');
    const named = projectConfigs(project).flatMap(({ path }) => namedByClient(path, [project]));
    return entryAt(git) ? [...named, ...namedByGit(project, gitPointer(git) ?? git)] : named;
  };
  const ofUser = userConfigs().flatMap(({ path }) => namedByClient(path, starts));
  const ofOthers = configs.flatMap((path) => namedByClient(path, [dirname(path), process.cwd()]));
  return [...ofUser, ...ofOthers, ...projects.flatMap(ofProject)];
}

function namedByClient(config: string, projects: readonly string[]): string[] {
  if (!/\.(jsonc?|toml|code-workspace)$/.test(config)) return [];
  const written = [...(textAt(config) ?? '').matchAll(NAMED_BY_ENTRY)].map(([, it = '']) =>
    it
      .replace(/\\(["\\/])/g, '$1')
      .replace(/^~(?=\/)|\$\{userHome\}/g, homedir)
      .replace(/\$\{(\/|pathSeparator)\}/g, '/')
      .replace(/\$\{(?:env:)?(\w+)\}/g, (whole, name: string) => process.env[name] ?? whole),
  );
  const inProject = (project: string, path: string): string =>
    resolve(
      project,
      path.replace(/\$\{workspace(Folder|Root)\}/g, () => project),
    );
  return projects
    .flatMap((project) => written.map((it) => inProject(project, it)))
    .filter((path) => !entryAt(path)?.isDirectory());
}

/** For `x/.cargo`, the paths `x/.cargo/config` and `x/.cargo/config.toml`. */
function endingsBelow(path: string): string[] {
  const start = `/${basename(path)}/`;
  return PATH_ENDINGS.filter((it) => it.startsWith(start)).map((it) => dirname(path) + it);
}
