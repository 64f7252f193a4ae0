import { chmodSync, cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { parse as parseJsonc } from 'jsonc-parser';
import { parse as parseToml } from 'smol-toml';
import { onTestFinished } from 'vitest';

import { ROOT, scratch, User } from './cli.js';
import { outcomeOf } from './gate-process.js';

interface Entry {
  command: string;
  args?: string[];
  env?: Record<string, string>;
}

/** Someone with MCP clients. Their account's home is a scratch folder, and `cwd` is a project. */
export class EditorUser extends User {
  readonly account = scratch();
  readonly server = join(scratch(), 'notes.mjs');
  readonly notes = this.path('notes');

  constructor() {
    super();
    const unset = { XDG_CONFIG_HOME: '', CLAUDE_CONFIG_DIR: '', CODEX_HOME: '' };
    Object.assign(this.env, { HOME: this.account, ...unset });
    cpSync(join(ROOT, 'test/support/servers/notes.mjs'), this.server);
    chmodSync(this.server, 0o755);
    mkdirSync(this.notes);
  }

  save(path: string, text: string) {
    mkdirSync(dirname(path), { recursive: true });
    const places = { SERVER: this.server, NOTES: this.notes, PROJECT: this.cwd };
    writeFileSync(
      path,
      text.replace(/@(SERVER|NOTES|PROJECT)@/g, (_, name: keyof typeof places) => places[name]),
    );
    return path;
  }

  saveServers(mcpServers: object) {
    return this.save(this.path('.mcp.json'), JSON.stringify({ mcpServers }, null, 2));
  }

  entry(path: string, name: string): Entry {
    const text = readFileSync(path, 'utf8').replace(/^\uFEFF/, '');
    const all = path.endsWith('.toml') ? parseToml(text) : parseJsonc(text);
    const { mcpServers, servers, mcp_servers: tables } = all.projects?.[this.cwd] ?? all;
    return (mcpServers ?? servers ?? tables)[name];
  }

  /** Stands in for a client: the SDK's, which starts an entry as written and fills in nothing. */
  async start(path: string, name: string, more: Record<string, string> = {}) {
    const { command, args, env } = this.entry(path, name);
    const launch = { command, args, cwd: this.cwd, env: { HOME: this.account, ...more, ...env } };
    const client = new Client({ name: 'editor', version: '1' });
    onTestFinished(() => client.close());
    await client.connect(new StdioClientTransport({ ...launch, stderr: 'ignore' }));
    const call = async (tool: string, given: object = {}) => {
      const { text, message } = await outcomeOf(client, tool, given);
      return text ?? message;
    };
    return { call, close: () => client.close() };
  }
}
