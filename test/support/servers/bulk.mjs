// An MCP server that is as large or loud as it is asked to be. Its argument is how many
// more tools it lists.
import { once } from 'node:events';
import { createInterface } from 'node:readline';

process.stdout.setMaxListeners(0);

const text = (value) => ({ content: [{ type: 'text', text: value }] });
const TOOLS = {
  ping: () => text('pong'),
  say: ({ bytes }) => text('a note '.repeat(bytes / 7)),
  nest: ({ depth }) => ({
    content: [],
    _meta: { a: JSON.parse('['.repeat(depth) + ']'.repeat(depth)) },
  }),
  shout: ({ lines }) => (process.stdout.write('{x\n'.repeat(lines)), text('done')),
  mirror: (args) => ({ content: [], structuredContent: args }),
  async chatter({ events, bytes }, { progressToken } = {}) {
    for (let progress = 1; progress <= events; progress += 1) {
      const params = { progressToken, progress, message: 'a note '.repeat(bytes / 7) };
      const line = JSON.stringify({ jsonrpc: '2.0', method: 'notifications/progress', params });
      if (!process.stdout.write(`${line}\n`)) await once(process.stdout, 'drain');
    }
    return text('done');
  },
};
const more = Array.from({ length: Number(process.argv[2] ?? 0) }, (_, n) => `tool_${n}`);
const properties = {
  rows: { type: 'array', items: { type: 'object' } },
  text: { type: 'string' },
  // Its lookahead keeps it from the linear matcher, and some texts take it for ever.
  word: { type: 'string', pattern: '^(?=a)(a+)+$' },
};
const tools = [...Object.keys(TOOLS), ...more].map((name) => ({
  name,
  inputSchema: { type: 'object', properties },
  annotations: { readOnlyHint: true },
}));

const METHODS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {} },
    serverInfo: { name: 'bulk', version: '1.0.0' },
  }),
  'tools/list': () => ({ tools }),
  'tools/call': ({ name, arguments: args, _meta }) => (TOOLS[name] ?? TOOLS.ping)(args, _meta),
};

createInterface({ input: process.stdin }).on('line', async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const answer = METHODS[method]
    ? { result: await METHODS[method](params) }
    : { error: { code: -32601, message: 'Method not found' } };
  console.log(JSON.stringify({ jsonrpc: '2.0', id, ...answer }));
});
