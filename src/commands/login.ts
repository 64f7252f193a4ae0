import { Flags } from '@oclif/core';

import { readUserText } from '../core/config/user-file.js';
import { AcleError } from '../core/errors/errors.js';
import { clientKeyOf } from '../core/identity/oauth/client-auth.js';
import { logIn } from '../core/identity/oauth/login.js';
import { type Client, FLOWS, REDIRECT_HOSTS } from '../core/identity/oauth/login-file.js';
import { readPrivateKey } from '../core/signing/private-key.js';
import { Home } from '../core/storage/home.js';
import { askPassphrase } from '../ui/ask.js';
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
      description: "Use a browser here, one on any device, or a client's credentials.",
    })(),
    'client-id': Flags.string({ description: 'Your OAuth client. Without it, one is registered.' }),
    'client-secret-file': Flags.string({
      description: "A file with the client's secret. Or set ACLE_CLIENT_SECRET.",
      dependsOn: ['client-id'],
    }),
    'client-key-file': Flags.string({
      description: "The client's private key, to sign a JWT with in place of a secret.",
      helpValue: 'PEM',
      dependsOn: ['client-id'],
      exclusive: ['client-secret-file'],
    }),
    'client-key-id': Flags.string({
      description: "That key's id at the provider.",
      helpValue: 'KID',
      dependsOn: ['client-key-file'],
    }),
    'client-metadata': Flags.string({
      description: 'Your client ID metadata document, for a provider that takes those.',
      helpValue: 'URL',
      exclusive: ['client-id'],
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
    'add-scope': Flags.string({
      description: 'Log in as before, with this scope too.',
      helpValue: 'SCOPE',
      multiple: true,
      multipleNonGreedy: true,
    }),
    audience: Flags.string({ description: "The API's identifier, which Auth0 needs." }),
    dpop: Flags.boolean({ description: "Bind the tokens to this home's Host key." }),
    'redirect-host': Flags.option({
      options: REDIRECT_HOSTS,
      description: 'The host in the redirect, as the client was registered. Default: 127.0.0.1.',
    })(),
    'redirect-port': Flags.integer({
      description: 'The port in http://127.0.0.1:PORT/callback, if the provider needs a fixed one.',
      min: 1,
      max: 65535,
    }),
  };

  async run(): Promise<void> {
    const { args, flags, metadata } = await this.parse(Login);
    const { 'client-id': clientId, 'client-key-file': keyFile } = flags;
    const request = {
      server: namedServer(args.server, flags.gate),
      // With --add-scope, the flow of the earlier login comes before the default.
      flow: metadata.flags['flow']?.setFromDefault ? undefined : flags.flow,
      issuer: flags['oauth-issuer'],
      clientId,
      clientMetadata: flags['client-metadata'],
      clientKey: keyFile === undefined ? undefined : await readKey(keyFile, flags['client-key-id']),
      clientSecret:
        clientId && keyFile === undefined
          ? await readSecret(flags['client-secret-file'])
          : undefined,
      scopes: split(flags.scope),
      addedScopes: split(flags['add-scope']),
      audience: flags.audience,
      redirectHost: flags['redirect-host'],
      dpop: flags.dpop,
      redirectPort: flags['redirect-port'],
      visit,
    };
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

function split(scopes: string[] | undefined): string[] | undefined {
  return scopes?.flatMap((words) => words.split(' ')).filter(Boolean);
}

async function readKey(file: string, id: string | undefined): Promise<Client['key']> {
  const { privateKey } = await readPrivateKey(file, () => askPassphrase(file));
  return clientKeyOf(privateKey, await readUserText(file, 'private key'), id);
}

async function readSecret(file: string | undefined): Promise<string | undefined> {
  if (file === undefined) return process.env['ACLE_CLIENT_SECRET']?.trim() || undefined;
  const secret = (await readUserText(file, 'client secret')).trim();
  if (/^.+$/.test(secret)) return secret;
  throw new AcleError('input_invalid', `${file} must hold the client secret alone, on one line.`);
}
