import { WithdrawCommand } from '../../ui/flags/withdraw.js';

export default class Revoke extends WithdrawCommand {
  static override summary =
    'Revoke a published version for good. Gates stop running it at their next poll.';
  static override examples = [
    '<%= config.bin %> registry revoke com.example/files@1.2.0 --reason "Leaks its API key" --registry https://registry.example',
  ];

  protected readonly status = 'revoked';
}
