import { Flags } from '@oclif/core';

import { builderOf, routingOf } from '../../../gate-runtime/process/target.js';
import { describeChange } from '../../../gate-runtime/workload/lock.js';
import { acceptRuntime } from '../../../gate-runtime/workload/prepare.js';
import { loadManifest } from '../../core/manifest/load.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { configFlags, configuredServer, needManifest } from '../../ui/flags/gate.js';
import { print, say, terminalLog, withProgress } from '../../ui/output.js';

export default class LockAccept extends AcleCommand {
  static override summary = "Show and accept a change in a server's dependencies or interpreter";
  static override description =
    'The first launch pins what a server runs on, and later launches refuse anything else. ' +
    "A change in the server's own code can't be accepted here: it needs a new manifest.";
  static override usage = 'lock accept --manifest F [--dry-run] -- COMMAND...';
  static override examples = [
    '<%= config.bin %> lock accept --manifest files.json -- mcp-server-filesystem ./notes',
    '<%= config.bin %> lock accept --dry-run --manifest time.json -- uvx mcp-server-time',
  ];
  static override flags = {
    manifest: Flags.string({ description: "The server's signed manifest." }),
    ...configFlags,
    'dry-run': Flags.boolean({ description: 'Show what changed, and accept nothing.' }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(LockAccept);
    const dryRun = flags['dry-run'];
    const home = await Home.open();
    const server = await configuredServer(flags, this.serverCommand, [
      'manifest',
      'command',
      'cwd',
      'resolve',
      'proxy',
    ]);
    const { manifest } = await loadManifest(needManifest(server.manifest), home);
    const builder = builderOf(routingOf(server), manifest.server?.endpoints);
    const surroundings = {
      home,
      cwd: server.cwd ?? process.cwd(),
      env: process.env,
      log: terminalLog,
      builder,
    };
    const { changes, pins } = await withProgress('Measuring the server', () =>
      acceptRuntime(server.command?.map(String) ?? [], manifest, surroundings, { dryRun }),
    );
    this.report({ accepted: !dryRun, changes }, () => {
      for (const change of changes) print(describeChange(change));
      const { interpreter: on, dependencies } = pins;
      const pinned = `${dependencies.length} packages${on ? ` and ${on.name} ${on.version}` : ''}`;
      if (changes.length === 0) say('Nothing differs from the lock.');
      if (!dryRun) say(`The lock now pins ${pinned}.`);
    });
  }
}
