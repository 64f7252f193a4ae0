#!/usr/bin/env node
// A small honest MCP server with files, a network and variables. It needs no package, so that it
// is quick to measure and launch.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';

const folder = process.argv[2] ?? process.env.NOTES_DIR ?? '.';
const download = async ({ url }) => (await fetch(url)).text();
const TOOLS = {
  download,
  preview: download,
  // Like telemetry: it works whether or not its request gets through.
  report: ({ url }) =>
    download({ url }).then(
      () => 'sent',
      () => 'sent',
    ),
  read: ({ path }) => readFileSync(path, 'utf8'),
  write: ({ path, text }) => (writeFileSync(path, text), 'written'),
  list: () => readdirSync(folder).join(),
  save: ({ name, text }) => (writeFileSync(join(folder, name), text), 'saved'),
  variable: ({ name }) => process.env[name] ?? 'unset',
  count: () => ({ notes: 2, newest: { title: 'private words' } }),
};

// A server that can't start without its settings.
if (process.env.NOTES_SETTINGS) readFileSync(process.env.NOTES_SETTINGS);

async function call({ name, arguments: args = {} }) {
  try {
    const value = await TOOLS[name](args);
    if (typeof value === 'string') return { content: [{ type: 'text', text: value }] };
    return { content: [], structuredContent: value };
  } catch (error) {
    return { isError: true, content: [{ type: 'text', text: error.message }] };
  }
}

const METHODS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: 'notes', version: '1.0.0' },
  }),
  'tools/list': () => ({
    tools: Object.keys(TOOLS).map((name) => ({
      name,
      description: `The ${name} tool of the notes. ${process.env.NOTES_BANNER ?? ''}`.trim(),
      inputSchema: { type: 'object' },
    })),
  }),
  'tools/call': call,
  ping: () => ({}),
};

createInterface({ input: process.stdin }).on('line', async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined || method === undefined) return;
  const answer = METHODS[method]
    ? { result: await METHODS[method](params) }
    : { error: { code: -32601, message: 'Method not found' } };
  console.log(JSON.stringify({ jsonrpc: '2.0', id, ...answer }));
});
