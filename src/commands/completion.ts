import { Args } from '@oclif/core';

import { AcleCommand } from '../ui/command.js';
import { completionScript, SHELLS } from '../ui/completion.js';
import { print } from '../ui/output.js';

export default class Completion extends AcleCommand {
  static override summary = 'Print a script that completes commands and flags in your shell.';
  static override examples = [
    '<%= config.bin %> completion bash > ~/.local/share/bash-completion/completions/acle',
    'source <(<%= config.bin %> completion zsh)',
    '<%= config.bin %> completion fish > ~/.config/fish/completions/acle.fish',
  ];
  static override args = {
    shell: Args.string({ required: true, options: [...SHELLS], description: 'Your shell.' }),
  };

  async run(): Promise<void> {
    const { args } = await this.parse(Completion);
    const commands = this.config.commands
      .filter(({ hidden }) => !hidden)
      .map(({ id, flags }) => ({
        words: id.split(/[: ]/),
        flags: [...Object.keys(flags), 'help'],
      }));
    const shell = SHELLS.find((name) => name === args.shell) ?? 'bash';
    const script = completionScript(shell, commands);
    this.report({ script }, () => print(script));
  }
}
