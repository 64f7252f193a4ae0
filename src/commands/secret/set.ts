import { buffer } from 'node:stream/consumers';

import { decodeText } from '../../core/config/user-file.js';
import { askGate } from '../../core/host/gate-request.js';
import { stringsOf } from '../../core/json/json.js';
import { askText } from '../../ui/ask.js';
import { AcleCommand } from '../../ui/command.js';
import { accountFlags, accountIn, secretArgs } from '../../ui/flags/account.js';
import { say } from '../../ui/output.js';

export default class SecretSet extends AcleCommand {
  static override summary = 'Store your own credential for a server at its gate.';
  static override description =
    'It reads the value from standard input, and needs a token with the scope acle:account. The server never sees the value.';
  static override examples = [
    '<%= config.bin %> secret set GITHUB_TOKEN --gate https://gate.example.com/github/mcp < token.txt',
  ];
  static override args = secretArgs;
  static override flags = accountFlags;

  async run(): Promise<void> {
    const { args, flags } = await this.parse(SecretSet);
    const { name } = args;
    const typed = process.stdin.isTTY
      ? await askText(`${name}: `, true)
      : decodeText(await buffer(process.stdin), 'standard input');
    const stored = await askGate(await accountIn(flags), 'secrets', { name, value: typed.trim() });
    this.report(stored, () =>
      say(`Stored your ${name}. It goes only to ${stringsOf(stored['endpoints']).join(', ')}.`),
    );
  }
}
