import { Flags } from '@oclif/core';

import { AcleError } from '../../core/base/errors.js';
import { Home } from '../../core/base/home.js';
import { type RunningGate, startGate } from '../../services/gate/start.js';
import { AcleCommand } from '../../ui/command.js';
import { gateFlags, loadedFiles, settingsIn } from '../../ui/gate-flags.js';
import { print, terminalLog, warn } from '../../ui/output.js';
import { withProgress } from '../../ui/progress.js';
import { stopSignal } from '../../ui/signals.js';

export default class Serve extends AcleCommand {
  static override summary = 'Serve an MCP server through a gate, over Streamable HTTP.';
  static override description =
    'It prints its URL when it is ready. SIGHUP reads the policy again; Ctrl-C and SIGTERM stop it.';
  static override usage = 'gate serve (--manifest F -- COMMAND... | --config acle.yaml)';
  static override examples = [
    '<%= config.bin %> gate serve --manifest files.json --listen 127.0.0.1:8080 -- mcp-server-filesystem /notes',
    '<%= config.bin %> gate serve --manifest docs.json --url https://docs.example.com/mcp',
    '<%= config.bin %> gate serve --config acle.yaml',
  ];
  static override flags = {
    listen: Flags.string({
      description: 'Where to listen. Default: any loopback port.',
      helpValue: 'HOST:PORT',
    }),
    'tls-cert': Flags.string({
      description: 'Serve HTTPS with this certificate.',
      helpValue: 'PEM',
    }),
    'tls-key': Flags.string({ description: "That certificate's key.", helpValue: 'PEM' }),
    ...gateFlags,
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Serve);
    const { listen, 'tls-cert': cert, 'tls-key': key } = flags;
    if ((cert === undefined) !== (key === undefined)) {
      throw new AcleError('usage', 'Give both --tls-cert and --tls-key, or neither.');
    }
    const tls = cert === undefined || key === undefined ? undefined : { cert, key };
    const settings = await settingsIn(flags, this.serverCommand, { listen, tls });
    const surroundings = {
      home: await Home.open(),
      log: terminalLog,
      trafficLog: terminalLog,
      loaded: loadedFiles(flags),
    };
    const gate = await withProgress('Measuring the server', () =>
      startGate(settings, surroundings),
    );
    try {
      await this.#serve(gate);
    } finally {
      await gate.close();
    }
  }

  async #serve({ servers, origin, adminUrl }: RunningGate): Promise<void> {
    const caveats = [...new Set(servers.flatMap((served) => served.caveats))];
    caveats.forEach((caveat) => warn(caveat));
    await Promise.all(servers.map(({ gate }) => gate.warm()));
    const stopped = stopSignal();
    process.on('SIGHUP', () =>
      servers.forEach((served) => void served.reloadPolicy().catch(() => false)),
    );
    const urls = servers.map(({ route }) => origin + route);
    this.report({ url: urls[0], urls, admin: adminUrl, caveats }, () => print(urls.join('\n')));
    await stopped;
  }
}
