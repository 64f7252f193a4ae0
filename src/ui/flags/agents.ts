import { Flags } from '@oclif/core';

import { readConfig } from '../../../gate-runtime/process/config.js';
import { openLedger } from '../../../gate-runtime/process/ledger.js';
import { isAgentCalled } from '../../core/flows/agent.js';
import { Marks } from '../../core/flows/marks.js';
import { Home } from '../../core/storage/home.js';

export const agentFlags = {
  agent: Flags.string({
    description: 'An agent as "flow status" names it, or a subject. The default is ACLE_AGENT.',
    helpValue: 'NAME',
  }),
  ledger: Flags.string({ description: "A fleet's ledger.", helpValue: 'URL' }),
  config: Flags.string({ description: "A gate's configuration, for its ledger.", helpValue: 'F' }),
};

interface AgentFlags {
  readonly agent?: string;
  readonly ledger?: string;
  readonly config?: string;
  readonly all?: boolean;
}

/** Lends the marks of the agents that the flags choose, if they have any. */
export async function withAgents<T>(
  flags: AgentFlags,
  use: (agents: Marks[]) => Promise<T>,
): Promise<T> {
  const url = flags.ledger ?? (flags.config ? (await readConfig(flags.config)).ledger : undefined);
  const ledger = await openLedger(await Home.open(), url, Date.now);
  const name = flags.all ? undefined : (flags.agent ?? (process.env['ACLE_AGENT'] || undefined));
  try {
    const all = (await Marks.ofEveryAgent(ledger)).filter((marks) => marks.all.length > 0);
    return await use(all.filter(({ agent }) => name === undefined || isAgentCalled(agent, name)));
  } finally {
    await ledger.close();
  }
}
