import { Flags } from '@oclif/core';

import { AcleError } from '../core/errors/errors.js';
import { parseGateUrl } from '../core/host/connection.js';
import { DEFAULT_SUBJECT, mintToken } from '../core/identity/authority.js';
import { homeKey } from '../core/identity/keys.js';
import { parseDuration } from '../core/policy/duration.js';
import { Home } from '../core/storage/home.js';
import { AcleCommand } from '../ui/command.js';
import { identityFlags, identityIn } from '../ui/flags/host.js';
import { print } from '../ui/output.js';

export default class Token extends AcleCommand {
  static override summary = "Print a bearer token of this home's own authority.";
  static override description =
    'It is good only at that URL, and only if what listens there runs from this home. A token ' +
    'alone lists tools and makes low-risk calls; every other call needs a lease too.';
  static override examples = [
    '<%= config.bin %> token --gate http://127.0.0.1:8080/mcp',
    '<%= config.bin %> token --gate http://127.0.0.1:8080/mcp --subject ci --lifetime 10m',
  ];
  static override flags = {
    gate: Flags.string({
      description: 'The URL of a gate, or of "acle connect --listen".',
      helpValue: 'URL',
      required: true,
    }),
    lifetime: Flags.string({ description: 'How long it is good for.', default: '1h' }),
    ...identityFlags,
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Token);
    const lifetimeSeconds = Math.floor(parseDuration(flags.lifetime) / 1000);
    if (!(lifetimeSeconds >= 1)) {
      throw new AcleError(
        'usage',
        '--lifetime must be a second or more, written like 30s, 10m or 7d.',
      );
    }
    const identity = identityIn(flags);
    const audience = parseGateUrl(flags.gate).href;
    const grant = {
      ...identity,
      subject: identity.subject ?? DEFAULT_SUBJECT,
      audience,
      lifetimeSeconds,
    };
    const token = mintToken(grant, await homeKey(await Home.open(), 'authority'), Date.now());
    this.report({ token, expiresIn: lifetimeSeconds }, () => print(token));
  }
}
