import { once } from 'node:events';
import { createInterface } from 'node:readline';

import { Client as NewerClient } from '@modelcontextprotocol/client';
import { StdioClientTransport as NewerTransport } from '@modelcontextprotocol/client/stdio';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import * as types from '@modelcontextprotocol/sdk/types.js';
import { onTestFinished } from 'vitest';

import { BIN, type User } from './cli.js';

/* Real MCP clients, on a server directly or on `acle connect`. */

/** The two lines of the official SDK. `2 auto` tries the stateless era first. */
export type Line = '1' | '2' | '2 auto';

const INFO = { name: 'test', version: '1' };

/** What a capable client answers when its server asks. */
const ANSWERS = [
  [
    types.CreateMessageRequestSchema,
    { role: 'assistant', model: 'm', content: { type: 'text', text: 'sampled' } },
  ],
  [types.ElicitRequestSchema, { action: 'accept', content: { name: 'elicited' } }],
  [types.ListRootsRequestSchema, { roots: [{ uri: 'file:///rooted', name: 'root' }] }],
] as const;

/** A connected client, which closes with the test. Both lines have the methods of the first. */
export async function sdkClient(line: Line, user: User, argv: string[], capable = false) {
  const [command, ...args] = argv;
  const launch = { command, args, cwd: user.cwd, env: user.env, stderr: 'pipe' as const };
  const capabilities = capable ? { sampling: {}, elicitation: {}, roots: {} } : {};
  const versionNegotiation = { mode: line === '2 auto' ? 'auto' : 'legacy' } as const;
  const client = (
    line === '1'
      ? new Client(INFO, { capabilities })
      : new NewerClient(INFO, { capabilities, versionNegotiation })
  ) as Client;
  for (const [schema, answer] of capable ? ANSWERS : []) {
    const method = line === '1' ? schema : schema.shape.method.value;
    client.setRequestHandler(method as never, () => answer as never);
  }
  const transport = line === '1' ? new StdioClientTransport(launch) : new NewerTransport(launch);
  let printed = '';
  transport.stderr?.on('data', (chunk) => (printed += chunk));
  onTestFinished(() => client.close());
  await client.connect(transport as StdioClientTransport).catch((error) => {
    throw new Error(`${error}\n${printed}`);
  });
  return Object.assign(client, { printed: () => printed });
}

/** Runs `manifest init` and `sign`, and gives the command line of `acle connect` for the target. */
export async function gated(user: User, target: string[], declarations: string[] = []) {
  await user.must(['manifest', 'init', '--force', ...declarations, ...target]);
  await user.must(['manifest', 'sign', 'manifest.json']);
  return [process.execPath, BIN, 'connect', '--manifest', 'manifest.json', ...target];
}

/** Starts a command that listens, and gives the URL that it prints. */
export async function listening(user: User, args: string[], env?: Record<string, string>) {
  const running = user.run(args, { env });
  const stop = async (signal: NodeJS.Signals = 'SIGTERM') => (running.kill(signal), running);
  const failed = running.then(({ stderr }) => Promise.reject(new Error(stderr)));
  const [url] = await Promise.race([once(createInterface(running.stdout), 'line'), failed]);
  return { url: url as string, stop };
}

/** A result as the server gave it: without the receipt, which is all that acle adds. */
export function withoutReceipt({ _meta, ...result }: Record<string, unknown>) {
  const rest = Object.entries(_meta ?? {}).filter(([key]) => key !== 'acle/receipt');
  return rest.length > 0 ? { ...result, _meta: Object.fromEntries(rest) } : result;
}

export type Calls = [name: string, args?: Record<string, unknown>][];

/** All that a client sees of a server: its greeting, its lists and the results of these calls. */
export async function survey(client: Client, calls: Calls) {
  const capabilities = client.getServerCapabilities();
  const results = [];
  const lists = {
    tools: (await client.listTools()).tools,
    prompts: capabilities?.prompts && (await client.listPrompts()).prompts,
    resources: capabilities?.resources && (await client.listResources()).resources,
    templates: capabilities?.resources && (await client.listResourceTemplates().catch(String)),
  };
  for (const [name, args] of calls) {
    results.push(withoutReceipt(await client.callTool({ name, arguments: args })));
  }
  const about = [client.getServerVersion(), client.getInstructions()];
  return { capabilities, about, ...lists, results };
}

/** How often each real server is launched through acle. */
export const LAUNCHES = Number(process.env.LAUNCHES ?? 1);
