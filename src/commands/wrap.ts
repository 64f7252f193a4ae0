import { resolve } from 'node:path';

import { Flags } from '@oclif/core';

import { routingOf } from '../../gate-runtime/process/target.js';
import { wrappedPaths } from '../../gate-runtime/sandbox/wrapped-configs.js';
import { findConfigs } from '../authoring/wrap/configs.js';
import type { Options } from '../authoring/wrap/options.js';
import { failureOf, summarise, undoConfigs, wrapConfigs } from '../authoring/wrap/wrap.js';
import { AcleError } from '../core/errors/errors.js';
import { normaliseEndpoint } from '../core/manifest/endpoint.js';
import { isFile, statOf } from '../core/platform/disk.js';
import { Home } from '../core/storage/home.js';
import { quote } from '../core/text/text.js';
import { askYes, canAsk } from '../ui/ask.js';
import { AcleCommand } from '../ui/command.js';
import { listFlag } from '../ui/flags/define.js';
import { targetSettingsIn } from '../ui/flags/gate.js';
import { say, terminalLog } from '../ui/output.js';
import { showWrap } from '../ui/wrap-view.js';

const repeated = { multiple: true, multipleNonGreedy: true } as const;
const grant = { ...repeated, helpGroup: 'PERMISSION', dependsOn: ['server'], exclusive: ['undo'] };

export default class Wrap extends AcleCommand {
  static override summary = "Put acle in front of the servers in your MCP clients' configuration.";
  static override description =
    'It finds the configuration of Claude Desktop, Claude Code, Cursor, VS Code and Codex, or ' +
    'takes files and project folders. Each server is started once in the sandbox, pinned and ' +
    'signed. Its public endpoints are only observed until you run "acle wrap --enforce".';
  static override usage = 'wrap [PATH...] [--dry-run] [--undo | --enforce] [--server NAME]';
  static override strict = false;
  static override examples = [
    '<%= config.bin %> wrap --dry-run',
    '<%= config.bin %> wrap .vscode/mcp.json',
    '<%= config.bin %> wrap --enforce',
    '<%= config.bin %> wrap --server git --write ~/code',
    '<%= config.bin %> wrap --undo',
  ];
  static override flags = {
    'dry-run': Flags.boolean({ description: 'Show what would change. Write and contact nothing.' }),
    undo: Flags.boolean({
      description: 'Put the servers back as they were.',
      exclusive: ['enforce', 'observe', 'refresh', 'unconfined'],
    }),
    enforce: Flags.boolean({ description: 'Declare the endpoints seen so far, and block others.' }),
    observe: Flags.boolean({ description: 'Go back to observing.', exclusive: ['enforce'] }),
    refresh: Flags.boolean({
      description: 'Pin and sign a wrapped server again, after an update.',
    }),
    server: listFlag('NAME', 'Only this server.'),
    unconfined: Flags.boolean({ description: 'Use no sandbox: files and network stay open.' }),
    var: listFlag('NAME=VALUE', "A placeholder's value, used only to list the server."),
    resolve: listFlag('NAME=ADDRESS', 'Let a name lead to a private or local address.'),
    read: Flags.string({ ...grant, description: 'A path to read.', helpValue: 'PATH' }),
    write: Flags.string({ ...grant, description: 'A path to read and write.', helpValue: 'PATH' }),
    endpoint: Flags.string({ ...grant, description: 'An endpoint.', helpValue: 'HOST:PORT' }),
    env: Flags.string({ ...grant, description: "A client's variable to pass.", helpValue: 'NAME' }),
  };

  #consent: Promise<boolean> | undefined;

  async run(): Promise<void> {
    const { argv, flags } = await this.parse(Wrap);
    const target = targetSettingsIn({ var: flags.var, resolve: flags.resolve }, []);
    const options: Options = {
      ...{ log: terminalLog, dryRun: flags['dry-run'], only: flags.server ?? [] },
      mode: flags.enforce ? 'enforce' : flags.observe ? 'observe' : undefined,
      ...{ refresh: flags.refresh, unconfined: flags.unconfined },
      mayRunUnconfined: (why) => (this.#consent ??= askUnconfined(why)),
      mayReach: async (server, endpoint) =>
        canAsk() && askYes(`${quote(server)} tried the local service ${endpoint}. Allow that?`),
      ...{ vars: new Map(Object.entries(target.vars ?? {})), resolve: routingOf(target).resolve },
      grants: {
        endpoints: (flags.endpoint ?? []).map(normaliseEndpoint),
        reads: (flags.read ?? []).map(existingPath),
        writes: (flags.write ?? []).map(existingPath),
        env: (flags.env ?? []).map(variableName),
      },
      home: await Home.open(),
    };
    const paths = argv.map(String);
    const isLater =
      paths.length === 0 && (flags.undo || options.mode !== undefined || options.only.length > 0);
    const earlier = isLater ? (await wrappedPaths(options.home)).filter(isFile) : [];
    const configs = findConfigs(paths, process.cwd(), earlier);
    const reports = await (flags.undo ? undoConfigs : wrapConfigs)(configs, options);

    const failure = failureOf(reports, flags.undo ? [] : options.only);
    if (!this.json) showWrap(reports, { dryRun: options.dryRun, undo: flags.undo }, failure);
    const data = { dryRun: options.dryRun, configs: summarise(reports) };
    if (failure) throw failure.with(data);
    this.report(data, () => undefined);
  }
}

async function askUnconfined(why: string): Promise<boolean> {
  if (!canAsk()) return false;
  say(why);
  return askYes('Add --unconfined, so that files and network stay open to the servers?');
}

function existingPath(typed: string): string {
  if (typed !== '' && statOf(resolve(typed))) return resolve(typed);
  throw new AcleError(
    'input_unreadable',
    `The path ${quote(typed, 400)} does not exist. Create it.`,
  );
}

function variableName(typed: string): string {
  if (/^[A-Za-z_]\w*$/.test(typed)) return typed;
  throw new AcleError('usage', "--env takes only a name. Put the value in the server's entry.");
}
