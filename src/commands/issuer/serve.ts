import { Flags } from '@oclif/core';

import { AcleError } from '../../core/errors/errors.js';
import { parseListenAddress } from '../../core/http/listen.js';
import { Home } from '../../core/storage/home.js';
import { issuerService } from '../../services/issuer/service.js';
import { loadServiceRules } from '../../services/signed-api/rules.js';
import { AcleCommand } from '../../ui/command.js';
import { needManifest, rulesIn } from '../../ui/flags/gate.js';
import { oauthFlags, oauthFrom, readOauthSettings } from '../../ui/flags/oauth.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { serveUntilStopped, serviceFlags } from '../../ui/flags/service.js';
import { print, terminalLog as log } from '../../ui/output.js';

export default class Serve extends AcleCommand {
  static override summary = "Issue one gate's leases, as a service of its own.";
  static override description =
    'It serves the keys that "acle trust add --role client" pinned, and believes the ' +
    'appraisals of those that "acle trust add --role verifier" pinned.';

  static override examples = [
    '<%= config.bin %> issuer serve --manifest manifest.json --gate https://gate.example.com/mcp ' +
      '--oauth-issuer https://id.example.com --listen 0.0.0.0:8442 --tls-cert tls.pem --tls-key tls.key',
  ];

  static override flags = {
    ...proxyFlag,
    ...serviceFlags,
    gate: Flags.string({
      description: "The gate's URL: its --public-url, if it has one.",
      helpValue: 'URL',
      required: true,
    }),
    ...oauthFlags,
    config: Flags.string({
      description:
        'A copy of the gate\'s acle.yaml, for "oauth". Without --manifest, also for that and the policy.',
      helpValue: 'F',
      helpGroup: 'OAUTH',
    }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Serve);
    const [home, address] = [await Home.open(), parseListenAddress(flags.listen)];
    const saved = flags.config === undefined ? undefined : await readOauthSettings(flags.config);
    const { issuer, ...checks } = { ...saved, ...oauthFrom(flags) };
    if (issuer === undefined) {
      const cause = "A separate Issuer can't check the tokens of a gate's built-in authority.";
      throw new AcleError('usage', `${cause} Give both the same --oauth-issuer.`);
    }
    const { manifest, policy } = await rulesIn(
      flags.manifest === undefined ? flags : { ...flags, config: undefined },
    );
    const rules = await loadServiceRules(
      home,
      { ...flags, manifest: needManifest(manifest), policy },
      log,
    );
    const setup = { home, gate: flags.gate, oauth: { issuer, ...checks }, clock: Date.now, log };
    const service = await issuerService({ ...rules, ...setup });
    const ready = (url: string): void => this.report({ url }, () => print(url));
    await serveUntilStopped(service, rules.policy, address, flags, ready);
  }
}
