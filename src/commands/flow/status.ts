import { agentName } from '../../core/flows/agent.js';
import { describeLabel, type Marks } from '../../core/flows/marks.js';
import { printable } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { agentFlags, withAgents } from '../../ui/flags/agents.js';
import { formatRows, print, say } from '../../ui/output.js';

export default class FlowStatus extends AcleCommand {
  static override summary = "Show agents' marks, and where each came from.";
  static override description = 'A rule under "flows" counts a mark for the time in its "for".';
  static override examples = [
    '<%= config.bin %> flow status',
    '<%= config.bin %> flow status --agent alice --ledger redis://localhost',
  ];
  static override flags = agentFlags;

  async run(): Promise<void> {
    const { flags } = await this.parse(FlowStatus);
    const found = await withAgents(flags, (agents) => Promise.resolve(agents));
    const agents = found.map((marks) => ({ agent: agentName(marks.agent), marks: listed(marks) }));
    this.report({ agents }, () => {
      if (agents.length === 0) say('No such agent has a mark.');
      for (const { agent, marks } of agents) {
        const rows = marks.map(({ label, server, by, at }): [string, string] => [
          `  ${printable(describeLabel(label))}`,
          printable(`${by} of ${server}, at ${at}`),
        ]);
        print(`${printable(agent)}\n${formatRows(rows)}`);
      }
    });
  }
}

function listed({ all }: Marks): Record<'label' | 'server' | 'by' | 'at', string>[] {
  return all.map((mark) => ({ ...mark, at: new Date(mark.at).toISOString() }));
}
