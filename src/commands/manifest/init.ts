import { existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';

import { Flags } from '@oclif/core';

import { REMOTE_LIMITS, UNCONFINED_LIMITS } from '../../../gate-runtime/process/caveats.js';
import { chosenServer } from '../../../gate-runtime/process/settings.js';
import { draftFromServer, settingsFilesOf } from '../../authoring/draft.js';
import { AcleError } from '../../core/errors/errors.js';
import { refreshManifest } from '../../core/manifest/draft.js';
import { type Change, compareManifests } from '../../core/manifest/changes.js';
import { Manifest } from '../../core/manifest/format.js';
import { formatManifest, parseManifest } from '../../core/manifest/parse.js';
import { readManifestFile, splitRelease } from '../../core/manifest/reference.js';
import { ToolSchemas } from '../../core/manifest/tool-schemas.js';
import { normaliseDeclared } from '../../core/manifest/variables.js';
import { Home } from '../../core/storage/home.js';
import { createFile, replaceFile } from '../../core/storage/write-file.js';
import { quote } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { listFlag, valueFlag } from '../../ui/flags/define.js';
import { loadedFiles, serverFlag, settingsIn, targetFlags } from '../../ui/flags/gate.js';
import { showChanges } from '../../ui/manifest-views.js';
import { say, terminalLog, warn, withProgress } from '../../ui/output.js';

type Server = NonNullable<Manifest['server']>;

export default class Init extends AcleCommand {
  static override summary = 'Run a server in its sandbox, and draft its manifest.';
  static override description =
    "The draft pins the code and every definition. Its risks come from the tools' own annotations, so review them.";
  static override usage =
    'manifest init [--name N] [--out F] (-- COMMAND... | --url URL | --config F)';
  static override examples = [
    '<%= config.bin %> manifest init --name com.example/files --out files.json --write $PWD/notes -- mcp-server-filesystem $PWD/notes',
    '<%= config.bin %> manifest init --read data=./data --endpoint api.example.com:443 --env API_KEY -- node server.js',
    '<%= config.bin %> manifest init --update --out files.json -- mcp-server-filesystem $PWD/notes',
    '<%= config.bin %> manifest init --update --config acle.yaml',
  ];
  static override flags = {
    name: valueFlag('N', "Such as com.example/files. Default: local/ and the package's name."),
    version: valueFlag('V', "Default: the package's."),
    out: Flags.string({
      description: "Where to save it. With --config, the default is the configuration's manifest.",
      helpValue: 'F',
      default: 'manifest.json',
    }),
    read: listFlag(
      '[NAME=]PATH',
      'A path that the server may read. With NAME=, it is drafted as ${NAME}.',
    ),
    write: listFlag('[NAME=]PATH', 'A path that the server may read and write.'),
    endpoint: listFlag(
      'HOST:PORT',
      "An endpoint that the server may reach at any time. '${site}:443' is the operator's to bind.",
    ),
    secret: listFlag(
      'NAME=HOST:PORT',
      'A variable whose value the gate keeps, and sends only to this endpoint.',
    ),
    update: Flags.boolean({
      description:
        'Refresh --out from the server and its package, keep its declarations, and show the diff.',
      exclusive: ['force'],
    }),
    force: Flags.boolean({ description: 'Replace --out if it exists.' }),
    config: valueFlag('acle.yaml', 'Take the server from this file. Flags override it.'),
    server: serverFlag,
    ...targetFlags,
  };

  async run(): Promise<void> {
    const { flags, metadata } = await this.parse(Init);
    const { update, force } = flags;
    const settings = await settingsIn(flags, this.serverCommand);
    const target = chosenServer(settings, flags.server);
    const configured = metadata.flags['out']?.setFromDefault ? target.manifest : undefined;
    const out = configured === undefined ? flags.out : fileOf(configured);
    checkDestination(out, update || force, flags.name);
    const old = update ? await parseManifest(await readManifestFile(out), out) : undefined;
    const vars = { ...target.vars };
    const secrets = declaredSecrets(flags.secret ?? [], old?.server?.secrets);
    const named = flags.env?.map((entry) => entry.replace(/=.*/s, '')) ?? [];
    const server = combine(
      { ...old?.server, ...(flags.secret && { secrets }) },
      {
        endpoints: flags.endpoint?.map(normaliseDeclared),
        reads: flags.read?.map((path) => declaredPath(path, vars)),
        writes: flags.write?.map((path) => declaredPath(path, vars)),
        env: [...named, ...Object.keys(target.env ?? {})].filter((it) => !(it in secrets)),
      },
    );
    const { name, version } = flags;
    const drafting = {
      target: { ...target, vars },
      server,
      name,
      version,
      out,
      settingsFiles: [...loadedFiles(flags), ...(await settingsFilesOf(settings))],
      home: await Home.open(),
    };
    const {
      manifest: drafted,
      blocked,
      packageVersion,
    } = await withProgress('Listing the server', () =>
      draftFromServer({ ...drafting, lowestRisk: 'low', log: terminalLog }),
    );
    const manifest = old
      ? {
          ...refreshManifest(old, drafted),
          // A launch that was written by hand follows its package too.
          ...(old.launch &&
            !drafted.launch && {
              launch: { ...old.launch, version: packageVersion ?? old.launch.version },
            }),
          name: name ?? old.name,
          version: version ?? nextVersion(old, packageVersion),
        }
      : drafted;
    const text = formatManifest(manifest);
    await parseManifest(Buffer.from(text), 'the draft');
    if (update || force) await replaceFile(out, text);
    else if (!(await createFile(out, text))) throw taken(out);
    const caveats = [
      ...(target.url ? [REMOTE_LIMITS] : []),
      ...(target.unconfined ? [UNCONFINED_LIMITS] : []),
    ];
    const changes = old && compareManifests(old, manifest);
    if (changes && !this.json) showChanges(changes);
    this.#describe(manifest, out, blocked, caveats, changes);
  }

  #describe(
    manifest: Manifest,
    out: string,
    blocked: string[],
    caveats: string[],
    changes?: Change[],
  ): void {
    const problems = new ToolSchemas(manifest).problems();
    caveats.forEach((caveat) => warn(caveat));
    for (const { tool, problem } of problems)
      warn(`Calls to ${quote(tool)} will be refused: ${problem}.`);
    if (blocked.length > 0) {
      const advice = 'If the server needs one, move it to "endpoints".';
      warn(
        `At start-up the server tried ${blocked.join(', ')}. The draft lists that as blocked. ${advice}`,
      );
    }
    const risks = Object.values(manifest.tools).map(({ risk }) => risk);
    const counts = ['low', 'medium', 'high'].map(
      (risk) => `${risks.filter((r) => r === risk).length} ${risk}`,
    );
    const { name, version, workload } = manifest;
    const tools = Object.keys(manifest.tools);
    this.report(
      {
        path: out,
        name,
        version,
        workload: workload?.digest,
        tools,
        blocked,
        problems,
        caveats,
        changes,
      },
      () => {
        say(
          `Drafted ${name} ${version} in ${out}: ${risks.length} tools (${counts.join(', ')} risk).`,
        );
        say(`Review it, then run: acle manifest sign ${out}`);
      },
    );
  }
}

