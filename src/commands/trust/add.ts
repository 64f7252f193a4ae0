import { Args } from '@oclif/core';

import { parseUserJson, readUserText } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import {
  describePin,
  keysForRole,
  pinKeys,
  type TrustedRole,
} from '../../core/identity/trusted-keys.js';
import { trustSigner } from '../../core/manifest/trust.js';
import { describeSigner } from '../../core/signing/signer.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { anchorFrom, pinFlags, signerFlags } from '../../ui/flags/signer.js';
import { print } from '../../ui/output.js';

export default class Add extends AcleCommand {
  static override summary = "Trust a signer for one namespace's manifests, or pin a role's keys.";
  static override description = 'What was trusted before stays trusted until "acle trust remove".';
  static override examples = [
    "<%= config.bin %> trust add 'com.example/*' --key author.pem",
    '<%= config.bin %> trust add com.example/files --identity dev@example.com --issuer https://accounts.google.com',
    '<%= config.bin %> trust add com.example/files --identity REUSABLE_WORKFLOW --issuer https://token.actions.githubusercontent.com --repository https://github.com/example/files',
    '<%= config.bin %> trust add --role gate --url https://gate.example.com/mcp gate.jwks',
    '<%= config.bin %> trust add --role verifier verifier.jwks',
  ];
  static override args = {
    subject: Args.string({
      description: "A namespace: one name, 'com.example/*' or '*'. With --role, a JWKS file.",
      required: true,
      ignoreStdin: true,
    }),
  };
  static override flags = { ...signerFlags, ...pinFlags };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Add);
    if (flags.role) return this.#pin(args.subject, flags.role, flags.url);
    const [namespace, anchor] = [args.subject, await anchorFrom(flags)];
    if (!anchor) {
      const advice = 'For a file of keys, give --role.';
      throw new AcleError('usage', `Name the signer: --key, or --identity and --issuer. ${advice}`);
    }
    await trustSigner(await Home.open(), { namespace, ...anchor });
    this.report({ namespace, signer: anchor.signer }, () => {
      print(`Trusting ${describeSigner(anchor.signer)} for ${namespace}`);
    });
  }

  async #pin(path: string, role: TrustedRole, url: string | undefined): Promise<void> {
    const jwks = await parseUserJson(await readUserText(path, 'JWKS'), path);
    const keys = await pinKeys(await Home.open(), role, await keysForRole(jwks, role, path), url);
    this.report({ keys }, () => {
      for (const pin of keys) print(`Trusting the ${describePin(pin)}`);
    });
  }
}
