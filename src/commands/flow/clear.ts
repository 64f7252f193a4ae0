import { Flags } from '@oclif/core';

import { AcleError } from '../../core/errors/errors.js';
import { agentName } from '../../core/flows/agent.js';
import { printable } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { agentFlags, withAgents } from '../../ui/flags/agents.js';
import { say } from '../../ui/output.js';

export default class FlowClear extends AcleCommand {
  static override summary = "Clear an agent's marks.";
  static override description =
    'Start a new conversation first, since the model still knows what it has read.';
  static override examples = [
    '<%= config.bin %> flow clear --agent nightly',
    '<%= config.bin %> flow clear --all',
  ];
  static override flags = {
    ...agentFlags,
    all: Flags.boolean({ description: 'Every agent of this ledger.', exclusive: ['agent'] }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(FlowClear);
    const cleared = await withAgents(flags, async (agents) => {
      const isNamed = flags.all || flags.agent !== undefined || process.env['ACLE_AGENT'];
      if (agents.length > 1 && !isNamed) {
        const cause = `${agents.length} agents have marks.`;
        throw new AcleError(
          'usage',
          `${cause} Name one from "acle flow status" with --agent, or give --all.`,
        );
      }
      for (const marks of agents) await marks.clear();
      return agents.map(({ agent }) => agentName(agent));
    });
    this.report({ cleared }, () => {
      if (cleared.length === 0) say('No such agent has a mark.');
      for (const agent of cleared) say(`Cleared the marks of ${printable(agent)}.`);
    });
  }
}
