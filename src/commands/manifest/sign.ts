import { Args } from '@oclif/core';

import { checkCodeBeside } from '../../authoring/release/code-beside.js';
import { lintManifest, requireClean } from '../../core/manifest/lint/lint.js';
import { parseManifest } from '../../core/manifest/parse.js';
import { describeRelease, readManifestFile } from '../../core/manifest/reference.js';
import { signManifestFile } from '../../core/manifest/sign.js';
import { describeSigner } from '../../core/signing/signer.js';
import { AcleCommand } from '../../ui/command.js';
import { attestFrom, signingFlags, skipCodeFlag } from '../../ui/flags/signing.js';
import { showFindings } from '../../ui/manifest-views.js';
import { print, withProgress } from '../../ui/output.js';

export default class Sign extends AcleCommand {
  static override summary = 'Lint and sign a manifest, writing FILE.sigstore.json beside it.';
  static override examples = [
    '<%= config.bin %> manifest sign files.json',
    '<%= config.bin %> manifest sign files.json --key cosign.key',
    '<%= config.bin %> manifest sign files.json --keyless',
  ];
  static override args = { file: Args.string({ description: 'The manifest.', required: true }) };
  static override flags = { ...signingFlags, ...skipCodeFlag };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Sign);
    const manifest = await parseManifest(await readManifestFile(args.file), args.file);
    const findings = lintManifest(manifest);
    if (!this.json) showFindings(findings, process.stderr);
    requireClean(findings, args.file);
    if (!flags['skip-code-check']) await checkCodeBeside(manifest, args.file);
    const attest = await attestFrom(flags);
    const {
      bundlePath: bundle,
      digest,
      signer,
    } = await withProgress('Signing', () => signManifestFile(args.file, attest));
    this.report({ bundle, digest, signer, findings }, () => {
      print(`Signed ${describeRelease(manifest)} as ${describeSigner(signer)}\nWrote ${bundle}`);
    });
  }
}
