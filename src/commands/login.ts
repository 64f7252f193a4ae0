import { Flags } from '@oclif/core';

import { readUserText } from '../core/config/user-file.js';
import { AcleError } from '../core/errors/errors.js';
import { logIn } from '../core/identity/oauth/login.js';
import { FLOWS } from '../core/identity/oauth/login-file.js';
import { Home } from '../core/storage/home.js';
import { AcleCommand } from '../ui/command.js';
import { proxyFlag } from '../ui/flags/proxy.js';
import { namedServer, serverArgs, serverFlags, visit } from '../ui/login.js';
import { say, warn, withProgress } from '../ui/output.js';

export default class Login extends AcleCommand {
  static override summary = 'Log in to a gate or a remote MCP server with OAuth.';
  static override description = 'Other commands then use the stored tokens, and renew them.';
  static override examples = [
    '<%= config.bin %> login https://mcp.example.com/mcp',
    '<%= config.bin %> login https://mcp.example.com/mcp --flow device --client-id acle',
    '<%= config.bin %> login https://mcp.example.com/mcp --flow client-credentials ' +
      '--oauth-issuer https://id.example.com --client-id agent --client-secret-file secret.txt',
  ];

  static override args = serverArgs;
  static override flags = {
    ...serverFlags,
    ...proxyFlag,
    flow: Flags.option({
      options: FLOWS,
      default: 'browser' as const,
      description: 'Use a browser here, a browser on any device, or a client secret alone.',
    })(),
    'client-id': Flags.string({ description: 'Your OAuth client. Without it, one is registered.' }),
    'client-secret-file': Flags.string({
      description: "A file with the client's secret. Or set ACLE_CLIENT_SECRET.",
      dependsOn: ['client-id'],
    }),
    'oauth-issuer': Flags.string({
      description: 'The provider to use, whichever the server names. A client secret needs it.',
      helpValue: 'URL',
    }),
    scope: Flags.string({
      description: 'A scope to ask for, in place of those that the server names.',
      multiple: true,
      multipleNonGreedy: true,
    }),
    dpop: Flags.boolean({ description: "Bind the tokens to this home's Host key." }),
    'redirect-port': Flags.integer({
      description: 'The port in http://127.0.0.1:PORT/callback, if the provider needs a fixed one.',
      min: 1,
      max: 65535,
    }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Login);
    const clientId = flags['client-id'];
    const request = {
      server: namedServer(args.server, flags.gate),
      flow: flags.flow,
      issuer: flags['oauth-issuer'],
      clientId,
      clientSecret: clientId ? await readSecret(flags['client-secret-file']) : undefined,
      scopes: flags.scope?.flatMap((words) => words.split(' ')).filter(Boolean),
      dpop: flags.dpop,
      redirectPort: flags['redirect-port'],
      visit,
    };
    if (request.flow === 'client-credentials' && request.clientSecret === undefined) {
      const needs = '--client-id, and a secret in --client-secret-file or ACLE_CLIENT_SECRET';
      throw new AcleError('usage', `--flow client-credentials needs ${needs}.`);
    }
    const home = await Home.open();
    const login = await withProgress('Logging in', () => logIn(home, request));
    const { server, provider, client, scopes, tokens } = login;
    const renews = login.flow === 'client-credentials' || tokens.refresh !== undefined;
    const { issuer } = provider;
    this.report(
      { server, issuer, client: client.id, scopes, scheme: tokens.scheme, renews },
      () => {
        say(`Logged in to ${server} through ${issuer}.`);
        if (!renews) warn('The provider gave no refresh token, so this login ends with its token.');
      },
    );
  }
}

async function readSecret(file: string | undefined): Promise<string | undefined> {
  if (file === undefined) return process.env['ACLE_CLIENT_SECRET']?.trim() || undefined;
  const secret = (await readUserText(file, 'client secret')).trim();
  if (/^.+$/.test(secret)) return secret;
  throw new AcleError('input_invalid', `${file} must hold the client secret alone, on one line.`);
}
