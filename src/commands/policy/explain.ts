import { Args, Flags } from '@oclif/core';

import { principalId } from '../../core/identity/access-token.js';
import { DEFAULT_SUBJECT } from '../../core/identity/authority.js';
import { explainCall, type Part } from '../../core/policy/explain.js';
import { loadPolicy } from '../../core/policy/load.js';
import { printable } from '../../core/text/text.js';
import { readCallArguments } from '../../ui/call-arguments.js';
import { AcleCommand } from '../../ui/command.js';
import { configFlags, needManifest, rulesIn } from '../../ui/flags/gate.js';
import { hostPolicyFlag, manifestToTry } from '../../ui/flags/policy.js';
import { print } from '../../ui/output.js';

const VALUE_WIDTH = 40;
const claim = { helpGroup: 'CALLER', helpValue: 'NAME' };
const claims = { ...claim, multiple: true, multipleNonGreedy: true } as const;

export default class Explain extends AcleCommand {
  static override summary = "Show a call's risk and boundary, and the rule behind each part.";
  static override description = 'Nothing is called, and no budget or workflow is consulted.';
  static override examples = [
    `<%= config.bin %> policy explain read --args '{"path":"/a"}' --manifest m.json --policy p.yaml`,
  ];
  static override args = { tool: Args.string({ required: true }) };
  static override flags = {
    args: Flags.string({ description: "The call's arguments.", helpValue: 'JSON|@FILE|-' }),
    manifest: Flags.string({ description: 'The manifest.', helpValue: 'F' }),
    policy: Flags.string({ description: "The provider's policy.", helpValue: 'F' }),
    'host-policy': hostPolicyFlag,
    ...configFlags,
    subject: Flags.string({ ...claim, description: 'Who calls.', default: DEFAULT_SUBJECT }),
    tenant: Flags.string({ ...claim, description: "The caller's tenant." }),
    group: Flags.string({ ...claims, description: "One of the caller's groups." }),
    scope: Flags.string({ ...claims, description: "One of the token's scopes." }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Explain);
    const given = await rulesIn(flags);
    const manifest = await manifestToTry(needManifest(given.manifest));
    const host = await loadPolicy(given.hostPolicy, 'host', manifest);
    const provider = await loadPolicy(given.policy, 'provider', manifest);
    const { subject, tenant, group: groups = [], scope: scopes = [] } = flags;
    const principal = { id: principalId('', subject), issuer: '', subject, tenant, groups, scopes };
    const call = { tool: args.tool, arguments: await readCallArguments(flags.args), principal };
    const { boundary, parts, refusal } = explainCall({ host, provider }, manifest, call);
    const data = { risk: boundary.risk, parts, boundary };
    if (refusal) {
      if (!this.json) printParts(parts);
      throw refusal.with(data);
    }
    this.report(data, () => {
      printParts(parts);
      print('\nThe call is within this boundary.');
    });
  }
}

function printParts(parts: readonly Part[]): void {
  const width = Math.min(VALUE_WIDTH, Math.max(...parts.map(({ value }) => value.length)));
  for (const { term, value, rule } of parts) {
    const gap = value.length > width ? `\n${' '.repeat(12 + width)}` : '';
    print(`${term.padEnd(12)}${printable(value).padEnd(width)}${gap}  ${printable(rule)}`);
  }
}
