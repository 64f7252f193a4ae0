import { Args, Flags } from '@oclif/core';

import { jsonLocator } from '../../core/config/faults.js';
import { decodeText } from '../../core/config/user-file.js';
import { lintManifest, requireClean } from '../../core/manifest/lint/lint.js';
import { toSarif } from '../../core/manifest/lint/sarif.js';
import { resolveUnsigned } from '../../core/registry/pull.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { optionalRegistry } from '../../ui/flags/registry.js';
import { showFindings } from '../../ui/manifest-views.js';
import { print, printJson } from '../../ui/output.js';

export default class Lint extends AcleCommand {
  static override summary = 'Look for text that steers the model, and for understated permissions.';
  static override description = 'It exits 3 on an error that the manifest does not waive.';
  static override examples = [
    '<%= config.bin %> manifest lint files.json',
    '<%= config.bin %> manifest lint files.json --sarif > lint.sarif',
  ];
  static override args = {
    manifest: Args.string({ description: 'A file, or NAME@VERSION.', required: true }),
  };
  static override flags = {
    sarif: Flags.boolean({ description: 'Print SARIF 2.1.0.', exclusive: ['json'] }),
    registry: optionalRegistry,
    ...proxyFlag,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Lint);
    const source = args.manifest;
    const { manifest, bytes } = await resolveUnsigned(source, flags.registry, () => Home.open());
    const findings = lintManifest(manifest);
    const locate = await jsonLocator(decodeText(bytes, source));
    if (flags.sarif) printJson(toSarif(findings, source, locate));
    else if (!this.json) showFindings(findings, process.stdout, (at) => `${source}:${locate(at)}`);
    requireClean(findings, source);
    this.report({ findings }, () => {
      if (findings.length === 0 && !flags.sarif) print('No findings.');
    });
  }
}
