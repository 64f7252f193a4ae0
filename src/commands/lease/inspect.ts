import { Args } from '@oclif/core';

import { describePolicy } from '../../core/attestation/appraisal.js';
import { stringifyJson } from '../../core/json/json.js';
import type { LeaseClaims } from '../../core/lease/lease.js';
import { MANY_CALLS } from '../../core/policy/boundary.js';
import { listEffects, printable } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { readLeaseFile } from '../../ui/lease-file.js';
import { formatRows, print, say } from '../../ui/output.js';

export default class Inspect extends AcleCommand {
  static override summary = 'Show what a lease allows.';
  static override description =
    'Nothing is verified: only its gate can tell whether a lease is still good.';
  static override examples = ['<%= config.bin %> lease inspect a.lease'];
  static override args = { file: Args.string({ required: true, ignoreStdin: true }) };

  async run(): Promise<void> {
    const { args } = await this.parse(Inspect);
    const { claims } = await readLeaseFile(args.file);
    const secondsLeft = Math.ceil(claims.exp - Date.now() / 1000);
    this.report({ lease: claims, expired: secondsLeft <= 0, verified: false }, () => {
      print(formatRows(rowsOf(claims, secondsLeft).filter(([, value]) => value !== '')));
      say('This is what the file says. Its signature was not checked.');
    });
  }
}

function rowsOf(claims: LeaseClaims, secondsLeft: number): [string, string][] {
  const { boundary, workload, policies } = claims;
  const { object, assurance, calls } = boundary;
  const lines = (items: string[]): string => items.map(printable).join('\n');
  return [
    ['id', claims.jti],
    ['tool', `${boundary.tool} (${boundary.operation}, ${boundary.risk} risk)`],
    ['caller', `${claims.sub}, holding the key ${claims.cnf.jkt}`],
    ['gate', claims.aud],
    ['expires', secondsLeft > 0 ? `in ${secondsLeft} s` : `expired ${-secondsLeft} s ago`],
    ['calls', calls === MANY_CALLS ? 'any number' : String(calls)],
    ['object', object ? `${object.pointer} = ${stringifyJson(object.value ?? null)}` : ''],
    ['arguments', boundary.exact === undefined ? '' : `exactly ${boundary.exact}`],
    [
      'bounds',
      lines(boundary.bounds.map(({ pointer, bound }) => `${pointer} ${stringifyJson(bound)}`)),
    ],
    ['endpoints', boundary.downstream.join(', ') || "none but the server's own"],
    ['effects', listEffects(boundary.effects).join(', ')],
    [
      'budgets',
      lines(boundary.charges.map(({ amount, limit, rule }) => `${amount} of ${limit}: ${rule}`)),
    ],
    [
      'workflows',
      lines(boundary.steps.map(({ index, steps }) => `step ${index + 1} of ${steps.join(' → ')}`)),
    ],
    ['workload', `${workload.name} ${workload.code ?? '(remote, not measured)'}`],
    ['instance', workload.instance],
    ['appraisal', `no older than ${assurance.freshnessMs} ms`],
    [
      'policies',
      `Host ${describePolicy(policies.host)}\nprovider ${describePolicy(policies.provider)}`,
    ],
    ['receipt', boundary.receipt ? 'owed' : 'not owed'],
  ];
}
