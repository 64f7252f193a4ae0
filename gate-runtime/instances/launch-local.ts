import { setTimeout as sleep } from 'node:timers/promises';

import { Limits } from '../../src/core/mcp/limits.js';
import { messageParts } from '../../src/core/mcp/message.js';
import { readInTurns, splitLines } from '../../src/core/mcp/stdio.js';
import { EgressGuard } from '../guards/egress/guard.js';
import { routingFor, withoutProxies } from '../guards/egress/server-proxies.js';
import type { Inspector, InspectorOptions } from '../guards/inspect/inspector.js';
import { launchWorkload } from '../sandbox/launch.js';
import type { WorkloadProcess } from '../sandbox/process.js';
import type { Link, LinkEvents } from '../upstream/link.js';
import { Peer } from '../upstream/peer.js';
import { Inbox } from '../upstream/receive.js';
import { credentialsIn, Redactor } from '../upstream/redactor.js';
import { ServerOutput } from '../upstream/server-output.js';
import {
  isConfined,
  type LaunchedSource,
  type LaunchOptions,
  type RunningServer,
} from './server.js';

/** How long the last words of a server that has exited may take to arrive. */
const LAST_OUTPUT_MS = 30;
/** A first launch this soon after the code was measured doesn't measure it again. */
const JUST_MEASURED_MS = 1000;

/** Starts a server on this machine, behind its guards. */
export async function launchLocal(
  source: LaunchedSource,
  options: LaunchOptions,
): Promise<RunningServer> {
  const { reads, writes, othersWrite, inspection, limits, log } = options;
  const routing = routingFor(options.egress.routing, source.env, source.workload.confined.argv);
  const egress = new EgressGuard({ ...options.egress, routing });
  const inspector = inspection && isConfined(source) ? await openInspector(inspection) : undefined;
  egress.inspector = inspector;
  const env = {
    ...(source.sandbox === 'confined' ? withoutProxies(source.env) : source.env),
    ...inspector?.trust.env,
  };
  await source.workload.confirm(JUST_MEASURED_MS);
  const resources = { memoryMb: limits.memoryMb, processes: limits.processes, tmpMb: limits.tmpMb };
  const running = await launchWorkload({
    ...source,
    env,
    files: inspector?.trust.files,
    reads,
    writes,
    othersWrite,
    state: options.state,
    unixSockets: options.unixSockets,
    egress,
    limits: resources,
    log,
  });
  const { env: launchers, argv } = source.workload.confined;
  const given = { named: { ...launchers, ...source.env }, words: argv };
  const redactor = new Redactor(credentialsIn(given));
  const output = new ServerOutput(options, Object.values(env), redactor);
  output.watch(running.stderr);
  const inbox = new Inbox(limits.messageBytes, (text) => output.note(text));
  const exited = running.ended.then(async (how) => {
    await sleep(LAST_OUTPUT_MS);
    while (inbox.reading) await inbox.reading.then(() => sleep(LAST_OUTPUT_MS));
    return how;
  });

  let connect = (events: LinkEvents): Link =>
    stdioLink(running, output, inbox, limits.messageBytes, events);
  if (source.port !== undefined) {
    output.watch(running.stdout);
    await listening(running, source.port, exited, output, limits);
    const url = new URL(source.path, `http://127.0.0.1:${source.port}`);
    const { httpLinks } = await import('../upstream/http-link.js');
    connect = httpLinks(url, options, undefined, () => running.connect());
  }
  const peer = new Peer(connect, limits, options.events, () => redactor);
  void exited.then((how) => peer.close(output.failure(how)));
  return {
    peer,
    confinement: running.confinement,
    egress,
    inspector,
    filesOf: running.filesOf,
    view: running.view,
    isUnchanged: () => running.isUnchanged(),
    failure: (what) => output.failure(what),
    async end(reason, how) {
      if (how === 'kill') running.kill();
      await peer.close(reason);
      await running.stop();
    },
  };
}

async function listening(
  running: WorkloadProcess,
  port: number,
  exited: Promise<string>,
  output: ServerOutput,
  { startSeconds }: Limits,
): Promise<void> {
  for (const until = Date.now() + startSeconds * 1000; Date.now() < until;) {
    const socket = await running.connect().catch(() => undefined);
    socket?.destroy();
    if (socket) return;
    const how = await Promise.race([exited, sleep(25)]);
    if (typeof how === 'string') throw output.failure(how);
  }
  running.kill();
  throw output.failure(`was not listening on port ${port} after ${startSeconds} s`);
}

async function openInspector(options: InspectorOptions): Promise<Inspector> {
  return (await import('../guards/inspect/inspector.js')).Inspector.create(options);
}

function stdioLink(
  { stdin, stdout }: WorkloadProcess,
  output: ServerOutput,
  inbox: Inbox,
  maxBytes: number,
  events: LinkEvents,
): Link {
  const feed = splitLines(maxBytes, {
    line: (parts) => inbox.take(parts, events),
    overflow: (outline) => inbox.overflow(outline, events),
  });
  readInTurns(stdout, feed, () => inbox.reading);
  // The process's end is reported by whoever watches it, with its exit status.
  stdin.on('error', () => undefined);

  return {
    send(message) {
      if (stdin.writableLength > 4 * maxBytes) {
        events.closed(output.failure('has stopped reading its input'));
        return;
      }
      // Messages of one turn of the event loop share a write.
      if (stdin.writableCorked === 0) {
        stdin.cork();
        process.nextTick(() => stdin.uncork());
      }
      for (const part of messageParts(message, '', '\n')) stdin.write(part);
    },
    abandon: () => false,
    close: () => Promise.resolve(),
  };
}
