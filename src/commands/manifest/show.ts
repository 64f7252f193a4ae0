import { Args } from '@oclif/core';

import { digestBytes } from '../../core/json/digest.js';
import { lintManifest } from '../../core/manifest/lint/lint.js';
import { modelTextsOf } from '../../core/manifest/model-texts.js';
import { grantsOf } from '../../core/manifest/permissions.js';
import { describeRelease } from '../../core/manifest/reference.js';
import { resolveUnsigned } from '../../core/registry/pull.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { optionalRegistry } from '../../ui/flags/registry.js';
import { showFindings, showManifest } from '../../ui/manifest-views.js';
import { print } from '../../ui/output.js';

export default class Show extends AcleCommand {
  static override summary = 'Show what a server may do, and what the model will be told.';
  static override description = 'It checks no signature: "manifest verify" does.';
  static override examples = [
    '<%= config.bin %> manifest show files.json',
    '<%= config.bin %> manifest show com.example/files --registry https://registry.example',
  ];
  static override args = {
    manifest: Args.string({ description: 'A file, or NAME[@VERSION].', required: true }),
  };
  static override flags = { registry: optionalRegistry, ...proxyFlag };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Show);
    const { manifest, bytes } = await resolveUnsigned(args.manifest, flags.registry, () =>
      Home.open(),
    );
    const { name, version, launch } = manifest;
    const [digest, findings] = [digestBytes(bytes), lintManifest(manifest)];
    const permissions = grantsOf(manifest).map((grant) => ({ ...grant }));
    const tools = Object.entries(manifest.tools).map(([tool, { risk }]) => ({ name: tool, risk }));
    this.report(
      {
        name,
        version,
        digest,
        launch,
        permissions,
        tools,
        texts: modelTextsOf(manifest),
        findings,
      },
      () => {
        print(`${describeRelease(manifest)}  ${digest}`);
        showManifest(manifest);
        showFindings(findings, process.stdout);
      },
    );
  }
}
