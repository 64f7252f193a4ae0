import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { Host } from '../../src/core/host/host.js';
import type { KeySet } from '../../src/core/identity/jws.js';
import type { InputSchemas } from '../../src/core/mcp/http/headers.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import type { Confinement } from '../../src/core/policy/assurance.js';
import { type Launch, launchWorkload } from '../sandbox/launch.js';
import type { WorkloadProcess } from '../sandbox/process.js';
import { credentialsIn, credentialsInPath } from '../upstream/credentials.js';
import { HttpServer, type RemoteCredentials } from '../upstream/http-server.js';
import type { Link, LinkEvents } from '../upstream/link.js';
import { Peer, type PeerEvents } from '../upstream/peer.js';
import { Redactor } from '../upstream/redactor.js';
import { type OutputOptions, ServerOutput } from '../upstream/server-output.js';
import { stdioLink } from '../upstream/stdio-link.js';

/** A server that the gate launches. With `port` it speaks HTTP at `path`, and otherwise stdio. */
export interface LaunchedSource extends Pick<
  Launch,
  'workload' | 'env' | 'home' | 'loaded' | 'sandbox' | 'port' | 'onFile' | 'onTrace' | 'files'
> {
  readonly kind: 'launched';
  readonly path: string;
}

export interface RemoteSource {
  readonly kind: 'remote';
  readonly url: URL;
  readonly credentials: RemoteCredentials;
  /** Gives a Host for the server if it is an acle gate. */
  readonly gate?: { openHost(messageBytes?: number): Promise<Host | undefined> };
}

export type Source = LaunchedSource | RemoteSource;

export interface LaunchOptions
  extends Pick<Launch, 'reads' | 'writes' | 'othersWrite' | 'egress' | 'log'>, OutputOptions {
  readonly inputSchemas: InputSchemas;
  readonly limits: Limits;
  readonly events: PeerEvents;
}

/** One launch of a server, or one link to a remote one. */
export interface RunningServer {
  readonly peer: Peer;
  readonly confinement: Confinement;
  /** If the server is another gate, the keys that sign its receipts. */
  readonly gateKeys?: KeySet;
  /** What stands in for the server's credentials in its messages. */
  redactionMarks(): readonly string[];
  readonly filesOf?: WorkloadProcess['filesOf'];
  isUnchanged(): boolean;
  /** An error for a server that misbehaved as `what` says, with what it last printed. */
  failure(what: string): AcleError;
  /** Fails open requests with `reason`, and lets the server exit or kills it. */
  end(reason: AcleError, how: 'stop' | 'kill'): Promise<void>;
}

type Connect = (events: LinkEvents) => Link;

/** How long the last words of a server that has exited may take to arrive. */
const LAST_OUTPUT_MS = 30;

export async function launchServer(source: Source, opening: LaunchOptions): Promise<RunningServer> {
  if (source.kind === 'launched') return launch(source, opening);
  const { credentials, redactor } = watchCredentials(source);
  const host = await source.gate?.openHost(opening.limits.messageBytes);
  const connect = await (host
    ? hopLinks(host, source.url, opening)
    : httpLinks(source.url, opening, credentials));
  const peer = new Peer(connect, opening.limits, opening.events, redactor);
  return {
    peer,
    redactionMarks: () => redactor().marks,
    confinement: 'none',
    gateKeys: host?.gateKeys,
    isUnchanged: () => true,
    failure: (what) => new AcleError('server_failed', `The server at ${source.url.host} ${what}.`),
    end: (reason) => peer.close(reason),
  };
}

/** A login's token changes, so the redactor follows the headers that were last sent. */
function watchCredentials({ url, credentials }: RemoteSource): {
  credentials: RemoteCredentials;
  redactor: () => Redactor;
} {
  const redactorFor = (named: Record<string, string>): Redactor =>
    new Redactor([...credentialsIn({ named, words: [url.href] }), ...credentialsInPath(url)]);
  let [sent, redactor] = ['', redactorFor({})];
  const headers: RemoteCredentials['headers'] = async (method, target) => {
    const all = await credentials.headers(method, target);
    // A proof is made anew for each request, and is good for no other.
    const { dpop, ...lasting } = all;
    const now = JSON.stringify(lasting);
    if (now !== sent) [sent, redactor] = [now, redactorFor(lasting)];
    return all;
  };
  const rejected: RemoteCredentials['rejected'] = (sentHeaders) =>
    credentials.rejected(sentHeaders);
  return { credentials: { headers, rejected }, redactor: () => redactor };
}

/** Fails `work` if the server takes longer over it than a server may take to start. */
export async function withinStart<T>(
  work: Promise<T>,
  upstream: Pick<RunningServer, 'failure'>,
  { startSeconds }: Limits,
): Promise<T> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<never>((_, reject) => {
    const what = `did not answer within ${startSeconds} s (limits.startSeconds)`;
    const advice = 'If it is launched and serves HTTP, it needs the right --port';
    timer = setTimeout(() => reject(upstream.failure(`${what}. ${advice}`)), startSeconds * 1000);
  });
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

async function launch(source: LaunchedSource, opening: LaunchOptions): Promise<RunningServer> {
  const { reads, writes, othersWrite, egress, limits, log } = opening;
  await source.workload.confirm();
  const resources = { memoryMb: limits.memoryMb, processes: limits.processes };
  const running = await launchWorkload({
    ...source,
    reads,
    writes,
    othersWrite,
    egress,
    limits: resources,
    log,
  });
  const given = { named: source.env, words: source.workload.confined.argv };
  const redactor = new Redactor(credentialsIn(given));
  const output = new ServerOutput(opening, Object.values(source.env), redactor);
  output.watch(running.stderr);
  const exited = running.ended.then(async (how) => sleep(LAST_OUTPUT_MS, how));

  let connect: Connect = (events) => stdioLink(running, output, limits.messageBytes, events);
  if (source.port !== undefined) {
    output.watch(running.stdout);
    await listening(running, source.port, exited, output, limits);
    const url = new URL(source.path, `http://127.0.0.1:${source.port}`);
    connect = await httpLinks(url, opening, undefined, () => running.connect());
  }
  const peer = new Peer(connect, limits, opening.events, () => redactor);
  void exited.then((how) => peer.close(output.failure(how)));
  return {
    peer,
    confinement: running.confinement,
    redactionMarks: () => redactor.marks,
    filesOf: running.filesOf,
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

async function hopLinks(host: Host, url: URL, { serverLog }: LaunchOptions): Promise<Connect> {
  const { HopLink } = await import('../upstream/hop-link.js');
  return (events) => new HopLink(host, url, events, serverLog);
}

/** undici is loaded only for a server that speaks HTTP. */
async function httpLinks(
  url: URL,
  { limits, inputSchemas }: LaunchOptions,
  credentials: RemoteCredentials | undefined,
  dial?: () => Promise<Socket>,
): Promise<Connect> {
  const { HttpClient } = await import('../../src/core/http/client.js');
  const { HttpLink } = await import('../upstream/http-link.js');
  const client = new HttpClient({
    maxBytes: limits.messageBytes,
    followsRedirects: true,
    connect:
      dial &&
      ((_target, done) => {
        dial().then(
          (socket) => done(null, socket),
          (error: unknown) => done(asAcleError(error), null),
        );
      }),
  });
  return (events) => new HttpLink(new HttpServer(url, client, credentials), inputSchemas, events);
}
