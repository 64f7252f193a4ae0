import { Args, Flags } from '@oclif/core';

import { Admin } from '../../../gate-runtime/process/admin/client.js';
import { AcleError } from '../../core/errors/errors.js';
import { parseGateUrl } from '../../core/host/connection.js';
import type { Revocation } from '../../core/ledger/ledger.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { valueFlag } from '../../ui/flags/define.js';
import { gateUrlFlag } from '../../ui/flags/host.js';
import { readLeaseFile } from '../../ui/lease-file.js';
import { say } from '../../ui/output.js';

export default class Revoke extends AcleCommand {
  static override summary = 'Revoke a lease, or all that a subject or a workload has now.';
  static override description =
    "Calls that run under those leases end within a second. It needs the gate's own home. The " +
    'subject may ask for new leases; to stop that, deny it in the provider policy.';
  static override examples = [
    '<%= config.bin %> lease revoke a.lease --gate http://127.0.0.1:8080/mcp',
    '<%= config.bin %> lease revoke --subject ci --gate http://127.0.0.1:8080/mcp',
  ];
  static override args = {
    file: Args.string({ ignoreStdin: true, description: 'A saved lease.' }),
  };
  static override flags = {
    gate: Flags.string({ ...gateUrlFlag, required: true }),
    id: Flags.string({ description: "A lease's id, as in the audit log." }),
    subject: valueFlag('NAME', 'Every lease of this subject.'),
    workload: valueFlag('ID', 'Every lease for this code digest or instance id.'),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Revoke);
    const { id, subject, workload } = flags;
    const saved = args.file === undefined ? undefined : (await readLeaseFile(args.file)).claims.jti;
    const named: Revocation[] = [
      ...[saved, id].flatMap((lease) => (lease === undefined ? [] : { lease })),
      ...(subject === undefined ? [] : [{ subject }]),
      ...(workload === undefined ? [] : [{ workload }]),
    ];
    const [revocation] = named;
    if (revocation === undefined || named.length > 1) {
      throw new AcleError(
        'usage',
        'Name one thing to revoke: a lease file, --id, --subject or --workload.',
      );
    }
    const url = parseGateUrl(flags.gate);
    const admin = await Admin.open(await Home.open(), url);
    await admin.revoke(url, revocation).finally(() => admin.close());
    const what =
      'lease' in revocation
        ? `the lease ${revocation.lease}`
        : `the leases of ${subject ?? workload ?? ''}`;
    const next = nextStep(revocation);
    this.report({ revoked: revocation, next }, () => {
      say(
        `Revoked ${what}. Calls that run under ${'lease' in revocation ? 'it' : 'them'} are being stopped.`,
      );
      if (next !== undefined) say(next);
    });
  }
}

function nextStep(revocation: Revocation): string | undefined {
  const reload = 'and send the gate SIGHUP, or restart it with --policy if it has none';
  if ('workload' in revocation) {
    const remedy =
      'list only the code that may serve under "workload.digests" in the provider policy';
    return `This code can get new leases at once. To stop that, ${remedy}, ${reload}.`;
  }
  if (!('subject' in revocation)) return undefined;
  const cause = 'This subject can still get a new lease at once, and make low-risk calls.';
  const rule = `  - { deny: true, when: { subject: ${JSON.stringify(revocation.subject)} } }`;
  return `${cause} To stop that, add this under "rules" in the provider policy, ${reload}:\n${rule}`;
}
