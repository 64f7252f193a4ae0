import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { McpError } from '@modelcontextprotocol/sdk/types.js';
import type { ResultPromise } from 'execa';

import { GateTransport } from '../../src/core/host/transport.js';
import { mintToken } from '../../src/core/identity/authority.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { Home } from '../../src/core/storage/home.js';

/** A call's text, or else its denial's `code` and `message`, and the claims of its receipt. */
export async function outcomeOf(client: Client, name: string, args: object) {
  const claimsOf = (jws?: string) =>
    jws && JSON.parse(Buffer.from(jws.split('.')[1]!, 'base64url').toString());
  try {
    const { content, _meta } = await client.callTool({ name, arguments: { ...args } });
    const text = (content as { text: string }[]).map((it) => it.text).join('\n');
    return { text, receipt: claimsOf(_meta?.['acle/receipt'] as string | undefined) };
  } catch (error) {
    if (!(error instanceof McpError) || error.code !== -31001) throw error;
    const { code, ran, receipt } = error.data as { code: string; ran: boolean; receipt?: string };
    return { code, ran, message: error.message, receipt: claimsOf(receipt) };
  }
}

/** Waits for a started `acle gate serve`, and calls it as any subject with the SDK's client. */
export async function gateProcess(child: ResultPromise<{ reject: false }>, home: string) {
  let log = '';
  child.stderr.on('data', (chunk) => (log += chunk));
  const url = await new Promise<string>((resolve, reject) => {
    child.stdout.once('data', (line) => resolve(`${line}`.trim()));
    void child.then(({ stderr }) => reject(new Error(`The gate did not start:\n${stderr}`)));
  });
  const key = await homeKey(await Home.open(home), 'authority');
  const clients = new Map<string, Promise<Client>>();

  async function connect(subject: string) {
    const token = mintToken({ subject, audience: url, lifetimeSeconds: 3600 }, key, Date.now());
    const client = new Client({ name: 'test', version: '1' });
    await client.connect(new GateTransport(url, { home, token }));
    return client;
  }
  async function call(tool: string, args: object, subject = 'local') {
    if (!clients.has(subject)) clients.set(subject, connect(subject));
    return outcomeOf(await clients.get(subject)!, tool, args);
  }
  async function stop() {
    await Promise.allSettled([...clients.values()].map(async (it) => (await it).close()));
    child.kill();
    return child;
  }
  return { url, call, stop, log: () => log };
}
