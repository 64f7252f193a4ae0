import { Args, Flags } from '@oclif/core';

import { replaceFile } from '../../core/storage/write-file.js';
import { readCallArguments } from '../../ui/call-arguments.js';
import { AcleCommand } from '../../ui/command.js';
import { gateUrlFlag, hostFlags } from '../../ui/flags/host.js';
import { reachGate } from '../../ui/flags/reach-gate.js';
import { print, say } from '../../ui/output.js';
import { terminalCaller } from '../../ui/terminal-caller.js';

export default class Issue extends AcleCommand {
  static override summary = 'Get a lease for one call, to present with "acle invoke --lease".';
  static override description =
    "It is bound to this home's key and to the gate's running instance, and is good for a minute at most.";
  static override examples = [
    `<%= config.bin %> lease issue write_file --args '{"path":"/notes/a.txt","content":"hi"}' --gate http://127.0.0.1:8080/mcp --out a.lease`,
  ];
  static override args = {
    tool: Args.string({ required: true, ignoreStdin: true, description: "The tool's name." }),
  };
  static override flags = {
    args: Flags.string({ description: "The call's arguments.", helpValue: 'JSON|@FILE|-' }),
    gate: Flags.string({ ...gateUrlFlag, required: true }),
    out: Flags.string({ description: 'Save it here. The default is to print it.', helpValue: 'F' }),
    ...hostFlags,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Issue);
    const given = await readCallArguments(flags.args);
    const reached = await reachGate(flags, this.serverCommand);
    try {
      const { caller, params } = terminalCaller(reached.host, args.tool, given);
      const { jws, claims } = await reached.host.lease(params, caller);
      const { out } = flags;
      if (out !== undefined) await replaceFile(out, `${jws}\n`, 0o600);
      const { risk, calls } = claims.boundary;
      const terms = `${risk} risk, ${calls === 1 ? 'one call' : 'reusable'}, ${Math.round(claims.exp - claims.iat)} s`;
      const data = {
        lease: jws,
        id: claims.jti,
        expiresAt: new Date(claims.exp * 1000).toISOString(),
        out,
      };
      this.report(data, () =>
        out === undefined ? print(jws) : say(`Saved the lease in ${out}: ${terms}.`),
      );
    } finally {
      await reached.close();
    }
  }
}
