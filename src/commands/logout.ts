import { serverName } from '../core/http/secure-url.js';
import { logOut } from '../core/identity/oauth/login.js';
import { Home } from '../core/storage/home.js';
import { AcleCommand } from '../ui/command.js';
import { proxyFlag } from '../ui/flags/proxy.js';
import { namedServer, serverArgs, serverFlags } from '../ui/login.js';
import { say, terminalLog, withProgress } from '../ui/output.js';

export default class Logout extends AcleCommand {
  static override summary = "Forget a server's tokens, and ask the provider to revoke them.";
  static override examples = ['<%= config.bin %> logout https://mcp.example.com/mcp'];
  static override args = serverArgs;
  static override flags = { ...serverFlags, ...proxyFlag };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Logout);
    const url = namedServer(args.server, flags.gate);
    const home = await Home.open();
    const ended = await withProgress('Logging out', () => logOut(home, url, terminalLog));
    const server = serverName(url);
    const revoked = ended?.revoked ?? false;
    this.report({ server, removed: ended !== undefined, revoked }, () => {
      if (!ended) say(`You were not logged in to ${server}.`);
      else say(`Logged out of ${server}.${revoked ? '' : ' The provider revoked nothing.'}`);
    });
  }
}
