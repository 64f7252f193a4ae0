import { access, constants } from 'node:fs/promises';
import { dirname } from 'node:path';

import { Args, Flags } from '@oclif/core';

import { AcleError } from '../core/errors/errors.js';
import { silentLog } from '../core/errors/log.js';
import type { CheckedAnswer } from '../core/host/calls.js';
import type { Host } from '../core/host/host.js';
import { isArray, type JsonObject, objectOf } from '../core/json/json.js';
import {
  isNote,
  META_FINDINGS,
  META_RECEIPT,
  metaText,
  ownRequest,
  withoutMeta,
} from '../core/mcp/acle-meta.js';
import { Exchange } from '../core/mcp/conversation.js';
import { type Answer, errorText } from '../core/mcp/message.js';
import type { ReceiptClaims } from '../core/receipt/receipt.js';
import { isFolder } from '../core/platform/disk.js';
import { replaceFile } from '../core/storage/write-file.js';
import { readCallArguments, readPairs, typedArguments } from '../ui/call-arguments.js';
import { AcleCommand } from '../ui/command.js';
import { durationFlag, valueFlag } from '../ui/flags/define.js';
import { gateFlags, serverFlag } from '../ui/flags/gate.js';
import { gateUrlFlag, hostFlags } from '../ui/flags/host.js';
import { reachGate, withDefaultGate } from '../ui/flags/reach-gate.js';
import { readLeaseFile } from '../ui/lease-file.js';
import { printJson, printResult, say, terminalLog, warn } from '../ui/output.js';
import { featureText, receiptSummary, resultText } from '../ui/result-view.js';
import { stopSignal } from '../ui/signals.js';
import { askServer, terminalCaller } from '../ui/terminal-caller.js';

export default class Invoke extends AcleCommand {
  static override summary = 'Call one tool through a gate, and check its receipt.';
  static override description =
    'Exits 0 on success, 1 if the tool reported an error, 2 on bad usage, 3 if acle refused, ' +
    'and 4 if something is unreachable.';
  static override usage = 'invoke TOOL [KEY=VALUE...] (--gate URL | --manifest F [-- COMMAND...])';
  static override examples = [
    '<%= config.bin %> invoke read_text_file path=/notes/a.txt --manifest files.json -- mcp-server-filesystem /notes',
    '<%= config.bin %> invoke write_file --args @call.json --gate http://127.0.0.1:8080/mcp --receipt call.jws',
    '<%= config.bin %> invoke --prompt summary topic=tides --gate http://127.0.0.1:8080/mcp',
  ];
  static override strict = false;
  static override args = {
    tool: Args.string({
      ignoreStdin: true,
      description: "The tool's name. Each KEY=VALUE after it is read by the tool's input schema.",
    }),
  };
  static override flags = {
    args: Flags.string({ description: "The call's arguments.", helpValue: 'JSON|@FILE|-' }),
    resource: Flags.string({
      description: 'Read this resource, and call no tool.',
      helpValue: 'URI',
      exclusive: ['prompt', 'args', 'lease', 'receipt'],
    }),
    prompt: Flags.string({
      description: 'Get this prompt, and call no tool.',
      helpValue: 'NAME',
      exclusive: ['lease', 'receipt'],
    }),
    timeout: durationFlag('Give up after this long, the wait for a gate included.'),
    receipt: valueFlag('FILE', 'Ask for a receipt whatever the risk, and save it here.'),
    gate: Flags.string({ ...gateUrlFlag, description: 'A running gate. Default: ACLE_GATE.' }),
    lease: Flags.string({
      description: 'Present this lease as it is, and never fetch another.',
      helpValue: 'F',
    }),
    server: serverFlag,
    verbose: Flags.boolean({ description: 'Show what a launched server prints.' }),
    ...hostFlags,
    ...gateFlags,
  };

  /** A gate in this process has its log on the terminal, and tells of its findings there. */
  #isRemote = false;

