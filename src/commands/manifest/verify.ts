import { Args, Flags } from '@oclif/core';

import { readUserFile, readUserText } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { authenticate, authenticateAs } from '../../core/manifest/authenticate.js';
import type { Manifest } from '../../core/manifest/format.js';
import { describeRelease } from '../../core/manifest/reference.js';
import { requirePacked } from '../../core/registry/archive.js';
import {
  type Provenance,
  requireNpmProvenance,
  requireWorkload,
  verifyProvenance,
} from '../../core/registry/provenance.js';
import { resolveSigned } from '../../core/registry/pull.js';
import {
  askStanding,
  describeStanding,
  requireKnownStanding,
} from '../../core/registry/standing.js';
import { describeSigner } from '../../core/signing/signer.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { optionalRegistry } from '../../ui/flags/registry.js';
import { anchorFrom, signerFlags, trustedRootFrom } from '../../ui/flags/signer.js';
import { print, warn, withProgress } from '../../ui/output.js';

const helpGroup = 'PROVENANCE';

export default class Verify extends AcleCommand {
  static override summary = "Check a manifest's signature and signer. It works offline.";
  static override description =
    'With no signer given, it must be one that this home trusts. It fails if the home knows that ' +
    'the manifest was revoked or withdrawn.';
  static override examples = [
    '<%= config.bin %> manifest verify files.json --key author.pem',
    '<%= config.bin %> manifest verify files.json --identity dev@example.com --issuer https://accounts.google.com',
  ];
  static override args = {
    manifest: Args.string({ description: 'A file, or NAME@VERSION.', required: true }),
  };
  static override flags = {
    ...signerFlags,
    registry: optionalRegistry,
    ...proxyFlag,
    provenance: Flags.boolean({
      description: "Also fetch the npm package's provenance, and tie it to the manifest's code.",
      helpGroup,
    }),
    package: Flags.string({
      description: 'Do that for this npm package, if the manifest pins none.',
      helpValue: 'NAME[@VERSION]',
      exclusive: ['tarball'],
      helpGroup,
    }),
    tarball: Flags.string({
      description: "Check offline that this npm tarball or wheel holds the manifest's code.",
      helpValue: 'FILE',
      helpGroup,
    }),
    attestation: Flags.string({
      description: "The tarball's SLSA provenance, as a Sigstore bundle.",
      helpValue: 'FILE',
      dependsOn: ['tarball'],
      helpGroup,
    }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Verify);
    const [home, anchor] = [await Home.open(), await anchorFrom(flags)];
    const signed = await withProgress('Reading', () =>
      resolveSigned(args.manifest, flags.registry, home),
    );
    const { manifest, digest, signature } = await (anchor
      ? authenticateAs(signed, anchor)
      : authenticate(signed, home));
    if (flags.registry !== undefined && !signed.files) {
      await askStanding({ manifest, digest }, flags.registry, home).catch((error: unknown) => {
        // A deprecation by a signer whom only the flags name is not this home's to record.
        if (!(error instanceof AcleError && error.code === 'signer_untrusted')) throw error;
      });
    }
    const standing = await requireKnownStanding({ manifest, digest }, home);
    if (standing?.status === 'deprecated') warn(describeStanding(manifest, standing));
    const { tarball } = flags;
    if (tarball !== undefined && flags.attestation === undefined) {
      await requirePacked(
        await readUserFile(tarball, 'tarball'),
        requireWorkload(manifest),
        tarball,
      );
    }
    const provenance =
      flags.provenance || (flags.package ?? flags.attestation) !== undefined
        ? await withProgress('Checking provenance', () => requireProvenance(manifest, flags))
        : undefined;
    const { name, version } = manifest;
    this.report({ name, version, digest, signer: signature.signer, provenance, tarball }, () => {
      print(`Verified ${describeRelease(manifest)}, signed by ${describeSigner(signature.signer)}`);
      if (tarball !== undefined) print(`${tarball} holds its code.`);
      if (provenance) print(`Its code was built by ${describeSigner(provenance.builder)}`);
    });
  }
}

async function requireProvenance(
  manifest: Manifest,
  flags: Partial<Record<'package' | 'tarball' | 'attestation' | 'trusted-root', string>>,
): Promise<Provenance> {
  const [{ tarball, attestation }, trustedRoot] = [flags, await trustedRootFrom(flags)];
  if (tarball === undefined || attestation === undefined) {
    return requireNpmProvenance(manifest, flags.package, trustedRoot);
  }
  const attested = {
    tarball: await readUserFile(tarball, 'tarball'),
    bundle: await readUserText(attestation, 'attestation'),
  };
  return verifyProvenance(requireWorkload(manifest), attested, trustedRoot);
}
