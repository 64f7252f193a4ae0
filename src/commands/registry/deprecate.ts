import { WithdrawCommand } from '../../ui/flags/withdraw.js';

export default class Deprecate extends WithdrawCommand {
  static override summary = 'Deprecate a published version. Gates warn, and keep running it.';
  static override examples = [
    '<%= config.bin %> registry deprecate com.example/files@1.2.0 --reason "Use 2.x" --registry https://registry.example',
  ];

  protected readonly status = 'deprecated';
}
