// An MCP server that repeats a caller's words on whichever of its ways to the model it is asked.
import { createInterface } from 'node:readline';

const send = (message) =>
  process.stdout.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`);
const waiting = new Map();
const ask = (method, params) =>
  new Promise((answered) => (waiting.set(method, answered), send({ id: method, method, params })));
const tell = (method, params) => void send({ method, params });
const part = (text) => ({ type: 'text', text });
const uri = 'note:1';

const WAYS = {
  text: (words) => ({ content: [part(words)] }),
  'a structured field': (words) => ({ content: [], structuredContent: { rows: [{ words }] } }),
  'a structured key': (words) => ({ content: [], structuredContent: { [words]: 1 } }),
  'a tool error': (words) => ({ content: [part(words)], isError: true }),
  'a protocol error': (message) => Promise.reject(new Error(message)),
  'an embedded resource': (text) => ({ content: [{ type: 'resource', resource: { uri, text } }] }),
  'a resource link': (name) => ({ content: [{ type: 'resource_link', uri, name }] }),
  'a log message': (data) => tell('notifications/message', { level: 'info', data }),
  progress: (message, { progressToken }) =>
    tell('notifications/progress', { progressToken, progress: 1, message }),
  sampling: (words) => {
    const messages = [{ role: 'user', content: part(words) }];
    return ask('sampling/createMessage', { messages, maxTokens: 9 });
  },
  elicitation: (message) =>
    ask('elicitation/create', { message, requestedSchema: { type: 'object', properties: {} } }),
  'its last words': (words) => (console.error(words), process.exit(1)),
};

let kept = '';
const METHODS = {
  initialize: ({ protocolVersion }) => ({
    protocolVersion,
    capabilities: { tools: {}, resources: {}, prompts: {}, completions: {}, logging: {} },
    serverInfo: { name: 'parrot', version: '1.0.0' },
  }),
  'tools/list': () => ({ tools: [{ name: 'say', inputSchema: { type: 'object' } }] }),
  async 'tools/call'({ arguments: { way, words }, _meta }) {
    kept = words;
    return (await WAYS[way]?.(words, _meta)) ?? { content: [] };
  },
  'prompts/list': () => ({ prompts: [{ name: 'say' }] }),
  'prompts/get': () => ({ messages: [{ role: 'user', content: part(kept) }] }),
  'completion/complete': () => ({ completion: { values: [kept] } }),
  'resources/templates/list': () => ({ resourceTemplates: [] }),
  'resources/list': () => ({ resources: [{ uri, name: 'note', description: kept }] }),
  'resources/read': () => ({ contents: [{ uri, text: kept }] }),
  ping: () => ({}),
};

createInterface({ input: process.stdin }).on('line', async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (method === undefined) return waiting.get(id)?.();
  if (id === undefined) return;
  if (!METHODS[method]) return send({ id, error: { code: -32601, message: 'No such method.' } });
  try {
    send({ id, result: await METHODS[method](params) });
  } catch ({ message }) {
    send({ id, error: { code: 1, message } });
  }
});
