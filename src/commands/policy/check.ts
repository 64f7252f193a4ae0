import { Args, Flags } from '@oclif/core';

import { AcleError } from '../../core/errors/errors.js';
import type { Manifest } from '../../core/manifest/format.js';
import { loadPolicy, type Owner } from '../../core/policy/load.js';
import { readPolicy } from '../../core/policy/read.js';
import { checkAgreement, policyWarnings } from '../../core/policy/review.js';
import { AcleCommand } from '../../ui/command.js';
import { configFlags, rulesIn } from '../../ui/flags/gate.js';
import { hostPolicyFlag, manifestToTry } from '../../ui/flags/policy.js';
import { print, warn } from '../../ui/output.js';

const UNCHECKED = 'Names of tools and arguments were not checked. Pass --manifest to check them.';

type PolicyFile = Readonly<{ owner: Owner; path: string }>;

export default class Check extends AcleCommand {
  static override summary = "Check a provider's policy, a Host's, or that the two agree.";
  static override examples = [
    '<%= config.bin %> policy check policy.yaml --manifest notes.json',
    '<%= config.bin %> policy check policy.yaml --host-policy host.yaml --manifest notes.json',
  ];
  static override args = { policy: Args.string({ description: "The provider's policy." }) };
  static override flags = {
    manifest: Flags.string({ description: 'Check names against this manifest.', helpValue: 'F' }),
    'host-policy': hostPolicyFlag,
    ...configFlags,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Check);
    const files: PolicyFile[] = [];
    const given = await rulesIn({ ...flags, policy: args.policy });
    if (given.policy !== undefined) files.push({ owner: 'provider', path: given.policy });
    if (given.hostPolicy !== undefined) files.push({ owner: 'host', path: given.hostPolicy });
    if (files.length === 0) {
      throw new AcleError('usage', 'Name a policy file, as in "acle policy check policy.yaml".');
    }
    const manifest = given.manifest === undefined ? undefined : await manifestToTry(given.manifest);
    const policies = await Promise.all(
      files.map(async ({ owner, path }) => {
        const { id, version } = (await readPolicy(path, owner, manifest)).value;
        return { owner, path, id, version };
      }),
    );
    const warnings = manifest ? await review(files, manifest) : [UNCHECKED];
    this.report({ policies, warnings }, () => {
      for (const warning of warnings) warn(warning);
      for (const { owner, path, id, version } of policies) {
        print(`${path}: ${owner} policy ${id}, version ${version}, is valid.`);
      }
    });
  }
}

async function review(files: readonly PolicyFile[], manifest: Manifest): Promise<string[]> {
  const policies = await Promise.all(
    files.map(({ path, owner }) => loadPolicy(path, owner, manifest)),
  );
  checkAgreement(policies, manifest);
  return [...new Set(policies.flatMap((policy) => policyWarnings(policy, manifest)))];
}
