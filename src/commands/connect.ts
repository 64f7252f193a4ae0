import { Flags } from '@oclif/core';

import type { WrappedSession } from '../authoring/wrap/session.js';
import { clientAgent } from '../core/flows/agent.js';
import type { HostFlowOptions } from '../core/host/flows.js';
import type { Channel, Conversation } from '../core/mcp/conversation.js';
import { serveStdio } from '../core/mcp/stdio.js';
import { Home } from '../core/storage/home.js';
import { AcleCommand } from '../ui/command.js';
import { gateFlags, serverFlag } from '../ui/flags/gate.js';
import { gateUrlFlag, hostFlags } from '../ui/flags/host.js';
import { openLazily, type OpenService, openService } from '../ui/flags/open-service.js';
import { print, say, terminalLog } from '../ui/output.js';
import { stopSignal } from '../ui/signals.js';

/** Long enough for a gate to restart. */
const RETRY_MS = 10_000;

export default class Connect extends AcleCommand {
  static override summary = 'Be a plain MCP server for any client, with a gate behind it.';
  static override description =
    "It does the Host's work on each call: boundary, lease, proof and receipt. It speaks stdio, " +
    'or with --listen Streamable HTTP on loopback, behind a bearer token.';
  static override usage =
    'connect [--listen H:P] (--gate URL | [--lazy] --manifest F -- COMMAND...)';
  static override examples = [
    '<%= config.bin %> connect --manifest files.json -- mcp-server-filesystem /notes',
    '<%= config.bin %> connect --gate http://127.0.0.1:8080/mcp',
    '<%= config.bin %> connect --listen 127.0.0.1:9000 --config acle.yaml',
  ];
  static override flags = {
    gate: Flags.string(gateUrlFlag),
    listen: Flags.string({
      description:
        'Serve HTTP here. Clients send the token of "acle token --gate URL", or the value of ACLE_CONNECT_TOKEN.',
      helpValue: 'HOST:PORT',
    }),
    lazy: Flags.boolean({
      description:
        'Answer the greeting and the lists from the manifest, and launch the server when a request needs it.',
      exclusive: ['gate'],
      allowNo: true,
    }),
    server: serverFlag,
    ...hostFlags,
    ...gateFlags,
  };

  /** Set for an entry that `acle wrap` wrote, whose user may be asked for permissions. */
  protected readonly session: WrappedSession | undefined;
  /** Set for such an entry while `acle wrap --flows` holds. */
  protected readonly refine: HostFlowOptions['refine'];

  async run(): Promise<void> {
    const { flags } = await this.parse(Connect);
    const reaching = {
      trafficLog: terminalLog,
      retryMs: RETRY_MS,
      agent: clientAgent(),
      refine: this.refine,
      newWatch: this.session?.newWatch,
    };
    const open = flags.lazy ? openLazily : openService;
    const service = await open(flags, this.serverCommand, reaching).catch(
      async (error: unknown) => {
        const isForClient =
          flags.gate !== undefined && flags.listen === undefined && !process.stdin.isTTY;
        if (isForClient)
          await (await import('../services/unprepared.js')).tellClient(error, terminalLog);
        throw error;
      },
    );
    try {
      if (flags.listen === undefined) await this.#onStdio(service);
      else await this.#onHttp(service, flags.listen);
    } finally {
      await service.close();
    }
  }

  async #onStdio({ converse, messageBytes: maxMessageBytes, regrant }: OpenService): Promise<void> {
    const { stdin: input, stdout: output } = process;
    if (input.isTTY) say('This speaks MCP on stdio, for a client to launch. Press Ctrl-C to stop.');
    const options = { input, output, maxMessageBytes, log: terminalLog };
    const asking = (channel: Channel): Conversation<unknown> => {
      const conversation = converse(channel);
      return (regrant && this.session?.around(conversation, regrant)) ?? conversation;
    };
    await Promise.race([serveStdio(asking, options), stopSignal()]);
    input.destroy();
  }

  async #onHttp(service: OpenService, address: string): Promise<void> {
    const { serveConnect } = await import('../services/connect.js');
    const served = await serveConnect(service, address, await Home.open(), {
      secret: process.env['ACLE_CONNECT_TOKEN'],
      log: terminalLog,
    });
    const stopped = stopSignal();
    this.report({ url: served.url }, () => print(served.url));
    await stopped;
    await served.close();
  }
}
