import { Flags } from '@oclif/core';

import { AcleError } from '../../core/errors/errors.js';
import {
  homeKey,
  type PublicKey,
  publicPem,
  publishedKeys,
  type Role,
  ROLES,
  toJwks,
} from '../../core/identity/keys.js';
import { type JsonObject, stringifyJson } from '../../core/json/json.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { print } from '../../ui/output.js';

export default class Show extends AcleCommand {
  static override summary = "Print the manifest key's public half, or another role's.";
  static override description = 'A key is made on first use. No private half is ever printed.';
  static override examples = [
    '<%= config.bin %> key show > author.pem',
    '<%= config.bin %> key show --gate > gate.jwks',
    '<%= config.bin %> key show --role verifier --jwks > verifier.jwks',
  ];

  static override flags = {
    gate: Flags.boolean({
      description: 'Print the keys of gate, Issuer and Verifier as a JWKS, retired ones included.',
      exclusive: ['role'],
    }),
    role: Flags.option({ options: ROLES, description: "Print this role's key in use, as PEM." })(),
    jwks: Flags.boolean({
      description: 'With the role gate, issuer or verifier: print a JWKS for "acle trust add".',
      dependsOn: ['role'],
    }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Show);
    const home = await Home.open();
    if (flags.gate || flags.jwks) {
      const jwks = await jwksOf(home, flags.role);
      this.report(jwks, () => print(stringifyJson(jwks, 2)));
      return;
    }
    const { role = 'manifest' } = flags;
    const key = await homeKey(home, role);
    const pem = publicPem(key);
    this.report({ role, id: key.id, pem, jwk: key.jwk }, () => print(pem.trimEnd()));
  }
}

async function jwksOf(home: Home, only: Role | undefined): Promise<JsonObject> {
  if (only !== undefined && !['gate', 'issuer', 'verifier'].includes(only)) {
    throw new AcleError('usage', `The ${only} key is not pinned from a JWKS. Leave out --jwks.`);
  }
  const keysOf = async (role: Role): Promise<PublicKey[]> =>
    role === (only ?? role) ? publishedKeys(home, role) : [];
  const [gate, issuer] = [await keysOf('gate'), await keysOf('issuer')];
  return toJwks({ gate, issuer, verifier: await keysOf('verifier') });
}
