import { chmodSync, cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { ElicitRequestSchema, ListRootsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { parse as parseJsonc } from 'jsonc-parser';
import { parse as parseToml } from 'smol-toml';
import { onTestFinished } from 'vitest';

import { ROOT, scratch, User } from './cli.js';
import { outcomeOf } from './gate-process.js';

/** Answers acle's question with `session`, `always` or `no`, approves a call with `yes`, or dismisses it. */
type Answerer = (message: string) => Promise<string | undefined> | string | undefined;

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
  /** What its clients give as their roots. */
  roots: string[] | undefined;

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
  async start(path: string, name: string, more: Record<string, string> = {}, answer?: Answerer) {
    const { command: program, args: given = [], env } = this.entry(path, name);
    const [command = '', ...args] = [...this.wrapper, program, ...given];
    const launch = { command, args, cwd: this.cwd, env: { HOME: this.account, ...more, ...env } };
    const capabilities = { ...(answer && { elicitation: {} }), ...(this.roots && { roots: {} }) };
    const client = new Client({ name: 'editor', version: '1' }, { capabilities });
    const questions: string[] = [];
    if (answer) {
      client.setRequestHandler(ElicitRequestSchema, async ({ params: { message } }) => {
        questions.push(message);
        const allow = await answer(message);
        if (allow === 'yes') return { action: 'accept', content: { approve: true } };
        return allow ? { action: 'accept', content: { allow } } : { action: 'cancel' };
      });
    }
    if (this.roots) {
      const roots = this.roots.map((it) => ({ uri: pathToFileURL(it).href }));
      client.setRequestHandler(ListRootsRequestSchema, () => ({ roots }));
    }
    onTestFinished(() => client.close());
    await client.connect(new StdioClientTransport({ ...launch, stderr: 'ignore' }));
    const call = async (tool: string, given: object = {}) => {
      const { text, message } = await outcomeOf(client, tool, given);
      return text ?? message;
    };
    /** The whole result, with acle's notes. */
    const result = async (tool: string, given: Record<string, unknown> = {}) => {
      const answered = await client.callTool({ name: tool, arguments: given });
      const { content, _meta } = answered as {
        content: { text: string }[];
        _meta?: Record<string, { needs?: object[] } & string>;
      };
      const text = content.map((it) => it.text).join('\n');
      return {
        answered,
        text,
        needs: _meta?.['acle/denial']?.needs,
        receipt: _meta?.['acle/receipt'],
      };
    };
    return { call, result, questions, close: () => client.close() };
  }
}
