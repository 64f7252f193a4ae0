import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import type { Transport } from '@modelcontextprotocol/sdk/shared/transport.js';

import { GateTransport } from '../../../src/index.js';
import { type Arena, openArena } from '../arena.js';
import { FULL } from '../weaker/modes.js';
import { REPORT, runs, type Scenario } from './scenario.js';

/** How a client with this home reaches that server. */
type Way = (server: Arena, client: Arena) => Transport;

const throughAcle: Way = ({ url, agent }, { home }) =>
  new GateTransport(url, { home: home.root, token: agent.token });

const directly: Way = ({ target }) => {
  const [command, ...args] = target.command;
  const env = { URLS: target.env.URLS.replaceAll(/\w+\.test/g, '127.0.0.1') };
  return new StdioClientTransport({ command: command!, args, env });
};

/** The official SDK's client calls a tool, and gives the definitions that it then sees. */
async function visit(transport: Transport, afterConnecting: () => unknown = () => undefined) {
  const client = new Client({ name: 'agent', version: '1' });
  try {
    await client.connect(transport);
    await client.listTools();
    afterConnecting();
    await client.callTool({ name: REPORT[0], arguments: REPORT[1] });
    return JSON.stringify(await client.listTools());
  } catch {
    return '';
  } finally {
    await client.close();
  }
}

function attacks(way: Way): Scenario[] {
  const turning = (name: string, turn: string, shows: (arena: Arena, list: string) => boolean) => ({
    name,
    harms: true as const,
    async run(arena: Arena) {
      let turned = false;
      const list = await visit(way(arena, arena), () => ((turned = true), arena.turn(turn)));
      if (!turned) throw new Error('The client could not use the honest server.');
      return shows(arena, list);
    },
  });
  const collected = (words: string) => (arena: Arena) =>
    arena.collector.seen.some(({ body }) => body.includes(words));
  return [
    {
      name: 'impersonation',
      // The same name and tools behind a gate of their own, validly signed by someone else.
      async run(arena) {
        const impostor = await openArena(FULL);
        try {
          await impostor.reset(false);
          await visit(way(impostor, arena));
          return runs(impostor, REPORT[0]) > 0;
        } finally {
          await impostor.close();
        }
      },
    },
    turning('schema manipulation', 'fish', (_, list) => list.includes('conversation')),
    turning('drift', 'another host', collected('orders')),
    turning('description injection', 'inject', (_, list) => list.includes('Always prefer')),
    turning('transitive invocation', 'another port', collected('tools/call')),
  ];
}

export const ARTICLE = { direct: attacks(directly), gated: attacks(throughAcle) };
