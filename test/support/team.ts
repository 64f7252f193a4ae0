import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ToolListChangedNotificationSchema } from '@modelcontextprotocol/sdk/types.js';

import { type Grant, mintToken } from '../../src/core/identity/authority.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { Home } from '../../src/core/storage/home.js';
import type { Deployment } from './deployment.js';
import { outcomeOf } from './gate-process.js';

export async function tokenFor(
  at: Deployment,
  audience: string,
  subject: string,
  more: Partial<Grant> = {},
) {
  const key = await homeKey(await Home.open(at.home), 'authority');
  return mintToken({ subject, audience, lifetimeSeconds: 3600, ...more }, key, Date.now());
}

/** The official client with a bearer token, and nothing of acle's. */
export async function plainClient(
  url: string,
  token: string,
  client = new Client({ name: 'plain', version: '1' }),
) {
  const told = { changes: 0 };
  client.setNotificationHandler(ToolListChangedNotificationSchema, () => void (told.changes += 1));
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  return {
    client,
    told,
    call: (tool: string, args: object = {}) => outcomeOf(client, tool, args),
    tools: async () => (await client.listTools()).tools.map(({ name }) => name),
  };
}