/** The package's, unless that has not moved: then a version that the author chose stays. */
function nextVersion(
  { version, launch, workload }: Manifest,
  packaged: string | undefined,
): string {
  return packaged === undefined || packaged === (launch ?? workload?.package)?.version
    ? version
    : packaged;
}

function fileOf(configured: string): string {
  if (!splitRelease(configured)) return configured;
  const cause = `The configuration's manifest is the release ${quote(configured)}, and not a file.`;
  throw new AcleError('usage', `${cause} Say where to save the draft with --out.`);
}

/** Before the server is run, which may take a while. */
function checkDestination(out: string, mayExist: boolean, name: string | undefined): void {
  if (!mayExist && existsSync(out)) throw taken(out);
  if (!existsSync(dirname(out))) {
    throw new AcleError(
      'usage',
      `The folder of ${out} does not exist. Create it, or change --out.`,
    );
  }
  if (name !== undefined && !new RegExp(Manifest.properties.name.pattern ?? '').test(name)) {
    const advice = 'Write a namespace, a slash and a name, such as com.example/files.';
    throw new AcleError('usage', `${quote(name)} is not a manifest's name. ${advice}`);
  }
}

function taken(out: string): AcleError {
  const advice = 'Add --update to refresh it, --force to replace it, or choose another --out.';
  return new AcleError('usage', `${out} exists. ${advice}`);
}

/** `NAME=PATH` becomes `${NAME}`, and is bound to PATH for this run. */
function declaredPath(given: string, vars: Record<string, string>): string {
  const [, name, path] = /^([A-Za-z_][\w-]*)=(.+)$/s.exec(given) ?? [];
  if (given === '') throw new AcleError('usage', 'A --read or --write path is empty. Give one.');
  if (name === undefined || path === undefined)
    return given.startsWith('${') ? given : resolve(given);
  vars[name] = path;
  return `\${${name}}`;
}

/** What follows the `=` may be the value itself by mistake, so an error never repeats it. */
function declaredSecrets(given: string[], old: Server['secrets']): NonNullable<Server['secrets']> {
  const secrets = new Map(Object.entries(old ?? {}));
  for (const entry of given) {
    const [, name, endpoint] = /^([A-Za-z_]\w*)=([\w.*:[\]${}-]+:\d{1,5})$/.exec(entry) ?? [];
    if (name === undefined || endpoint === undefined) {
      const advice = 'Name where the secret may go, as in API_KEY=api.example.com:443.';
      throw new AcleError('usage', `--secret is not in the form NAME=HOST:PORT. ${advice}`);
    }
    const { endpoints = [], ...positions } = secrets.get(name) ?? {};
    const all = new Set([...endpoints, normaliseDeclared(endpoint)]);
    secrets.set(name, { ...positions, endpoints: [...all] });
  }
  return Object.fromEntries(secrets);
}

function combine(old: Server, added: Server): Server {
  const lists = (['endpoints', 'blocked', 'reads', 'writes', 'env'] as const).map(
    (key): [string, string[]] => [key, [...new Set([...(old[key] ?? []), ...(added[key] ?? [])])]],
  );
  return { ...old, ...Object.fromEntries(lists) };
}
