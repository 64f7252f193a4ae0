import { delimiter, dirname } from 'node:path';

import { Flags } from '@oclif/core';

import { flowsFor } from '../authoring/wrap/flows.js';
import { isAdded, readWrapped } from '../authoring/wrap/route.js';
import { expandOrFail } from '../authoring/wrap/server.js';
import { WrappedSession } from '../authoring/wrap/session.js';
import { AcleError } from '../core/errors/errors.js';
import { AcleCommand } from '../ui/command.js';
import { say, terminalLog } from '../ui/output.js';
import Connect from './connect.js';

const REFUSED = 3;

export default class Wrapped extends AcleCommand {
  static override hidden = true;
  static override summary = 'What a client runs for a server that "acle wrap" has wrapped.';
  static override description =
    'It sets the home, fills in the placeholders that the client left, and narrows any path that ' +
    'has come to mean too much. Then it is "acle connect", which may ask for permissions.';
  static override examples = [
    '<%= config.bin %> wrapped --home ~/acle connect --manifest time.json -- uvx mcp-server-time',
  ];
  static override flags = {
    home: Flags.string({ description: 'ACLE_HOME, which clients do not pass on.', required: true }),
    project: Flags.string({ description: 'The value of ${workspaceFolder}.' }),
    expand: Flags.string({ description: 'A variable that holds placeholders.', multiple: true }),
    'header-from': Flags.string({ description: 'A variable to send as a header.', multiple: true }),
    type: Flags.string({ description: 'The type that "acle wrap --undo" gives the entry.' }),
    'url-key': Flags.string({ description: 'The key that "acle wrap --undo" gives the URL.' }),
  };

  async run(): Promise<void> {
    // Flags and their values come in pairs, so a value can't be taken for the command.
    const argv = [...this.argv];
    const at = argv.findIndex((word, index) => word === 'connect' && index % 2 === 0);
    const { flags } = await this.parse(Wrapped, at === -1 ? argv : argv.slice(0, at));
    if (at === -1) throw new AcleError('usage', 'Give "connect" and its flags after these ones.');
    const { env } = process;
    const bindings = { project: flags.project ?? process.cwd(), env };
    for (const name of flags.expand ?? []) env[name] &&= expandOrFail(env[name], bindings);
    env['ACLE_HOME'] = flags.home;
    env['PATH'] = [env['PATH'] ?? [], dirname(process.execPath)].flat().join(delimiter);

    const command = this.serverCommand.length > 0 ? ['--', ...this.serverCommand] : [];
    const words = [...argv.slice(at + 1), ...command].map((it) => expandOrFail(it, bindings));
    const sent = flags['header-from'] ?? [];
    const ours = ['--home', flags.home, ...sent.flatMap((it) => ['--header-from', it])];
    const wrapped = readWrapped({ args: ['', 'wrapped', ...ours, 'connect', ...words] });
    const { route, theirs = [] } = wrapped ?? {};
    const flows = wrapped && (await flowsFor(wrapped));
    const session = route && (await WrappedSession.open(route, theirs, terminalLog));
    if (route && session) {
      const manifest = session.manifestPath;
      const at = words.findIndex((it) =>
        [route.manifest, `--manifest=${route.manifest}`].includes(it),
      );
      words[at] = words[at] === route.manifest ? manifest : `--manifest=${manifest}`;
    }
    const headers = sent.map((it) => `--header=${it}: ${env[it] ?? ''}`);
    // Open calls are still answered after the client's last message, but no question can be.
    process.stdin.once('end', () => session?.consent.questions.close());
    class Asking extends Connect {
      static override id = 'connect';
      protected override readonly session = session;
      protected override readonly refine = flows?.refine;
    }
    await Asking.run([...headers, ...(flows?.words ?? []), ...words], this.config);
    const isRefused = process.exitCode === REFUSED;
    const cure = route && isAdded(route) ? 'acle update' : 'acle wrap --refresh';
    if (isRefused) say(`If this server has a new version, run "${cure}".`);
    await session?.consent.update(() =>
      isRefused ? { update: 'its last launch was refused' } : {},
    );
  }
}
