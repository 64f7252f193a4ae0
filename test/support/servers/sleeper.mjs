// An MCP server that says when it is launched. Its arguments choose what it offers.
import { createInterface } from 'node:readline';

const has = (trait) => process.argv.includes(trait);
const send = (message) => console.log(JSON.stringify({ jsonrpc: '2.0', ...message }));
const tool = (name, description = 'A tool.') => ({
  name,
  description,
  inputSchema: { type: 'object' },
});
const heard = {};

console.error('sleeper is launched');
if (has('crashes')) process.exit(1);

const METHODS = {
  initialize: (params) => ({
    protocolVersion: has('old') ? '2025-03-26' : (heard.greeting = params).protocolVersion,
    capabilities: {
      tools: {},
      ...((has('resources') || has('no-resources')) && { resources: {} }),
      ...(has('experimental') && { experimental: { channel: {} } }),
    },
    serverInfo: { name: 'sleeper', version: '1.0.0' },
    instructions: 'Sleep well.',
  }),
  'tools/list': () => ({
    tools: [tool('heard'), tool('other', has('drifts') ? 'Changed.' : undefined)],
  }),
  'tools/call': () => ({ content: [{ type: 'text', text: JSON.stringify(heard) }] }),
  ...(has('logs') && { 'logging/setLevel': ({ level }) => ((heard.level = level), {}) }),
  ...(has('resources') && { 'resources/list': () => ({ resources: [{ name: 'a', uri: 'a:a' }] }) }),
  ...(has('no-resources') && { 'resources/list': () => ({ resources: [] }) }),
};

createInterface({ input: process.stdin }).on('line', (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined || has('hangs')) return;
  if (METHODS[method]) send({ id, result: METHODS[method](params) });
  else send({ id, error: { code: -32601, message: 'Method not found' } });
});
