import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

import { Args, Flags } from '@oclif/core';

import { chosenServer, typedVars } from '../../../gate-runtime/process/settings.js';
import { type Call, readCalls, uncalledTools } from '../../authoring/learn/calls-file.js';
import { installPacked } from '../../authoring/release/install-packed.js';
import {
  type Ending,
  judge,
  junitXml,
  type TestResult,
} from '../../authoring/release/test-report.js';
import { AcleError } from '../../core/errors/errors.js';
import type { Host } from '../../core/host/host.js';
import { homeKey } from '../../core/identity/keys.js';
import { parseManifest } from '../../core/manifest/parse.js';
import { describeRelease, readManifestFile } from '../../core/manifest/reference.js';
import { signManifestFile } from '../../core/manifest/sign.js';
import { ownRequest } from '../../core/mcp/acle-meta.js';
import { errorText } from '../../core/mcp/message.js';
import { Home } from '../../core/storage/home.js';
import { replaceFile } from '../../core/storage/write-file.js';
import { quote } from '../../core/text/text.js';
import { AcleCommand } from '../../ui/command.js';
import { valueFlag } from '../../ui/flags/define.js';
import { gateFlags, serverFlag, settingsIn, targetFlags } from '../../ui/flags/gate.js';
import { reachGate } from '../../ui/flags/reach-gate.js';
import { writeLine } from '../../ui/manifest-views.js';
import { print, warn, withProgress } from '../../ui/output.js';
import { resultText } from '../../ui/result-view.js';
import { terminalCaller } from '../../ui/terminal-caller.js';

export default class Test extends AcleCommand {
  static override summary = 'Make a file of calls under enforcement, and check how each ends.';
  static override description =
    'The manifest need not be signed. A call must succeed, unless its "expect" is {"error": true} ' +
    'or {"code": CODE}. {"text": TEXT} demands a part of the answer. A failure exits 3.';
  static override usage =
    'manifest test FILE --calls F [--tarball F] (-- COMMAND... | --url URL | --config F)';
  static override examples = [
    '<%= config.bin %> manifest test manifest.json --calls calls.jsonl -- node index.js',
    '<%= config.bin %> manifest test manifest.json --calls calls.jsonl --tarball notes-0.1.0.tgz --junit report.xml',
  ];
  static override args = { file: Args.string({ description: 'The manifest.', required: true }) };
  static override flags = {
    calls: Flags.string({
      description: 'A JSON list of {"name", "arguments", "expect"}, or one a line.',
      helpValue: 'F',
      required: true,
    }),
    tarball: Flags.string({
      description: 'Install this npm tarball or wheel afresh, and test that.',
      helpValue: 'FILE',
      exclusive: ['url'],
    }),
    junit: valueFlag('FILE', 'Also write the results here, as JUnit XML.'),
    config: gateFlags.config,
    policy: gateFlags.policy,
    server: serverFlag,
    ...targetFlags,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Test);
    const bytes = await readManifestFile(args.file);
    const [manifest, calls] = [await parseManifest(bytes, args.file), await readCalls(flags.calls)];
    const target = chosenServer(await settingsIn(flags, this.serverCommand), flags.server);
    const results: TestResult[] = [];
    const folder = await mkdtemp(join(tmpdir(), 'acle-test-'));
    try {
      // A new home has no lock, budget or mark from an earlier run. A remote server needs its login.
      const home = await (target.url === undefined ? Home.open(join(folder, 'home')) : Home.open());
      const signed = join(folder, 'manifest.json');
      await writeFile(signed, bytes);
      await signManifestFile(signed, await homeKey(home, 'manifest'));
      let command = this.serverCommand;
      if (flags.tarball !== undefined) {
        const packed = {
          file: flags.tarball,
          manifest,
          command: target.command?.map(String) ?? [],
          vars: typedVars(target),
        };
        await mkdir(join(folder, 'installed'));
        command = await withProgress('Installing', () =>
          installPacked(packed, join(folder, 'installed')),
        );
      }
      const reached = await reachGate({ ...flags, manifest: signed }, command, { home });
      try {
        for (const call of calls) results.push(await this.#test(reached.host, call));
      } finally {
        await reached.close();
      }
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
    const reaching = calls.filter(({ expect }) => expect?.code === undefined);
    const uncovered = uncalledTools(
      manifest.tools,
      reaching.map(({ name }) => name),
    );
    if (flags.junit !== undefined) {
      await mkdir(dirname(flags.junit), { recursive: true });
      await replaceFile(flags.junit, junitXml(describeRelease(manifest), results, uncovered));
    }
    this.#conclude(results, uncovered);
  }

  async #test(host: Host, call: Call): Promise<TestResult> {
    const begun = performance.now();
    const ending = await endingOf(host, call);
    const failure = judge(ending, call.expect);
    if (!this.json) {
      writeLine(
        process.stdout,
        0,
        `${failure ? 'FAIL' : 'ok  '}  ${call.name}`,
        failure ? 'red' : undefined,
      );
      if (failure) writeLine(process.stdout, 6, failure);
    }
    return {
      tool: call.name,
      outcome: ending.outcome,
      seconds: Math.round(performance.now() - begun) / 1000,
      failure,
    };
  }

  #conclude(calls: TestResult[], uncovered: string[]): void {
    const failed = calls.filter(({ failure }) => failure !== undefined).length;
    if (uncovered.length > 0 && !this.json) {
      warn(`No call covered ${uncovered.map((it) => quote(it)).join(', ')}.`);
    }
    if (failed > 0) {
      const advice = 'Correct the server, or declare what it needs with "acle manifest learn".';
      throw new AcleError('test_failed', `${failed} of ${calls.length} calls failed. ${advice}`, {
        calls,
        uncovered,
      });
    }
    this.report({ calls, uncovered }, () =>
      print(`${calls.length} of ${calls.length} calls passed.`),
    );
  }
}

async function endingOf(host: Host, { name, arguments: args }: Call): Promise<Ending> {
  const { caller, params } = terminalCaller(host, name, args);
  try {
    const { result, error } = (await host.call(ownRequest('tools/call', params), caller)).answer;
    if (error) return { outcome: 'tool_error', text: errorText(error) };
    return { outcome: result['isError'] === true ? 'tool_error' : 'ok', text: resultText(result) };
  } catch (error) {
    if (!(error instanceof AcleError) || error.code === 'cancelled') throw error;
    return { outcome: error.code, text: error.message };
  }
}
