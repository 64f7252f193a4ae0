import { Args, Flags } from '@oclif/core';

import { AcleError } from '../../core/errors/errors.js';
import { acceptManifest, dropEarlier } from '../../core/manifest/accept.js';
import { requireClean } from '../../core/manifest/lint/lint.js';
import { grantsOf } from '../../core/manifest/permissions.js';
import { describeRelease } from '../../core/manifest/reference.js';
import { type Review, reviewManifest } from '../../core/registry/review.js';
import { describeSigner } from '../../core/signing/signer.js';
import { Home } from '../../core/storage/home.js';
import { askYes, canAsk } from '../../ui/ask.js';
import { AcleCommand } from '../../ui/command.js';
import { valueFlag } from '../../ui/flags/define.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { trustedRootFlag, trustedRootFrom } from '../../ui/flags/signer.js';
import { showChanges, showFindings, showPermissions } from '../../ui/manifest-views.js';
import { print, terminalLog as log, withProgress } from '../../ui/output.js';

export default class Accept extends AcleCommand {
  static override summary = "Review someone else's manifest, and pin its digest.";
  static override description =
    'Earlier versions stay accepted, unless you pass --only. On a terminal it asks first. In a script, an ' +
    'update that widens the newest accepted version needs --digest or --yes.';
  static override examples = [
    '<%= config.bin %> manifest accept files.json',
    '<%= config.bin %> manifest accept com.example/files@1.2.0 --registry https://registry.example',
  ];
  static override args = {
    manifest: Args.string({ description: 'A file, or NAME@VERSION.', required: true }),
  };
  static override flags = {
    registry: valueFlag('URL', 'Where it is published. Gates ask there whether it is revoked.'),
    digest: Flags.string({ description: 'Accept it only if it has this sha256:… digest.' }),
    yes: Flags.boolean({ char: 'y', description: "Don't ask, even if it widens." }),
    'dry-run': Flags.boolean({ description: 'Show the review, and accept nothing.' }),
    'allow-rollback': Flags.boolean({ description: 'Go back to it, and give up those above it.' }),
    only: Flags.boolean({ description: 'Stop accepting the earlier versions of this name.' }),
    'allow-lint-errors': Flags.boolean({ description: 'Accept it despite unwaived lint errors.' }),
    package: valueFlag(
      'NAME[@VERSION]',
      "Require provenance of this npm package, and that it holds the manifest's code.",
    ),
    ...trustedRootFlag,
    ...proxyFlag,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Accept);
    const [home, trustedRoot] = [await Home.open(), await trustedRootFrom(flags)];
    const rollback = flags['allow-rollback'] ? 'allow' : 'refuse';
    const source = { registry: flags.registry, npmPackage: flags.package };
    const review = await withProgress('Checking the manifest', () =>
      reviewManifest(args.manifest, home, { ...source, rollback, trustedRoot, log }),
    );
    const { intact, registry, changes, findings, provenance } = review;
    const { manifest, digest, signature } = intact;
    const release = describeRelease(manifest);
    if (flags.digest !== undefined && flags.digest !== digest) {
      const cause = `${release} has the digest ${digest}, not the one given.`;
      throw new AcleError('manifest_changed', `${cause} Review it again with --dry-run.`);
    }
    if (!this.json) showReview(review);
    if (!flags['allow-lint-errors']) {
      requireClean(findings, release, 'If you have read them and agree, pass --allow-lint-errors.');
    }
    const accepted = !flags['dry-run'];
    if (accepted && !flags.yes) {
      if (!this.json && canAsk()) await requireYes(release);
      else if (flags.digest === undefined) refuseWidening(review);
    }
    if (accepted) await acceptManifest(intact, registry, home, rollback);
    if (accepted && flags.only) await dropEarlier(manifest.name, home);
    const { name, version } = manifest;
    const permissions = grantsOf(manifest).map((grant) => ({ ...grant }));
    const facts = { name, version, digest, signer: signature.signer, registry, provenance };
    this.report({ accepted, ...facts, permissions, changes, findings }, () => {
      print(accepted ? `Accepted ${release}.` : 'Nothing was accepted.');
    });
  }
}

async function requireYes(release: string): Promise<void> {
  if (await askYes(`Accept ${release}?`)) return;
  throw new AcleError('manifest_unaccepted', `${release} was not accepted. Nothing changed.`);
}

function refuseWidening({ intact: { manifest, digest }, replaces, changes }: Review): void {
  const widened = changes.filter(({ effect }) => effect === 'widened');
  if (!replaces || widened.length === 0) return;
  const cause = `${describeRelease(manifest)} may do more than the accepted ${describeRelease(replaces)}, so nothing changed.`;
  const advice = `Review it with --dry-run, then pass --digest ${digest} or --yes.`;
  const details = { digest, changes: widened.map((change) => ({ ...change })) };
  throw new AcleError('manifest_unaccepted', `${cause} ${advice}`, details);
}

function showReview({ intact, registry, replaces, changes, findings, provenance }: Review): void {
  print(describeRelease(intact.manifest));
  print(`  digest    ${intact.digest}`);
  print(`  signer    ${describeSigner(intact.signature.signer)}`);
  print(
    `  built by  ${provenance ? describeSigner(provenance.builder) : 'unknown: no verified provenance'}`,
  );
  print(`  registry  ${registry ?? 'none, so no revocation will reach its gates'}\n`);
  if (replaces) {
    print(`Compared with the accepted ${describeRelease(replaces)}:`);
    showChanges(changes);
    print('');
  }
  showPermissions(intact.manifest);
  print('');
  showFindings(findings, process.stdout);
}
