import { Args, Flags, type Interfaces } from '@oclif/core';

import { parseGateUrl } from '../core/host/connection.js';
import { tokenRefusal } from '../core/host/gate-request.js';
import { notJoined, type Offer, type Offered, readOffer, takeOffer } from '../core/host/join.js';
import { tokensFor } from '../core/host/open.js';
import { discoverResource } from '../core/identity/oauth/discovery.js';
import { logIn } from '../core/identity/oauth/login.js';
import { FLOWS } from '../core/identity/oauth/login-file.js';
import { storedLogin } from '../core/identity/oauth/stored-login.js';
import { stringifyJson } from '../core/json/json.js';
import { requireClean } from '../core/manifest/lint/lint.js';
import { describeRelease } from '../core/manifest/reference.js';
import { describeSigner } from '../core/signing/signer.js';
import { Home } from '../core/storage/home.js';
import { printable } from '../core/text/text.js';
import { askYes, canAsk } from '../ui/ask.js';
import { AcleCommand } from '../ui/command.js';
import { valueFlag } from '../ui/flags/define.js';
import { identityIn, tokenFlags, tokenIn } from '../ui/flags/host.js';
import { proxyFlag } from '../ui/flags/proxy.js';
import { visit } from '../ui/login.js';
import { showChanges, showFindings, showPermissions } from '../ui/manifest-views.js';
import { print, say, terminalLog, warn } from '../ui/output.js';

const FOLLOWING =
  'With --follow, a newer manifest by the same signer is accepted if it widens nothing and its ' +
  "lint is clean. That leaves the reading of changed descriptions to the gate's operator.";

type JoinFlags = Interfaces.InferredFlags<typeof Join.flags>;

export default class Join extends AcleCommand {
  static override summary = 'Prepare this home for every server of a gate.';
  static override description =
    "It shows the gate's key and each signer and manifest. On a yes it logs in, pins and accepts " +
    'them, and prints the entries for a client.';
  static override examples = ['<%= config.bin %> join https://gate.example.com/mcp --follow'];
  static override args = {
    url: Args.string({ required: true, ignoreStdin: true, description: "The gate's URL." }),
  };
  static override flags = {
    yes: Flags.boolean({ char: 'y', description: "Don't ask." }),
    follow: Flags.boolean({
      description: 'Accept later versions that widen nothing, with no question.',
      allowNo: true,
    }),
    'allow-rollback': Flags.boolean({
      description: 'Accept a version below one that this home has accepted.',
    }),
    'allow-lint-errors': Flags.boolean({ description: 'Accept despite unwaived lint errors.' }),
    flow: Flags.option({
      options: FLOWS,
      description: 'How to log in. For more choices, run "acle login" first.',
    })(),
    'client-id': valueFlag('ID', 'Your OAuth client. Without it, one is registered.'),
    ...tokenFlags,
    ...proxyFlag,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Join);
    const home = await Home.open();
    const rollback = flags['allow-rollback'] ? 'beside' : 'refuse';
    const offer = await readOffer(parseGateUrl(args.url), home, rollback, terminalLog);
    const { servers } = offer;
    if (!this.json) show(servers);
    for (const { findings, intact, isAccepted } of servers) {
      if (isAccepted || flags['allow-lint-errors']) continue;
      requireClean(
        findings,
        describeRelease(intact.manifest),
        'If you have read them and agree, pass --allow-lint-errors.',
      );
    }
    if (flags.follow) say(FOLLOWING);
    if (!flags.yes) {
      if (this.json || !canAsk()) throw notJoined('Read the review, then pass --yes.');
      if (!(await askYes('Trust this gate and these signers, and accept these manifests?')))
        throw notJoined('Run it again to say yes.');
    }
    await takeOffer(offer, home, flags.follow, await logInOnce(offer, home, flags));

    const entry = ({ name, url }: Offered) =>
      [name, { command: 'acle', args: ['connect', '--gate', url.href] }] as const;
    const mcpServers = Object.fromEntries(servers.map(entry));
    const facts = servers.map(({ name, url, intact: { manifest, digest, signature }, keys }) => ({
      name,
      url: url.href,
      manifest: describeRelease(manifest),
      digest,
      signer: signature.signer,
      key: keys[0]?.id,
    }));
    this.report({ servers: facts, mcpServers }, () => {
      say(
        `Joined. Add this to your client's configuration${tokenIn(flags) ? ', with ACLE_TOKEN in "env"' : ''}:`,
      );
      print(stringifyJson({ mcpServers }, 2));
    });
  }
}

function show(servers: readonly Offered[]): void {
  for (const id of new Set(servers.map(({ keys }) => keys[0]?.id)))
    print(`The gate's key is ${id ?? ''}\n`);
  for (const {
    url,
    intact,
    isSignerTrusted,
    isAccepted,
    changes,
    findings,
    caveats,
    hosts,
  } of servers) {
    print(
      `${describeRelease(intact.manifest)} at ${url.href}${isAccepted ? ' (accepted before)' : ''}`,
    );
    print(`  digest  ${intact.digest}`);
    print(
      `  signer  ${describeSigner(intact.signature.signer)}${isSignerTrusted ? '' : ' (new to you)'}\n`,
    );
    if (changes) {
      print('Compared with the version that you accepted:');
      showChanges(changes);
    }
    if (!isAccepted) showPermissions(intact.manifest);
    for (const [name, host] of hosts) print(printable(`At this gate, \${${name}} is ${host}`));
    if (!isAccepted) showFindings(findings, process.stdout);
    caveats.forEach((caveat) => warn(caveat));
    print('');
  }
}

/** Logs in again only for a server that takes no earlier login. Gives, by server, whose login it uses. */
async function logInOnce(
  { servers, combined }: Offer,
  home: Home,
  flags: JoinFlags,
): Promise<Map<URL, string>> {
  const [token, identity, logins] = [tokenIn(flags), identityIn(flags), new Map<URL, string>()];
  const works = async (url: URL, login: string): Promise<boolean> => {
    const tokens = await storedLogin(home, login);
    return tokens !== undefined && !(await tokenRefusal({ url, tokens, home }).catch(() => true));
  };
  for (const { url } of servers) {
    const server = combined ?? url;
    let login: string | undefined;
    if (token === undefined) {
      for (const known of new Set([url.href, server.href, ...logins.values()])) {
        if (login === undefined && (await works(url, known))) login = known;
      }
      if (login === undefined && (await discoverResource(server)).issuers.length > 0) {
        await logIn(home, { server, flow: flags.flow, clientId: flags['client-id'], visit });
        login = server.href;
      }
    }
    if (login !== undefined) logins.set(url, login);
    const stored = login === undefined ? undefined : await storedLogin(home, login);
    const tokens = stored ?? (await tokensFor({ token, identity, url, home }));
    const refusal = await tokenRefusal({ url, tokens, home });
    if (refusal === undefined) continue;
    // Without the combined endpoint, one token may well be for one of several servers.
    const isForAll = token !== undefined && (combined !== undefined || servers.length === 1);
    if (stored !== undefined || isForAll) throw refusal;
    warn(`You have no token for ${url.href}. Ask its operator for one, and set ACLE_TOKEN.`);
  }
  return logins;
}
