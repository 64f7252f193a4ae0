// An MCP server on stdio to try the example policies on. It has no dependencies, and its files,
// issues, orders and pods are sample data held in memory.
import { createInterface } from 'node:readline';

const FILES = {
  '/srv/docs/plan.md': '# Plan\n\nShip the importer in March. Then retire the old one.\n',
  '/srv/docs/risks.md': '# Risks\n\nThe importer has no test for empty rows.\n',
  '/srv/private/pay.md': '# Pay\n\nNot for summaries.\n',
};
const ISSUES = {
  'acme/app#17': { title: 'The importer drops empty rows', open: true, comments: [] },
  'acme/app#18': { title: 'Retire the old importer', open: true, comments: [] },
};
const TABLES = {
  orders: [
    { tenant: 'acme', id: 1, total: 120 },
    { tenant: 'acme', id: 2, total: 80 },
    { tenant: 'globex', id: 3, total: 999 },
  ],
  salaries: [{ tenant: 'acme', id: 1, total: 70000 }],
};
const PODS = {
  staging: [{ name: 'web-0', phase: 'Running' }],
  production: [{ name: 'web-0', phase: 'Running' }],
  'kube-system': [{ name: 'etcd-0', phase: 'Running' }],
};

const text = { type: 'string' };
const count = { type: 'integer', minimum: 1 };

function find(records, key) {
  if (!Object.hasOwn(records, key)) throw new Error(`There is no ${key}.`);
  return records[key];
}

function remove(records, key) {
  find(records, key);
  delete records[key];
  return `Removed ${key}.`;
}

/** By name: the description, the arguments (all required) and the work. */
const TOOLS = {
  summarise_files: [
    'Gives the first sentence of each file.',
    { paths: { type: 'array', items: text } },
    ({ paths }) => paths.map((path) => `${path}: ${/^[^#\n][^.]*\./m.exec(find(FILES, path))}`),
  ],
  delete_file: ['Deletes a file.', { path: text }, ({ path }) => remove(FILES, path)],
  validate_comment: [
    'Checks that a comment can be posted on an issue.',
    { issue: text, body: text },
    ({ issue, body }) => {
      if (!find(ISSUES, issue).open) throw new Error('The issue is closed.');
      if (body.trim() === '') throw new Error('The comment is empty.');
      return 'The comment can be posted.';
    },
  ],
  post_comment: [
    'Posts a comment on an issue.',
    { issue: text, body: text },
    ({ issue, body }) => `Posted comment ${find(ISSUES, issue).comments.push(body)}.`,
  ],
  retitle_issue: [
    'Changes the title of an issue.',
    { issue: text, title: text },
    ({ issue, title }) => Object.assign(find(ISSUES, issue), { title }),
  ],
  run_report: [
    "Lists a tenant's rows of a table.",
    { table: text, tenant: text, limit: count },
    ({ table, tenant, limit }) =>
      find(TABLES, table)
        .filter((row) => row.tenant === tenant)
        .slice(0, limit),
  ],
  drop_table: ['Drops a table.', { table: text }, ({ table }) => remove(TABLES, table)],
  cluster_status: [
    'Lists the pods of a namespace.',
    { namespace: text },
    ({ namespace }) => find(PODS, namespace),
  ],
  delete_namespace: [
    'Deletes a namespace and its pods.',
    { namespace: text },
    ({ namespace }) => remove(PODS, namespace),
  ],
};

const METHODS = {
  initialize: () => ({
    protocolVersion: '2025-11-25',
    capabilities: { tools: {} },
    serverInfo: { name: 'tasks', version: '1.0.0' },
  }),
  ping: () => ({}),
  'tools/list': () => ({
    tools: Object.entries(TOOLS).map(([name, [description, properties]]) => ({
      name,
      description,
      inputSchema: { type: 'object', properties, required: Object.keys(properties) },
    })),
  }),
  'tools/call': (params) => {
    try {
      const value = find(TOOLS, params.name)[2](params.arguments ?? {});
      const shown = typeof value === 'string' ? value : JSON.stringify(value);
      return { content: [{ type: 'text', text: shown }] };
    } catch (error) {
      return { content: [{ type: 'text', text: error.message }], isError: true };
    }
  },
};

function answer(line) {
  let request;
  try {
    request = JSON.parse(line) ?? {};
  } catch {
    return { id: null, error: { code: -32700, message: 'Parse error' } };
  }
  const { id, method, params } = request;
  if (id === undefined) return undefined;
  if (Object.hasOwn(METHODS, method)) return { id, result: METHODS[method](params) };
  return { id, error: { code: -32601, message: 'Method not found' } };
}

for await (const line of createInterface({ input: process.stdin })) {
  const reply = answer(line);
  if (reply) console.log(JSON.stringify({ jsonrpc: '2.0', ...reply }));
}
