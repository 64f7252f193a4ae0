import { Flags } from '@oclif/core';

import { scaffoldConfig, scaffoldServer } from '../authoring/scaffold.js';
import { AcleError } from '../core/errors/errors.js';
import { Home } from '../core/storage/home.js';
import { shellWord } from '../core/text/text.js';
import { AcleCommand } from '../ui/command.js';
import { targetFlags } from '../ui/flags/gate.js';
import { say, terminalLog, withProgress } from '../ui/output.js';

const CONFIG = 'acle.yaml';

export default class Init extends AcleCommand {
  static override summary = 'Write an acle.yaml here, or start a new signed server.';
  static override usage = 'init ([--manifest F] [-- COMMAND...] | --server FOLDER)';
  static override examples = [
    '<%= config.bin %> init --manifest files.json -- mcp-server-filesystem $PWD/notes',
    '<%= config.bin %> init --server my-notes',
  ];
  static override flags = {
    manifest: Flags.string({ description: 'The manifest for acle.yaml to name.', helpValue: 'F' }),
    server: Flags.string({
      description: 'Make a new server on the official SDK here, install it and sign its manifest.',
      helpValue: 'FOLDER',
      exclusive: ['manifest'],
    }),
    unconfined: targetFlags.unconfined,
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Init);
    const { server: folder, manifest, unconfined } = flags;
    const command = this.serverCommand.length > 0 ? this.serverCommand : undefined;
    if (folder === undefined) {
      await scaffoldConfig(CONFIG, { manifest, command, unconfined });
      const edit = manifest && command ? '' : 'Set its manifest and command. ';
      this.report({ config: CONFIG }, () => {
        say(`Wrote ${CONFIG}. ${edit}Then run: acle gate serve --config ${CONFIG}`);
      });
      return;
    }
    if (command) throw new AcleError('usage', '--server makes a server. Leave out the command.');
    const around = { home: await Home.open(), log: terminalLog, unconfined };
    await withProgress('Installing and signing the server', () => scaffoldServer(folder, around));
    this.report({ folder }, () => {
      say(`Made a server in ${folder}, and signed its manifest. Try it:\n`);
      say(`  cd ${shellWord(folder)}`);
      say(`  acle invoke save_note --args '{"title":"a","text":"b"}' --config ${CONFIG}\n`);
      say('After you change its code, sign it again:\n');
      say('  acle manifest init --update -- node index.js && acle manifest sign manifest.json');
    });
  }
}
