import { homedir } from 'node:os';
import { join } from 'node:path';

/** A file in which an MCP client lists the servers that it starts. It may not exist. */
export interface ClientConfig {
  readonly client: string;
  readonly path: string;
  readonly scope: 'user' | 'project';
}

export interface Account {
  readonly home: string;
  readonly env: NodeJS.ProcessEnv;
  readonly platform: NodeJS.Platform;
}

export function userConfigs(
  account: Account = { home: homedir(), env: process.env, platform: process.platform },
): ClientConfig[] {
  const { home, env } = account;
  const settings = settingsFolder(account);
  const xdg = env['XDG_CONFIG_HOME'] || join(home, '.config');
  const isWindows = account.platform === 'win32';
  return configs('user', [
    ['Claude Desktop', join(settings, 'Claude', 'claude_desktop_config.json')],
    ['Claude Code', join(env['CLAUDE_CONFIG_DIR'] || home, '.claude.json')],
    ['Cursor', join(home, '.cursor', 'mcp.json')],
    ['VS Code', join(settings, 'Code', 'User', 'mcp.json')],
    ['VS Code', join(settings, 'Code', 'User', 'settings.json')],
    ['Codex', join(env['CODEX_HOME'] || join(home, '.codex'), 'config.toml')],
    ['Gemini CLI', join(home, '.gemini', 'settings.json')],
    ['Windsurf', join(home, '.codeium', 'windsurf', 'mcp_config.json')],
    ['Zed', isWindows ? join(settings, 'Zed', 'settings.json') : join(xdg, 'zed', 'settings.json')],
    ['opencode', join(xdg, 'opencode', 'opencode.json')],
    ['opencode', join(xdg, 'opencode', 'opencode.jsonc')],
    [
      'Goose',
      join(isWindows ? join(settings, 'Block/goose/config') : join(xdg, 'goose'), 'config.yaml'),
    ],
    ['Continue', join(home, '.continue', 'config.yaml')],
  ]);
}

export function projectConfigs(project: string): ClientConfig[] {
  return configs('project', [
    ['Claude Code', join(project, '.mcp.json')],
    ['Cursor', join(project, '.cursor', 'mcp.json')],
    ['VS Code', join(project, '.vscode', 'mcp.json')],
    ['Codex', join(project, '.codex', 'config.toml')],
    ['Gemini CLI', join(project, '.gemini', 'settings.json')],
    ['Zed', join(project, '.zed', 'settings.json')],
    ['opencode', join(project, 'opencode.json')],
    ['opencode', join(project, 'opencode.jsonc')],
  ]);
}

function configs(
  scope: ClientConfig['scope'],
  rows: [client: string, path: string][],
): ClientConfig[] {
  return rows.map(([client, path]) => ({ client, path, scope }));
}

function settingsFolder({ home, env, platform }: Account): string {
  if (platform === 'darwin') return join(home, 'Library', 'Application Support');
  if (platform === 'win32') return env['APPDATA'] || join(home, 'AppData', 'Roaming');
  return env['XDG_CONFIG_HOME'] || join(home, '.config');
}
