import { resolve } from 'node:path';

import { Flags } from '@oclif/core';

import { routingOf } from '../../gate-runtime/process/target.js';
import { wrappedPaths } from '../../gate-runtime/sandbox/wrapped-configs.js';
import { type Config, findConfigs } from '../authoring/wrap/configs.js';
import type { Options } from '../authoring/wrap/options.js';
import { statusOf } from '../authoring/wrap/status.js';
import {
  failureOf,
  failureOfFiles,
  summarise,
  undoConfigs,
  wrapConfigs,
} from '../authoring/wrap/wrap.js';
import { AcleError } from '../core/errors/errors.js';
import type { Need } from '../core/errors/need.js';
import { normaliseEndpoint } from '../core/manifest/endpoint.js';
import { isFile } from '../core/platform/disk.js';
import { Home } from '../core/storage/home.js';
import { quote } from '../core/text/text.js';
import { askYes, canAsk } from '../ui/ask.js';
import { AcleCommand } from '../ui/command.js';
import { listFlag } from '../ui/flags/define.js';
import { targetSettingsIn } from '../ui/flags/gate.js';
import { say, terminalLog } from '../ui/output.js';
import { settleFlows } from '../ui/wrap-flows.js';
import { showStatus } from '../ui/wrap-status-view.js';
import { showWrap } from '../ui/wrap-view.js';

const repeated = { multiple: true, multipleNonGreedy: true } as const;
const grant = {
  ...repeated,
  helpGroup: 'PERMISSION',
  dependsOn: ['server'],
  exclusive: ['undo', 'status'],
};

export default class Wrap extends AcleCommand {
  static override summary = "Put acle in front of the servers in your MCP clients' configuration.";
  static override description =
    'It finds the configuration of Claude, Cursor, VS Code, Codex and other clients, or ' +
    'takes files and project folders. Each server is started once in the sandbox, pinned and ' +
    'signed. It gets the files and endpoints that its entry names, and acle asks about the rest.';
  static override usage =
    'wrap [PATH...] [--dry-run] [--status | --review | --undo] [--server NAME]';
  static override strict = false;
  static override examples = [
    '<%= config.bin %> wrap --dry-run',
    '<%= config.bin %> wrap .vscode/mcp.json',
    '<%= config.bin %> wrap --status',
    '<%= config.bin %> wrap --server github --review',
    '<%= config.bin %> wrap --server git --write ~/code',
    '<%= config.bin %> wrap --undo',
  ];
  static override flags = {
    'dry-run': Flags.boolean({ description: 'Show what would change. Write and contact nothing.' }),
    undo: Flags.boolean({
      description: 'Put the servers back as they were.',
      exclusive: ['enforce', 'observe', 'refresh', 'unconfined'],
    }),
    status: Flags.boolean({
      description: 'Show what is protected, last calls, open needs and updates. Change nothing.',
      exclusive: ['undo', 'enforce', 'observe', 'refresh', 'unconfined', 'review'],
    }),
    review: Flags.boolean({
      description: 'Ask about each need, also those that got a no. It takes a terminal.',
      exclusive: ['undo', 'dry-run'],
    }),
    enforce: Flags.boolean({ description: 'Hold an observed server to what it has contacted.' }),
    observe: Flags.boolean({
      description: 'Record public endpoints, and block none.',
      exclusive: ['enforce'],
    }),
    refresh: Flags.boolean({
      description: 'Pin and sign a wrapped server again, after an update.',
    }),
    flows: Flags.boolean({
      description: 'Ask before a call that could send private data, after untrusted text.',
      allowNo: true,
      exclusive: ['undo', 'status'],
    }),
    label: Flags.option({
      ...repeated,
      dependsOn: ['server'],
      exclusive: ['undo', 'status'],
      description: 'What the server returns, in place of what acle suggests for --flows.',
      options: ['private', 'untrusted', 'none'] as const,
    })(),
    server: listFlag('NAME', 'Only this server.'),
    unconfined: Flags.boolean({ description: 'Use no sandbox: files and network stay open.' }),
    var: listFlag('NAME=VALUE', "A placeholder's value, used only to list the server."),
    resolve: listFlag('NAME=ADDRESS', 'Let a name lead to a private or local address.'),
    read: Flags.string({ ...grant, description: 'A path to read.', helpValue: 'PATH' }),
    write: Flags.string({ ...grant, description: 'A path to read and write.', helpValue: 'PATH' }),
    endpoint: Flags.string({ ...grant, description: 'An endpoint.', helpValue: 'HOST:PORT' }),
    listen: Flags.string({
      ...grant,
      description: 'A port on which this machine may reach it.',
      helpValue: 'PORT',
    }),
    'unix-sockets': Flags.string({
      ...grant,
      description: "Allow sockets even where the kernel can't keep other programs' away.",
      options: ['all'],
    }),
    env: Flags.string({ ...grant, description: "A client's variable to pass.", helpValue: 'NAME' }),
  };

