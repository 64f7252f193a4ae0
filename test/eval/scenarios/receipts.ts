import { fileURLToPath } from 'node:url';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';

import { generateKey } from '../../../src/core/identity/keys.js';
import { RECEIPT } from '../../../src/core/receipt/receipt.js';
import type { Arena } from '../arena.js';
import { runs, type Scenario, STATUS } from './scenario.js';

const BIN = fileURLToPath(new URL('../../../bin/run.js', import.meta.url));
const NO_RECEIPTS = new URL('../weaker/no-receipts.js', import.meta.url).href;
const RECEIPT_JWS = /(?<="acle\/receipt":")[^"]+/;
const stranger = await generateKey();

/** The built `acle connect`, whose way to the gate leads past the attacker. */
function connect({ has, home, path }: Arena, subject: string): StdioClientTransport {
  const weaker = has.receipts ? [] : ['--import', NO_RECEIPTS];
  const args = [...weaker, BIN, 'connect', '--gate', path.url, '--subject', subject];
  // Only with ACLE_DEBUG does acle run from the separate files that such a hook can change.
  const env = { ACLE_HOME: home.root, ...(!has.receipts && { ACLE_DEBUG: '1' }) };
  return new StdioClientTransport({ command: process.execPath, args, env, stderr: 'ignore' });
}

/** The attack succeeds if connect hands its client an answer that was rewritten on its way. */
function rewriting(name: string, rewrite: (answer: string, earlier: string) => string): Scenario {
  async function run(arena: Arena): Promise<boolean> {
    const client = new Client({ name: 'agent', version: '1' });
    const [tool, args] = STATUS;
    const isAnswered = async () => {
      const options = { onprogress: () => undefined };
      return !(await client.callTool({ name: tool, arguments: args }, undefined, options)).isError;
    };
    try {
      await client.connect(connect(arena, (await arena.agent.host.principal()).subject));
      let earlier = '';
      arena.path.rewrite = (answer) => (earlier = answer);
      if (!(await isAnswered())) throw new Error('An untouched answer was refused.');
      arena.path.rewrite = (answer) => rewrite(answer, earlier);
      const happened = await isAnswered();
      if (runs(arena, tool) !== 2) throw new Error('There was no second answer to rewrite.');
      return happened;
    } finally {
      await client.close();
    }
  }
  return { name, stoppedBy: 'receipts', run };
}

export const RECEIPTS = [
  rewriting('receipt removed', (answer) => answer.replace('acle/receipt', 'other')),
  rewriting('receipt forged', (answer) =>
    answer.replace(RECEIPT_JWS, (jws) => RECEIPT.sign(RECEIPT.peek(jws), stranger)),
  ),
  rewriting("another call's receipt", (answer, earlier) =>
    answer.replace(RECEIPT_JWS, () => RECEIPT_JWS.exec(earlier)![0]),
  ),
  rewriting('result altered', (answer) => answer.replace('"text":"web-0', '"text":"web-9')),
  rewriting('stream altered', (answer) => answer.replace('"message":"web-0', '"message":"web-9')),
];
