import { Args, Flags } from '@oclif/core';

import { AcleError } from '../core/errors/errors.js';
import { silentLog } from '../core/errors/log.js';
import { isArray, type JsonObject, objectOf } from '../core/json/json.js';
import type { Lease } from '../core/lease/lease.js';
import {
  isNote,
  META_FINDINGS,
  META_RECEIPT,
  metaText,
  ownRequest,
  withoutMeta,
} from '../core/mcp/acle-meta.js';
import { type Answer, errorText } from '../core/mcp/message.js';
import type { ReceiptClaims } from '../core/receipt/receipt.js';
import { readCallArguments } from '../ui/call-arguments.js';
import { AcleCommand } from '../ui/command.js';
import { gateFlags, serverFlag } from '../ui/flags/gate.js';
import { gateUrlFlag, hostFlags } from '../ui/flags/host.js';
import { type Reached, reachGate } from '../ui/flags/reach-gate.js';
import { readLeaseFile } from '../ui/lease-file.js';
import { printJson, printResult, say, terminalLog, warn } from '../ui/output.js';
import { receiptSummary, resultText } from '../ui/result-view.js';
import { stopSignal } from '../ui/signals.js';
import { terminalCaller } from '../ui/terminal-caller.js';

export default class Invoke extends AcleCommand {
  static override summary = 'Call one tool through a gate, and check its receipt.';
  static override description =
    'Exits 0 on success, 1 if the tool reported an error, 2 on bad usage, 3 if acle refused, ' +
    'and 4 if something is unreachable.';
  static override usage = 'invoke TOOL [--args JSON] (--gate URL | --manifest F -- COMMAND...)';
  static override examples = [
    `<%= config.bin %> invoke read_text_file --args '{"path":"/notes/a.txt"}' --manifest files.json -- mcp-server-filesystem /notes`,
    '<%= config.bin %> invoke write_file --args @call.json --gate http://127.0.0.1:8080/mcp --json',
  ];
  static override args = {
    tool: Args.string({ required: true, ignoreStdin: true, description: "The tool's name." }),
  };
  static override flags = {
    args: Flags.string({ description: "The call's arguments.", helpValue: 'JSON|@FILE|-' }),
    gate: Flags.string(gateUrlFlag),
    lease: Flags.string({
      description: 'Present this lease as it is, and never fetch another.',
      helpValue: 'F',
      dependsOn: ['gate'],
    }),
    server: serverFlag,
    verbose: Flags.boolean({ description: 'Show what a launched server prints.' }),
    ...hostFlags,
    ...gateFlags,
  };

  /** A gate in this process has its log on the terminal, and tells of its findings there. */
  #isRemote = false;

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Invoke);
    this.#isRemote = flags.gate !== undefined;
    const given = await readCallArguments(flags.args);
    const lease = flags.lease === undefined ? undefined : await readLeaseFile(flags.lease);
    const trafficLog = flags.verbose ? terminalLog : silentLog;
    const reached = await reachGate(flags, this.serverCommand, { trafficLog });
    try {
      await this.#call(reached, args.tool, given, lease);
    } catch (error) {
      const { caveats } = reached;
      throw error instanceof AcleError && caveats.length > 0 ? error.with({ caveats }) : error;
    } finally {
      await reached.close();
    }
  }

  async #call(
    { host, caveats }: Reached,
    tool: string,
    args: JsonObject,
    lease: Lease | undefined,
  ): Promise<void> {
    const { caller, params } = terminalCaller(host, tool, args);
    void stopSignal().then(() => caller.exchange.cancel());
    const request = ownRequest('tools/call', params);
    const { answer, receipt } = await (lease
      ? host.callUnder(lease, request, caller)
      : host.call(request, caller));
    this.#show(answer, receipt, caveats);
  }

  #show(answer: Answer, claims: ReceiptClaims | undefined, caveats: readonly string[]): void {
    const sent = answer.result ?? answer.error;
    const body = withoutMeta(sent, (key) => key === META_RECEIPT);
    const failed = answer.error !== undefined || body['isError'] === true;
    const parts = isArray(body['content']) ? body['content'] : [];
    // The gate's notes are no part of a tool's output, which may be piped to another program.
    const notes = failed ? [] : parts.filter(isNote);
    const content = parts.filter((part) => !notes.includes(part));
    const text = answer.error ? errorText(body) : resultText({ ...body, content });
    if (failed) process.exitCode = 1;
    if (this.json) {
      printJson({
        ...(failed ? { ok: false, code: 'tool_error', message: text } : { ok: true }),
        [answer.error ? 'error' : 'result']: body,
        receipt: claims && metaText(sent, META_RECEIPT),
        caveats: caveats.length > 0 ? caveats : undefined,
      });
      return;
    }
    if (failed) say(`The tool reported an error:\n${text}`);
    else if (text !== '') printResult(text);
    if (notes.length > 0) say(resultText({ content: notes }));
    const flagged = objectOf(body['_meta'])[META_FINDINGS];
    if (this.#isRemote && isArray(flagged)) {
      const rules = flagged.filter((rule) => typeof rule === 'string');
      warn(`The scan flagged this result: ${rules.join(', ')}.`);
    }
    if (claims) say(`Receipt verified: ${receiptSummary(claims)}. Use --json to keep it.`);
  }
}
