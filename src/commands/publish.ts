import { dirname, join } from 'node:path';

import { Args, Flags } from '@oclif/core';

import { checkCodeBeside } from '../authoring/release/code-beside.js';
import { AcleError } from '../core/errors/errors.js';
import { stringifyJson } from '../core/json/json.js';
import { checkIntegrity, homeSigners, type Intact } from '../core/manifest/authenticate.js';
import { lintManifest, requireClean } from '../core/manifest/lint/lint.js';
import { parseManifest } from '../core/manifest/parse.js';
import { describeRelease, readManifestFile, readSignedFile } from '../core/manifest/reference.js';
import { signManifestFile } from '../core/manifest/sign.js';
import { RegistryClient } from '../core/registry/client.js';
import { publish } from '../core/registry/publish.js';
import { describeSigner } from '../core/signing/signer.js';
import { Home } from '../core/storage/home.js';
import { AcleCommand } from '../ui/command.js';
import { durationFlag } from '../ui/flags/define.js';
import { credentialFlags, credentialsFrom, requiredRegistry } from '../ui/flags/registry.js';
import { attestFrom, signingFlags, skipCodeFlag } from '../ui/flags/signing.js';
import { showFindings } from '../ui/manifest-views.js';
import { print, terminalLog, withProgress } from '../ui/output.js';

const OUTCOMES = {
  published: 'Published',
  unchanged: 'Already published:',
  'dry-run': 'Would publish',
};

export default class Publish extends AcleCommand {
  static override summary = 'Publish a signed manifest to a registry.';
  static override description =
    'An acle registry stores the manifest and its bundle. The MCP registry gets a server.json ' +
    'that points to where you host them. Running it again after a failure is safe.';
  static override examples = [
    '<%= config.bin %> publish files.json --sign --registry https://registry.example',
    '<%= config.bin %> publish files.json --registry https://registry.modelcontextprotocol.io --manifest-url https://example.com/files.json --dry-run',
  ];
  static override args = { file: Args.string({ description: 'The manifest.', required: true }) };
  static override flags = {
    registry: requiredRegistry,
    sign: Flags.boolean({
      description: 'Sign it first, as "manifest sign" does.',
      exclusive: ['dry-run'],
    }),
    ...signingFlags,
    ...skipCodeFlag,
    'dry-run': Flags.boolean({ description: 'Check and show everything, and change nothing.' }),
    'manifest-url': Flags.string({
      description: 'Where you host the manifest, with its bundle at URL.sigstore.json.',
      helpValue: 'URL',
      helpGroup: 'MCP REGISTRY',
    }),
    'server-json': Flags.string({
      description: 'The server.json to update or write. The default is beside the manifest.',
      helpValue: 'FILE',
      helpGroup: 'MCP REGISTRY',
    }),
    wait: durationFlag(
      "How long to wait for a package that the MCP registry can't see yet. Default: 5m.",
    ),
    ...credentialFlags,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Publish);
    const known = await homeSigners(await Home.open());
    if (!flags.sign && (flags.key !== undefined || flags.keyless)) {
      throw new AcleError('usage', '--key and --keyless say how to sign. Add --sign.');
    }
    const read = async (): Promise<Intact> =>
      checkIntegrity(await readSignedFile(args.file), known);
    const signed = flags.sign ? undefined : await read();
    const manifest =
      signed?.manifest ?? (await parseManifest(await readManifestFile(args.file), args.file));
    const findings = lintManifest(manifest);
    if (!this.json) showFindings(findings, process.stderr);
    requireClean(findings, args.file);
    if (!flags['skip-code-check']) await checkCodeBeside(manifest, args.file);
    if (flags.sign) await signManifestFile(args.file, await attestFrom(flags));
    const intact = signed ?? (await read());
    const { digest, signature } = intact;
    const publication = {
      intact,
      known,
      findings,
      registry: new RegistryClient(flags.registry),
      manifestUrl: flags['manifest-url'],
      serverJsonPath: flags['server-json'] ?? join(dirname(args.file), 'server.json'),
      credentials: await credentialsFrom(flags),
      dryRun: flags['dry-run'],
      waitMs: flags.wait,
      log: terminalLog,
    };
    const published = await withProgress('Publishing', () => publish(publication));
    const { name, version } = manifest;
    this.report({ name, version, digest, signer: signature.signer, ...published, findings }, () => {
      print(`${OUTCOMES[published.outcome]} ${describeRelease(manifest)}`);
      print(`  digest  ${digest}\n  signer  ${describeSigner(signature.signer)}`);
      print(`  POST    ${published.request}`);
      if (!flags['dry-run']) return;
      const upload = `  with    ${args.file} (${intact.bytes.length} bytes) and its bundle`;
      print(published.server ? stringifyJson(published.server, 2) : upload);
    });
  }
}
