import { join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { describe, expect, test } from 'vitest';

import { draftManifest, type Listing } from '../../src/core/manifest/draft.js';
import { lintManifest } from '../../src/core/manifest/lint/lint.js';
import { ROOT, scratch } from '../support/cli.js';
import { lacks } from '../support/programs.js';
import { pythonEnv } from '../support/tools.js';

/** Lists what a server offers, and calls nothing. */
async function lintErrors(command: string, args: string[] = []) {
  const client = new Client(
    { name: 'lint', version: '1' },
    { capabilities: { sampling: {}, elicitation: {} } },
  );
  await client.connect(new StdioClientTransport({ command, args, stderr: 'ignore' }));
  const { prompts, resources } = client.getServerCapabilities() ?? {};
  const listing = {
    revision: '2025-11-25',
    instructions: client.getInstructions(),
    tools: (await client.listTools()).tools,
    prompts: prompts ? (await client.listPrompts()).prompts : [],
    resourceTemplates: resources ? (await client.listResourceTemplates()).resourceTemplates : [],
  } as Listing;
  await client.close();
  expect(listing.tools.length).toBeGreaterThan(0);
  const manifest = draftManifest({
    name: 'a/b',
    version: '1',
    listings: [listing],
    server: {},
    lowestRisk: 'low',
  });
  return lintManifest(manifest).filter(({ level }) => level === 'error');
}

test.each(['filesystem', 'memory', 'everything'])('server-%s has no lint error', async (name) => {
  const command = join(ROOT, 'node_modules/.bin', `mcp-server-${name}`);
  expect(await lintErrors(command, name === 'filesystem' ? [scratch()] : [])).toEqual([]);
});

describe.skipIf(lacks('python3', 'git'))('from PyPI', { timeout: 900_000 }, () => {
  const servers = ['mcp-server-git', 'mcp-server-time', 'mcp-server-fetch'];
  test.each(servers)('%s has no lint error', async (name) => {
    const { bin } = await pythonEnv(...servers);
    expect(await lintErrors(join(bin, name))).toEqual([]);
  });
});
