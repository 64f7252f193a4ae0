import { Flags } from '@oclif/core';

import { wrappedPaths } from '../../../gate-runtime/sandbox/wrapped-configs.js';
import { gateParties } from '../../authoring/flows/gate-parties.js';
import { ASKING_RULE, type Party, pathsAmong } from '../../authoring/flows/paths.js';
import { findConfigs } from '../../authoring/wrap/configs.js';
import { clientsOf } from '../../authoring/wrap/flow-parties.js';
import { readChoices } from '../../authoring/wrap/flows.js';
import { AcleError } from '../../core/errors/errors.js';
import type { JsonObject } from '../../core/json/json.js';
import { isFile } from '../../core/platform/disk.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { additionsFor, showAdditions, showPaths, showUnseen } from '../../ui/flow-view.js';
import { say } from '../../ui/output.js';

export default class FlowReport extends AcleCommand {
  static override summary = 'Show how private data could get out after untrusted text.';
  static override description =
    "It reads a gate's configuration, or else the wrapped entries of your clients or of the files " +
    'that you name. It starts no server.';
  static override usage = 'flow report [--config F | PATH...]';
  static override strict = false;
  static override examples = [
    '<%= config.bin %> flow report',
    '<%= config.bin %> flow report --config acle.yaml --json',
  ];
  static override flags = {
    config: Flags.string({ description: "A gate's configuration.", helpValue: 'F' }),
  };

  async run(): Promise<void> {
    const { argv, flags } = await this.parse(FlowReport);
    const [home, paths] = [await Home.open(), argv.map(String)];
    if (flags.config === undefined) return this.#ofClients(paths, home);
    if (paths.length > 0) {
      throw new AcleError('usage', "Give --config or clients' files. They are reported apart.");
    }
    const { config } = flags;
    const parties = await gateParties(config, home);
    const found = pathsAmong(parties);
    const additions = additionsFor(parties, found);
    const agents = [{ name: config, servers: parties.map(summary), paths: found, additions }];
    this.report({ agents, open: found.filter(({ open }) => open).length }, () => {
      showPaths(config, found);
      showAdditions(additions);
    });
  }

  async #ofClients(paths: string[], home: Home): Promise<void> {
    const configs = findConfigs(paths, process.cwd(), (await wrappedPaths(home)).filter(isFile));
    const choices = await readChoices(home);
    const agents = (await clientsOf(configs, choices, home)).map(({ name, parties, unseen }) => {
      return { name, servers: parties.map(summary), unseen, paths: pathsAmong(parties) };
    });
    const open = agents.flatMap((it) => it.paths).filter((it) => it.open).length;
    this.report({ agents, open, ...(open > 0 && { rule: ASKING_RULE }) }, () => {
      for (const { name, paths: found, unseen } of agents) {
        showPaths(name, found);
        showUnseen(unseen);
      }
      if (agents.length === 0) say('No MCP servers were found. Name a file, or give --config.');
      else if (open > 0 && !choices.on) say(`"acle wrap --flows" closes them with ${ASKING_RULE}`);
      else if (open > 0) say(`To close them, their Host policy needs the flow ${ASKING_RULE}`);
    });
  }
}

function summary({ name, labels, unmarked }: Party): JsonObject {
  return { name, labels: [...labels], suggested: unmarked.map((it) => ({ ...it })) };
}
