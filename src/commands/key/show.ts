import { Flags } from '@oclif/core';

import { Home } from '../../core/base/home.js';
import { stringifyJson } from '../../core/base/json.js';
import { publishedKeys } from '../../core/identity/key-rotation.js';
import { homeKey, publicPem, ROLES } from '../../core/identity/keys.js';
import { toJwks } from '../../core/receipt/gate-keys.js';
import { AcleCommand } from '../../ui/command.js';
import { print } from '../../ui/output.js';

export default class Show extends AcleCommand {
  static override summary = "Print the manifest key's public half, or another role's.";
  static override description = 'A key is made on first use. No private half is ever printed.';
  static override examples = [
    '<%= config.bin %> key show > author.pem',
    '<%= config.bin %> key show --gate > gate.jwks',
    '<%= config.bin %> key show --role verifier > verifier.pem',
  ];

  static override flags = {
    gate: Flags.boolean({
      description: 'Print the keys of gate, Issuer and Verifier as a JWKS, retired ones included.',
      exclusive: ['role'],
    }),
    role: Flags.option({ options: ROLES, description: "Print this role's key in use, as PEM." })(),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Show);
    const home = await Home.open();
    if (flags.gate) {
      const jwks = toJwks({
        gate: await publishedKeys(home, 'gate'),
        issuer: await publishedKeys(home, 'issuer'),
        verifier: await publishedKeys(home, 'verifier'),
      });
      this.report(jwks, () => print(stringifyJson(jwks, 2)));
      return;
    }
    const { role = 'manifest' } = flags;
    const key = await homeKey(home, role);
    const pem = publicPem(key);
    this.report({ role, id: key.id, pem, jwk: key.jwk }, () => print(pem.trimEnd()));
  }
}
