import { Args, Flags } from '@oclif/core';

import { chooseConfigs } from '../authoring/add/clients.js';
import { type PlannedEntry, requireLaunch } from '../authoring/add/entries.js';
import { offerOf } from '../authoring/add/offer.js';
import { withTrialHome } from '../authoring/add/trial-home.js';
import { checkGiven } from '../authoring/add/values.js';
import { AcleError } from '../core/errors/errors.js';
import { stringifyJson } from '../core/json/json.js';
import { accepted, describeRelease, splitRelease } from '../core/manifest/reference.js';
import { quote } from '../core/text/text.js';
import { addingFlags, homeRoot, takeOffer } from '../ui/flags/adding.js';
import { AcleCommand } from '../ui/command.js';
import { valueFlag } from '../ui/flags/define.js';
import { targetSettingsIn } from '../ui/flags/gate.js';
import { anchorFrom, signerFlags, trustedRootFrom } from '../ui/flags/signer.js';
import { print, terminalLog as log, withProgress } from '../ui/output.js';

const MCP_REGISTRY = 'https://registry.modelcontextprotocol.io';

export default class Add extends AcleCommand {
  static override summary =
    'Review a published server, install it, and add it to your MCP clients.';
  static override description =
    'A yes trusts its signer for this name alone. The server is started once before anything is ' +
    "saved. With no CONFIG, the entry goes to your user's clients, or else to this project's.";
  static override usage = 'add NAME[@VERSION] [CONFIG...]';
  static override examples = [
    '<%= config.bin %> add com.example/files --registry https://registry.example',
    '<%= config.bin %> add com.example/files@1.2.0 .mcp.json --var data=~/notes --key author.pem --yes',
  ];
  static override strict = false;
  static override args = {
    release: Args.string({
      description: "NAME or NAME@VERSION, and then clients' files or projects.",
      required: true,
      ignoreStdin: true,
    }),
  };
  static override flags = {
    registry: Flags.string({
      description: 'Default: where the name was accepted from, or else the MCP registry.',
      helpValue: 'URL',
      env: 'ACLE_REGISTRY',
    }),
    name: valueFlag('NAME', "The entry's name. Default: the part after the slash."),
    'allow-rollback': Flags.boolean({ description: 'Go back to it, and give up those above it.' }),
    ...addingFlags,
    ...signerFlags,
  };

  async run(): Promise<void> {
    const { args, argv, flags } = await this.parse(Add);
    const release = splitRelease(args.release) ?? splitRelease(`${args.release}@latest`);
    if (!release || this.serverCommand.length > 0) {
      const advice =
        'Write a name such as com.example/files, and no command. "acle registry search" finds one.';
      throw new AcleError('usage', `Can't add ${quote(args.release)}. ${advice}`);
    }
    const entryName = flags.name ?? release.name.replace(/^.*\//, '').replaceAll('.', '-');
    if (!/^[\w-]{1,64}$/.test(entryName)) {
      throw new AcleError(
        'usage',
        `Clients take no server named ${quote(entryName)}. Give --name, in letters, digits, _ and -.`,
      );
    }
    const configs = await chooseConfigs(argv.slice(1).map(String), process.cwd());
    const [given, anchor, trustedRoot] = [
      targetSettingsIn(flags, []),
      await anchorFrom(flags),
      await trustedRootFrom(flags),
    ];
    await withTrialHome(homeRoot(), async (trial) => {
      const registry =
        flags.registry ?? (await accepted.get(trial, release.name))?.registry ?? MCP_REGISTRY;
      const rollback = flags['allow-rollback'] ? 'allow' : 'refuse';
      const offer = await withProgress('Checking the manifest', () =>
        offerOf(release, { registry, anchor, trustedRoot, rollback, log }, trial),
      );
      const { manifest } = offer.intact;
      requireLaunch(manifest);
      checkGiven(manifest, given);
      const { facts, entries } = await takeOffer(offer, {
        flags: { ...flags, json: this.json },
        given,
        configs,
        entryName,
        trial,
      });
      this.report(facts, () => showAdded(describeRelease(manifest), entries[0]));
    });
  }
}

function showAdded(release: string, entry: PlannedEntry | undefined): void {
  if (entry === undefined) {
    print('Nothing was added.');
    return;
  }
  const {
    config,
    name,
    words: [command, ...args],
  } = entry;
  if (config) {
    print(`Added ${release} as ${quote(name)}. Restart your client to use it.`);
    return;
  }
  print(`Installed ${release}. No client's configuration was found, so give your client this:`);
  print(stringifyJson({ mcpServers: { [name]: { command, args } } }, 2));
}
