#!/usr/bin/env node
// A small server with no dependencies, for tests that package it. It is compiled before it is run.
import { writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { createInterface } from 'node:readline';

const [folder = '.', site = ''] = process.argv.slice(2);
const fetched = (url: string): Promise<string> =>
  new Promise((resolve, reject) => {
    const headers = { authorization: `Bearer ${process.env.TRACKER_KEY}` };
    get(url, { headers }, (reply) => reply.on('data', (it) => resolve(String(it)))).on(
      'error',
      reject,
    );
  });
const properties = { id: { type: 'string' }, count: { type: 'integer' } };
const inputSchema = { type: 'object', properties };
const annotations = { readOnlyHint: true };
const tools = [
  { name: 'echo', description: 'Repeats its arguments.', inputSchema, annotations },
  { name: 'save', description: 'Saves an issue.', inputSchema },
  { name: 'open', description: 'Reads an issue.', inputSchema, annotations },
  { name: 'again', description: 'Reads an issue again.', inputSchema, annotations },
  { name: 'hang', description: 'Never answers.', inputSchema, annotations },
];

async function call(name: string, args: { id?: string }): Promise<object> {
  if (name === 'hang') await new Promise(() => undefined);
  if (name === 'save') writeFileSync(`${folder}/${args.id}`, 'saved');
  const isLocal = name === 'echo' || name === 'save';
  const text = isLocal ? `release one ${JSON.stringify(args)}` : await fetched(`${site}/issue`);
  return { content: [{ type: 'text', text }], structuredContent: { text } };
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const send = (body: object) => console.log(JSON.stringify({ jsonrpc: '2.0', id, ...body }));
  const answers: Record<string, object> = {
    initialize: {
      protocolVersion: params?.protocolVersion,
      capabilities: { tools: {}, prompts: {}, resources: {} },
      serverInfo: { name: 'tracker', version: '0' },
    },
    ping: {},
    'tools/list': { tools },
    'prompts/list': { prompts: [{ name: 'triage', arguments: [{ name: 'id' }] }] },
    'prompts/get': {
      messages: [
        { role: 'user', content: { type: 'text', text: `Triage ${params?.arguments?.id}` } },
      ],
    },
    'resources/templates/list': { resourceTemplates: [] },
    'resources/read': { contents: [{ uri: params?.uri, text: 'No issues.' }] },
  };
  if (id === undefined) continue;
  if (method === 'tools/call') {
    void call(params.name, params.arguments ?? {})
      .catch((error) => ({ isError: true, content: [{ type: 'text', text: String(error) }] }))
      .then((result) => send({ result }));
  } else
    send(
      answers[method] ? { result: answers[method] } : { error: { code: -32601, message: method } },
    );
}
