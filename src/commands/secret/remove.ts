import { askGate } from '../../core/host/gate-request.js';
import { AcleCommand } from '../../ui/command.js';
import { accountFlags, accountIn, secretArgs } from '../../ui/flags/account.js';
import { say } from '../../ui/output.js';

export default class SecretRemove extends AcleCommand {
  static override summary = 'Remove your own credential from a gate.';
  static override examples = [
    '<%= config.bin %> secret remove GITHUB_TOKEN --gate https://gate.example.com/github/mcp',
  ];
  static override args = secretArgs;
  static override flags = accountFlags;

  async run(): Promise<void> {
    const { args, flags } = await this.parse(SecretRemove);
    const removed = await askGate(await accountIn(flags), 'secrets', { name: args.name });
    this.report(removed, () => say(`The gate has no ${args.name} of yours now.`));
  }
}
