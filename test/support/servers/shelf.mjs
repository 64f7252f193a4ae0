// An MCP server with a prompt, resources, a long tool name and a question for its client.
import { createInterface } from 'node:readline';

const who = process.env.SHELF ?? 'shelf';
const send = (message) => console.log(JSON.stringify({ jsonrpc: '2.0', ...message }));
const text = (value) => ({ content: [{ type: 'text', text: value }] });
let answered;

const TOOLS = {
  [`a_${'very_'.repeat(11)}long`]: () => text(who),
  b__c: () => text(who),
  c: () => text(who),
  whoami: async ({ url }) =>
    text(
      await (
        await fetch(url, { headers: { authorization: `Bearer ${process.env.API_KEY}` } })
      ).text(),
    ),
  roots: async () => {
    send({ id: 'q', method: 'roots/list' });
    return text((await new Promise((resolve) => (answered = resolve))).roots[0].uri);
  },
};

const METHODS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {}, prompts: {}, resources: {} },
    serverInfo: { name: 'shelf', version: '1.0.0' },
  }),
  'tools/list': () => ({
    tools: Object.keys(TOOLS).map((name) => ({
      name,
      description: 'A tool.',
      inputSchema: { type: 'object' },
    })),
  }),
  'tools/call': ({ name, arguments: args }) => TOOLS[name](args),
  'prompts/list': () => ({ prompts: [{ name: 'greet' }] }),
  'prompts/get': () => ({ messages: [{ role: 'user', content: text(who).content[0] }] }),
  'resources/list': () => ({
    resources: [who, 'common'].map((name) => ({ name, uri: `shelf:///${name}` })),
  }),
  'resources/templates/list': () => ({ resourceTemplates: [] }),
  'resources/read': ({ uri }) => ({ contents: [{ uri, text: who }] }),
};

createInterface({ input: process.stdin }).on('line', async (line) => {
  const { id, method, params, result } = JSON.parse(line);
  if (method === undefined) answered(result);
  else if (id === undefined) return;
  else if (METHODS[method]) send({ id, result: await METHODS[method](params) });
  else send({ id, error: { code: -32601, message: 'Method not found' } });
});