  async run(): Promise<void> {
    const parsed = await this.parse(Invoke);
    const flags = withDefaultGate(parsed.flags, this.serverCommand);
    const { resource, prompt, timeout, receipt } = flags;
    this.#isRemote = flags.gate !== undefined;
    const words = parsed.argv.map(String);
    const tool = (resource ?? prompt) === undefined ? words.shift() : undefined;
    if (
      (tool ?? resource ?? prompt) === undefined ||
      (resource !== undefined && words.length > 0)
    ) {
      throw new AcleError(
        'usage',
        'Name one tool, --resource or --prompt. "acle tools" lists the tools.',
      );
    }
    if (flags.lease !== undefined && !this.#isRemote) {
      throw new AcleError('usage', 'A lease is for a running gate. Add --gate URL.');
    }
    const pairs = readPairs(words);
    const given = await readCallArguments(flags.args);
    const lease = flags.lease === undefined ? undefined : await readLeaseFile(flags.lease);
    if (receipt !== undefined) await requireWritable(receipt);
    const endsAt = timeout === undefined ? undefined : performance.now() + timeout;
    const trafficLog = flags.verbose ? terminalLog : silentLog;
    const reached = await reachGate(flags, this.serverCommand, {
      trafficLog,
      waitMs: timeout ?? 'default',
    });
    const { host, caveats } = reached;
    try {
      if (tool === undefined) {
        const params =
          prompt === undefined
            ? { uri: resource }
            : { name: prompt, arguments: { ...given, ...Object.fromEntries(pairs) } };
        await this.#fetch(
          host,
          prompt === undefined ? 'resources/read' : 'prompts/get',
          params,
          endsAt,
        );
        return;
      }
      const args = { ...given, ...typedArguments(pairs, tool, host.terms.signed.manifest) };
      const { caller, params } = terminalCaller(host, tool, args);
      const request = ownRequest('tools/call', params);
      const call = (): Promise<CheckedAnswer> =>
        lease
          ? host.callUnder(lease, request, caller)
          : host.call(request, { ...caller, wantsReceipt: receipt !== undefined });
      const { answer, receipt: claims } = await within(endsAt, caller.exchange, call);
      this.#show(answer, claims, caveats, receipt);
      if (receipt !== undefined)
        await saveReceipt(receipt, claims && metaText(answer.result ?? answer.error, META_RECEIPT));
    } catch (error) {
      if (!(error instanceof AcleError)) throw error;
      const { receipt: jws } = error.details;
      if (receipt !== undefined && typeof jws === 'string') await saveReceipt(receipt, jws);
      throw caveats.length > 0 ? error.with({ caveats }) : error;
    } finally {
      await reached.close();
    }
  }

  async #fetch(
    host: Host,
    method: string,
    params: JsonObject,
    endsAt: number | undefined,
  ): Promise<void> {
    const exchange = new Exchange(() => undefined);
    const { result, error } = await within(endsAt, exchange, () =>
      askServer(host, method, params, exchange),
    );
    if (result) {
      this.report({ result }, () => printResult(featureText(result)));
      return;
    }
    process.exitCode = 1;
    if (this.json) printJson({ ok: false, code: 'tool_error', message: errorText(error), error });
    else say(`The server reported an error:\n${errorText(error)}`);
  }

  #show(
    answer: Answer,
    claims: ReceiptClaims | undefined,
    caveats: readonly string[],
    file?: string,
  ): void {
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
    if (claims)
      say(
        `Receipt verified: ${receiptSummary(claims)}.${file ? '' : ' Use --receipt FILE to keep it.'}`,
      );
  }
}

/** Cancels the work at a signal, or when its time is up. */
async function within<T>(
  endsAt: number | undefined,
  exchange: Exchange,
  work: () => Promise<T>,
): Promise<T> {
  void stopSignal().then(() => exchange.cancel());
  if (endsAt === undefined) return work();
  const late = (ran: boolean): AcleError => {
    const what = ran
      ? 'The request was cancelled, but may have had its effect.'
      : 'Nothing was sent.';
    return new AcleError('timeout', `--timeout has run out. ${what} Allow more time.`, { ran });
  };
  if (endsAt <= performance.now()) throw late(false);
  let timer: NodeJS.Timeout | undefined;
  const expiry = new Promise<never>((_resolve, reject) => {
    timer = setTimeout(() => {
      reject(late(true));
      exchange.cancel();
    }, endsAt - performance.now());
  });
  return Promise.race([work(), expiry]).finally(() => clearTimeout(timer));
}

/** Before the call, whose receipt could otherwise be lost. */
async function requireWritable(path: string): Promise<void> {
  const isOpen = await access(dirname(path), constants.W_OK).then(
    () => true,
    () => false,
  );
  if (isOpen && path !== '' && !isFolder(path)) return;
  throw new AcleError(
    'usage',
    `Can't write the receipt to ${path}. Name a file in a folder that exists.`,
  );
}

async function saveReceipt(path: string, jws: string | undefined): Promise<void> {
  if (jws === undefined) warn(`This lease brings no receipt, so ${path} was not written.`);
  else await replaceFile(path, `${jws}\n`);
}