  #consent: Promise<boolean> | undefined;

  async run(): Promise<void> {
    const { argv, flags } = await this.parse(Wrap);
    if (flags.review && !canAsk()) {
      const advice = 'Run it in one. "acle wrap --status" lists the needs without asking.';
      throw new AcleError('usage', `--review asks the user, and so needs a terminal. ${advice}`);
    }
    const target = targetSettingsIn({ var: flags.var, resolve: flags.resolve }, []);
    const options: Options = {
      ...{ log: terminalLog, dryRun: flags['dry-run'], only: flags.server ?? [] },
      mode: flags.enforce ? 'enforce' : flags.observe ? 'observe' : undefined,
      ...{ refresh: flags.refresh, unconfined: flags.unconfined },
      mayRunUnconfined: (why) => (this.#consent ??= askUnconfined(why)),
      ask: canAsk() ? askYes : undefined,
      review: flags.review,
      ...{ vars: new Map(Object.entries(target.vars ?? {})), resolve: routingOf(target).resolve },
      grants: [
        ...needsFor('--endpoint', flags.endpoint?.map(normaliseEndpoint)),
        ...needsFor('--read', flags.read?.map(wholePath)),
        ...needsFor('--write', flags.write?.map(wholePath)),
        ...needsFor('--listen', flags.listen?.map(portNumber)),
        ...needsFor('--unix-sockets', flags['unix-sockets']),
      ],
      env: (flags.env ?? []).map(variableName),
      home: await Home.open(),
    };
    const paths = argv.map(String);
    const isLater =
      paths.length === 0 &&
      (flags.undo ||
        flags.status ||
        flags.review ||
        'flows' in flags ||
        options.mode !== undefined ||
        options.only.length > 0);
    const earlier = isLater ? (await wrappedPaths(options.home)).filter(isFile) : [];
    const configs = findConfigs(paths, process.cwd(), earlier);
    if (flags.status) return this.#status(configs, options);
    const reports = await (flags.undo ? undoConfigs : wrapConfigs)(configs, options);

    const failure = failureOf(reports, flags.undo ? [] : options.only);
    if (!this.json) showWrap(reports, { dryRun: options.dryRun, undo: flags.undo }, failure);
    const data = { dryRun: options.dryRun, configs: summarise(reports) };
    if (failure) throw failure.with(data);
    const wanted = {
      on: flags.flows as boolean | undefined,
      labels: flags.label,
      isShown: !this.json,
    };
    const flows = flags.undo ? undefined : await settleFlows(configs, wanted, options);
    this.report({ ...data, flows }, () => undefined);
  }

  async #status(configs: readonly Config[], { only, home }: Options): Promise<void> {
    const statuses = await statusOf(configs, only, home);
    const data = {
      configs: statuses.map(({ config: { path, client }, servers, error }) => {
        return { path, client, servers, code: error?.code, message: error?.message };
      }),
    };
    const failure = failureOfFiles(statuses, only);
    if (!this.json && (!failure || statuses.some(({ servers }) => servers.length > 0)))
      showStatus(statuses);
    if (failure) throw failure.with(data);
    this.report(data, () => undefined);
  }
}

async function askUnconfined(why: string): Promise<boolean> {
  if (!canAsk()) return false;
  say(why);
  return askYes('Add --unconfined, so that files and network stay open to the servers?');
}

function needsFor(flag: Need['flag'], values: readonly string[] = []): Need[] {
  return values.map((value) => ({ flag, value }));
}

function wholePath(typed: string): string {
  if (typed !== '') return resolve(typed);
  throw new AcleError('input_unreadable', 'The path "" does not exist. Name a file or a folder.');
}

function portNumber(typed: string): string {
  if (/^[1-9]\d{0,4}$/.test(typed) && Number(typed) <= 65_535) return typed;
  throw new AcleError(
    'usage',
    `${quote(typed)} is no port. Give --listen a number from 1 to 65535.`,
  );
}

function variableName(typed: string): string {
  if (/^[A-Za-z_]\w*$/.test(typed)) return typed;
  throw new AcleError('usage', "--env takes only a name. Put the value in the server's entry.");
}
