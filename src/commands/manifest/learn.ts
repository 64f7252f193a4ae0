import { Args, Flags } from '@oclif/core';

import { chosenServer, typedVars } from '../../../gate-runtime/process/settings.js';
import { readCalls, uncalledTools } from '../../authoring/learn/calls-file.js';
import { Consent } from '../../authoring/learn/consent.js';
import { LiveSession } from '../../authoring/learn/live.js';
import { Proposal } from '../../authoring/learn/proposal.js';
import { replay } from '../../authoring/learn/replay.js';
import { openLearnTarget } from '../../authoring/learn/run.js';
import { saveProposal } from '../../authoring/learn/save.js';
import { AcleError } from '../../core/errors/errors.js';
import { compareManifests } from '../../core/manifest/changes.js';
import { parseManifest } from '../../core/manifest/parse.js';
import { readManifestFile } from '../../core/manifest/reference.js';
import { serveStdio } from '../../core/mcp/stdio.js';
import { Home } from '../../core/storage/home.js';
import { askYes, canAsk } from '../../ui/ask.js';
import { AcleCommand } from '../../ui/command.js';
import { listFlag, valueFlag } from '../../ui/flags/define.js';
import { serverFlag, settingsIn, targetFlags } from '../../ui/flags/gate.js';
import { endLearning } from '../../ui/learn-view.js';
import { terminalLog, warn, withProgress } from '../../ui/output.js';
import { stopSignal } from '../../ui/signals.js';

const SCHEMAS_ONLY =
  "The server is not in a sandbox, so its files and endpoints can't be seen or limited. " +
  'Only output schemas are learnt.';

export default class Learn extends AcleCommand {
  static override summary = 'Watch real calls, and add what each tool needs to its manifest.';
  static override description =
    'The server runs in its sandbox, and gets a new endpoint or path only with your consent. ' +
    'The calls are real. One that missed a path is made again only if it contacted and wrote ' +
    'nothing. With --live, this command is itself a stdio server for a client to launch.';
  static override usage =
    'manifest learn FILE (--calls F | --live) (-- COMMAND... | --url URL | --config F)';
  static override examples = [
    '<%= config.bin %> manifest learn git.json --calls calls.jsonl -- uvx mcp-server-git',
    '<%= config.bin %> manifest learn fx.json --calls calls.json --allow api.example.com:443 --allow ./cache -- node server.js',
    '<%= config.bin %> manifest learn fx.json --live -- node server.js',
  ];
  static override args = { file: Args.string({ description: 'The manifest.', required: true }) };
  static override flags = {
    calls: Flags.string({
      description: 'A JSON list of {"name", "arguments"}, or one a line.',
      helpValue: 'F',
      exclusive: ['live'],
    }),
    live: Flags.boolean({
      description: "Serve MCP on stdio, and learn from the client's calls.",
      exclusive: ['json'],
    }),
    allow: listFlag(
      'HOST:PORT|PATH',
      'Let this through without asking. A path starts with / or ./',
    ),
    'allow-all': Flags.boolean({ description: 'Never ask. Only for a server that you trust.' }),
    rules: Flags.boolean({
      description:
        'Propose request rules for every endpoint, not only those with a secret or a rule.',
    }),
    'paths-per-tool': Flags.boolean({
      description:
        'Give a path only to the tool that used it. Tools with different paths share no memory.',
    }),
    'closed-schemas': Flags.boolean({
      description: 'Infer output schemas that withhold a result with a member that no call showed.',
    }),
    config: valueFlag('acle.yaml', 'Take the server from this file. Flags override it.'),
    server: serverFlag,
    'dry-run': Flags.boolean({ description: 'Make the calls, show the diff, and save nothing.' }),
    ...targetFlags,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Learn);
    if (flags.calls === undefined && !flags.live) {
      const ways = '--calls F for a file of calls, or --live for a client to launch this';
      throw new AcleError('usage', `Say where the calls come from: ${ways}.`);
    }
    const [{ file }, dryRun] = [args, flags['dry-run']];
    const consent = new Consent(flags.allow ?? [], flags['allow-all']);
    const original = await parseManifest(await readManifestFile(file), file);
    const calls = flags.calls === undefined ? undefined : await readCalls(flags.calls);
    const target = chosenServer(await settingsIn(flags, this.serverCommand), flags.server);
    const proposal = new Proposal(original, new Map(Object.entries(target.vars ?? {})), {
      hosts: typedVars(target),
      rulesForAll: flags.rules,
      pathsPerTool: flags['paths-per-tool'],
      closedSchemas: flags['closed-schemas'],
      given: [
        ...(original.server?.env ?? []).flatMap((name) => process.env[name] ?? []),
        ...Object.values(target.env ?? {}).map(String),
        ...(target.command ?? []).slice(1).map((word) => String(word).replace(/^--?[\w-]+=/, '')),
      ],
    });
    const home = await Home.open();
    const server = await withProgress('Measuring the server', () =>
      openLearnTarget(proposal, file, target, { home, log: terminalLog }),
    );
    if (target.url !== undefined || target.unconfined) warn(SCHEMAS_ONLY);
    const save = (): Promise<void> =>
      dryRun ? Promise.resolve() : saveProposal(proposal, file, home);

    if (calls && canAsk()) consent.ask = askYes;
    const outcomes = calls
      ? await replay(calls, proposal, consent, server)
      : await serveLive({ proposal, consent, target: server, save });
    await save();
    const changes = compareManifests(original, proposal.addedTo(original));
    const output = this.json ? 'json' : flags.live ? 'stderr' : 'stdout';
    const [{ warnings, gaps }, { unasked }] = [proposal.rules, consent];
    const uncalled = uncalledTools(original.tools, [...proposal.called]);
    endLearning({ uncalled, file, dryRun, changes, outcomes, unasked, warnings, gaps }, output);
  }
}

async function serveLive(parts: ConstructorParameters<typeof LiveSession>[1]): Promise<[]> {
  const { stdin: input, stdout: output } = process;
  const { log, limits } = parts.target;
  if (input.isTTY) log.info('This speaks MCP on stdio, for a client to launch. Ctrl-C stops it.');
  // Ending the input lets the session stop its server and note what it tried on the way out.
  void stopSignal().then(() => input.destroy());
  const options = { input, output, maxMessageBytes: limits.messageBytes, log };
  await serveStdio((channel) => new LiveSession(channel, parts), options);
  return [];
}
