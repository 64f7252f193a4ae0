import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import * as types from '@modelcontextprotocol/sdk/types.js';
import { beforeAll, describe, expect, it, vi } from 'vitest';

import { User } from '../support/cli.js';
import { type Calls, gated, LAUNCHES, type Line, sdkClient, survey } from '../support/peers.js';
import { lacks, SANDBOX } from '../support/programs.js';

const user = new User();
const data = user.path('data');
const file = join(data, 'a.txt');
user.env.MEMORY_FILE_PATH = join(data, 'memory.jsonl');

function emptyData() {
  rmSync(data, { recursive: true, force: true });
  mkdirSync(data);
  writeFileSync(join(data, 'dot.png'), 'not quite a picture');
}

const entity = { name: 'Zoë', entityType: 'cat', observations: ['naps 😴'] };
const SERVERS: Record<string, { command: string[]; capable?: boolean; calls: Calls }> = {
  filesystem: {
    command: ['mcp-server-filesystem', data],
    calls: [
      ['write_file', { path: file, content: 'one\r\ntwo\u2028é' }],
      ['edit_file', { path: file, edits: [{ oldText: 'one', newText: 'three' }] }],
      ['read_text_file', { path: file }],
      ['read_media_file', { path: join(data, 'dot.png') }],
      ['create_directory', { path: join(data, 'sub') }],
      ['move_file', { source: file, destination: join(data, 'sub', 'b.txt') }],
      ['read_multiple_files', { paths: [join(data, 'sub', 'b.txt'), file] }],
      ['directory_tree', { path: data }],
      ['search_files', { path: data, pattern: '**/*.txt' }],
      ['list_allowed_directories'],
      ['read_text_file', { path: user.path('outside') }],
    ],
  },
  memory: {
    command: ['mcp-server-memory'],
    calls: [
      ['create_entities', { entities: [entity, { ...entity, name: 'Bo' }] }],
      ['create_relations', { relations: [{ from: 'Zoë', to: 'Bo', relationType: 'likes' }] }],
      ['add_observations', { observations: [{ entityName: 'Bo', contents: ['purrs'] }] }],
      ['add_observations', { observations: [{ entityName: 'nobody', contents: [] }] }],
      ['search_nodes', { query: 'purrs' }],
      ['open_nodes', { names: ['Zoë'] }],
      ['delete_entities', { entityNames: ['Bo'] }],
      ['read_graph', {}],
    ],
  },
  everything: {
    command: ['mcp-server-everything'],
    capable: true,
    calls: [
      ['echo', { message: 'hi' }],
      ['get-sum', { a: 0.1, b: 2e21 }],
      ['get-tiny-image', {}],
      ['get-annotated-message', { messageType: 'error', includeImage: true }],
      ['get-structured-content', { location: 'Chicago' }],
      ['get-resource-links', { count: 2 }],
      ['gzip-file-as-resource', { data: 'data:text/plain,hi', outputType: 'resource' }],
      ['trigger-sampling-request', { prompt: 'p' }],
      ['trigger-elicitation-request', {}],
      ['get-roots-list', {}],
    ],
  },
};

describe.skipIf(lacks(...SANDBOX)).each(Object.keys(SERVERS))('server-%s', (name) => {
  const { command, capable, calls } = SERVERS[name];
  let connect: string[];

  beforeAll(async () => {
    emptyData();
    connect = await gated(user, ['--', ...command], ['--write', data, '--env', 'MEMORY_FILE_PATH']);
  });

  const lines: Line[] = ['1', name === 'memory' ? '2 auto' : '2'];
  it.for(lines)('is the same through acle to SDK %s', { timeout: 600_000 }, async (line) => {
    const see = async (argv: string[]) => {
      emptyData();
      const client = await sdkClient(line, user, argv, capable);
      return survey(client, calls).finally(() => client.close());
    };
    const direct = await see(command);
    expect(direct.results.filter((result) => 'isError' in result).length).toBeLessThan(2);
    for (let launch = 0; launch < LAUNCHES; launch += 1) expect(await see(connect)).toEqual(direct);
  });

  if (name !== 'everything') return;

  it('carries progress, logs, subscriptions, prompts, completions and a task', async () => {
    const client = await sdkClient('1', user, connect, true);
    const heard: string[] = [];
    client.fallbackNotificationHandler = async ({ method }) => void heard.push(method);
    const task = client.experimental.tasks.callToolStream(
      { name: 'simulate-research-query', arguments: { topic: 'cats', ambiguous: true } },
      types.CallToolResultSchema,
      { task: { ttl: 60_000 } },
    );

    const onprogress = vi.fn();
    const long = { name: 'trigger-long-running-operation', arguments: { duration: 0.3, steps: 3 } };
    await client.callTool(long, undefined, { onprogress });
    expect(onprogress).toHaveBeenCalledWith({ progress: 2, total: 3 });

    const [{ uri }] = (await client.listResources()).resources;
    expect((await client.readResource({ uri })).contents).toMatchObject([{ uri }]);
    await client.setLoggingLevel('debug');
    await client.subscribeResource({ uri });
    await client.callTool({ name: 'toggle-subscriber-updates', arguments: {} });
    await expect.poll(() => heard).toContain('notifications/resources/updated');
    expect(heard).toContain('notifications/message');

    const prompt = await client.getPrompt({ name: 'args-prompt', arguments: { city: 'Oslo' } });
    expect(JSON.stringify(prompt)).toContain('Oslo');
    const { completion } = await client.complete({
      ref: { type: 'ref/prompt', name: 'completable-prompt' },
      argument: { name: 'department', value: 'Eng' },
    });
    expect(completion.values).toEqual(['Engineering']);

    const steps = [];
    for await (const step of task) steps.push(step);
    expect(steps[0].type).toBe('taskCreated');
    expect(steps.at(-1)).toMatchObject({
      result: { content: [{ text: expect.stringContaining('cats') }] },
    });
    expect(client.printed()).not.toMatch(/Denied|failed/);
  });
});
