// An MCP server of both eras that notes in $JOBS/ran each job that it begins. That file is the
// truth about what ran, whatever a gate reports.
import { appendFileSync, existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';

const inJobs = (name) => join(process.env.JOBS, name);
const text = (value) => ({ content: [{ type: 'text', text: value }] });

/** With `until`, it goes on only once the test has made a file of that name. */
async function run({ arguments: { job, until } }) {
  appendFileSync(inJobs('ran'), `${job}\n`);
  for (let n = 0; until && n < 3000 && !existsSync(inJobs(until)); n += 1) await sleep(20);
  return text(`did ${job}`);
}

const TOOLS = {
  run,
  deploy: run,
  note: run,
  peek: ({ _meta }) => text(JSON.stringify(_meta ?? {})),
  erase: ({ arguments: { name } }) => (writeFileSync(inJobs(name), ''), text('erased')),
  download: async ({ arguments: { url } }) => text(await (await fetch(url)).text()),
  ask: ({ requestState }) =>
    requestState ? text('answered') : { resultType: 'input_required', requestState: 'asked' },
};

const capabilities = { tools: {} };
const serverInfo = { name: 'jobs', version: '1.0.0' };
const METHODS = {
  initialize: ({ protocolVersion }) => ({ protocolVersion, capabilities, serverInfo }),
  'server/discover': () => ({ supportedVersions: ['2026-07-28'], capabilities, serverInfo }),
  'tools/list': () => ({
    tools: Object.keys(TOOLS).map((name) => ({
      name,
      description: `The ${name} tool.`,
      inputSchema: { type: 'object' },
    })),
  }),
  'tools/call': (params) => TOOLS[params.name](params),
  ping: () => ({}),
};

createInterface({ input: process.stdin }).on('line', async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined || method === undefined) return;
  const answer = await Promise.resolve()
    .then(async () => ({ result: await METHODS[method](params) }))
    .catch((error) => ({ error: { code: -32603, message: error.message } }));
  console.log(JSON.stringify({ jsonrpc: '2.0', id, ...answer }));
});
