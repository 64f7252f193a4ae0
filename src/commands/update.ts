import { Args } from '@oclif/core';

import { added, entriesFor } from '../authoring/add/entries.js';
import { offerOf } from '../authoring/add/offer.js';
import { withTrialHome } from '../authoring/add/trial-home.js';
import { type Config, findConfigs } from '../authoring/wrap/configs.js';
import { AcleError, asAcleError, messageOf } from '../core/errors/errors.js';
import type { JsonObject } from '../core/json/json.js';
import { authenticate } from '../core/manifest/authenticate.js';
import { accepted, type Copy, describeRelease } from '../core/manifest/reference.js';
import { compareVersions } from '../core/manifest/version.js';
import { RegistryClient } from '../core/registry/client.js';
import { askStanding, describeStanding, requireStanding } from '../core/registry/standing.js';
import { Home } from '../core/storage/home.js';
import { quote, suggest } from '../core/text/text.js';
import { addingFlags, takeOffer, type Taking } from '../ui/flags/adding.js';
import { AcleCommand } from '../ui/command.js';
import { valueFlag } from '../ui/flags/define.js';
import { targetSettingsIn } from '../ui/flags/gate.js';
import { trustedRootFlag, trustedRootFrom } from '../ui/flags/signer.js';
import { print, terminalLog as log, warn } from '../ui/output.js';

type Settings = Pick<Taking, 'flags' | 'given'> & { registry?: string; trustedRoot?: JsonObject };

export default class Update extends AcleCommand {
  static override summary = "Show each newer version's diff, accept it, and rewrite its entries.";
  static override description =
    'On a terminal it asks. In a script it takes a release that neither widens nor changes what ' +
    'the model reads, and exits 3 at any other unless you pass --yes.';
  static override examples = [
    '<%= config.bin %> update',
    '<%= config.bin %> update com.example/files --yes',
  ];
  static override args = {
    name: Args.string({
      description: 'Default: all that were accepted from a registry.',
      ignoreStdin: true,
    }),
  };
  static override flags = {
    registry: valueFlag('URL', 'Default: where each was accepted from.'),
    ...addingFlags,
    ...trustedRootFlag,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Update);
    const home = await Home.open();
    const all = await accepted.list(home);
    const chosen = all.filter(({ name, registry }) =>
      args.name === undefined ? registry !== undefined : name === args.name,
    );
    if (args.name !== undefined && chosen.length === 0) {
      const advice =
        suggest(
          args.name,
          all.map(({ name }) => name),
        ) || ' Give a name with no version, or add it with "acle add".';
      throw new AcleError('usage', `No version of ${quote(args.name)} is accepted.${advice}`);
    }
    const settings = {
      flags: { ...flags, json: this.json },
      given: targetSettingsIn(flags, []),
      registry: flags.registry,
      trustedRoot: await trustedRootFrom(flags),
    };
    const [servers, failures]: [JsonObject[], AcleError[]] = [[], []];
    for (const copy of chosen.sort((a, b) => a.name.localeCompare(b.name, 'en'))) {
      const outcome = await this.#update(copy, home, settings).catch((failure: unknown) => {
        const error = asAcleError(failure);
        if (error.code === 'cancelled') throw error;
        failures.push(error);
        return { ...error.details, status: 'stopped', code: error.code, message: error.message };
      });
      servers.push({ name: copy.name, from: copy.version, ...outcome });
    }
    const [first] = failures;
    if (first)
      throw new AcleError(first.code, failures.map(({ message }) => message).join('\n'), {
        servers,
      });
    this.report({ servers }, () => {
      if (servers.length === 0)
        print('Nothing was accepted from a registry. "acle add NAME" adds a server.');
    });
  }

  async #update(
    copy: Copy,
    home: Home,
    { flags, given, ...settings }: Settings,
  ): Promise<JsonObject> {
    const { name } = copy;
    const registry = settings.registry ?? copy.registry;
    if (registry === undefined)
      throw new AcleError('usage', `${name} came from no registry. Give --registry.`);
    const { version: listed = copy.version } =
      (await new RegistryClient(registry).find({ name, version: 'latest' }))?.server ?? {};
    const version = compareVersions(listed, copy.version) > 0 ? listed : copy.version;
    const { configs, versions } = await placesOf(name, home);
    if (version === copy.version && versions.every((it) => it === version)) {
      await checkCurrent(copy, registry, home);
      if (!this.json) print(`${describeRelease(copy)} is up to date.`);
      return { status: 'current', version };
    }
    return withTrialHome(home.root, async (trial) => {
      const offer = await offerOf(
        { name, version },
        { ...settings, registry, rollback: 'refuse', log },
        trial,
      );
      // Only add trusts a signer.
      await authenticate(offer.intact, home);
      const { facts, entries } = await takeOffer(offer, { flags, given, configs, trial });
      const release = describeRelease(offer.intact.manifest);
      if (!this.json && !flags['dry-run']) {
        print(
          entries.length > 0
            ? `Updated to ${release}. Restart your client to use it.`
            : `Accepted ${release}.`,
        );
      }
      return { ...facts, status: flags['dry-run'] ? 'available' : 'updated' };
    });
  }
}

/** The configurations that hold an added entry of this name, and the versions that those run. */
async function placesOf(
  name: string,
  home: Home,
): Promise<{ configs: Config[]; versions: string[] }> {
  const { configs: recorded = [] } = (await added.get(home, name)) ?? {};
  const [configs, versions]: [Config[], string[]] = [[], []];
  for (const config of findConfigs([], process.cwd(), [...recorded])) {
    const entries = await entriesFor(name, config, home.root).catch((error: unknown) => {
      if (recorded.includes(config.path)) throw error;
      warn(messageOf(error));
      return [];
    });
    if (entries.length > 0) configs.push(config);
    versions.push(...entries.map(({ version }) => version));
  }
  return { configs, versions };
}

/** A revoked version with no successor is not up to date. */
async function checkCurrent(copy: Copy, registry: string, home: Home): Promise<void> {
  const standing = await askStanding({ manifest: copy, digest: copy.digest }, registry, home);
  requireStanding(copy, standing);
  if (standing.status !== 'active') warn(describeStanding(copy, standing));
}
