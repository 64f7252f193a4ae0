import { AcleError } from '../../src/core/errors/errors.js';
import type { Host } from '../../src/core/host/host.js';
import type { ClientCredentials } from '../../src/core/mcp/http/client.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { credentialsIn, credentialsInPath } from '../upstream/credentials.js';
import type { Link, LinkEvents } from '../upstream/link.js';
import { Peer } from '../upstream/peer.js';
import { Redactor } from '../upstream/redactor.js';
import type { LaunchOptions, RemoteSource, RunningServer, Source } from './server.js';

/** The one way that a server is started or reached: by a gate, and for drafting and learning. */
export async function launchServer(source: Source, options: LaunchOptions): Promise<RunningServer> {
  if (source.kind === 'launched')
    return (await import('./launch-local.js')).launchLocal(source, options);
  const { credentials, redactor } = watchCredentials(source);
  const host = await source.gate?.openHost(options.limits.messageBytes);
  const connect = host
    ? await hopLinks(host, source.url, options)
    : (await import('./http-links.js')).httpLinks(source.url, options, credentials);
  const peer = new Peer(connect, options.limits, options.events, redactor);
  return {
    peer,
    confinement: 'none',
    gateKeys: host?.gateKeys,
    isUnchanged: () => true,
    failure: (what) => new AcleError('server_failed', `The server at ${source.url.host} ${what}.`),
    end: (reason) => peer.close(reason),
  };
}

/** A login's token changes, so the redactor follows the headers that were last sent. */
function watchCredentials({ url, credentials }: RemoteSource): {
  credentials: ClientCredentials;
  redactor: () => Redactor;
} {
  const redactorFor = (named: Record<string, string>): Redactor =>
    new Redactor([...credentialsIn({ named, words: [url.href] }), ...credentialsInPath(url)]);
  let [sent, redactor] = ['', redactorFor({})];
  const headers: ClientCredentials['headers'] = async (method, target) => {
    const all = await credentials.headers(method, target);
    // A proof is made anew for each request, and is good for no other.
    const { dpop, ...lasting } = all;
    const now = JSON.stringify(lasting);
    if (now !== sent) [sent, redactor] = [now, redactorFor(lasting)];
    return all;
  };
  const rejected: ClientCredentials['rejected'] = (sentHeaders) =>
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

async function hopLinks(
  host: Host,
  url: URL,
  { serverLog }: LaunchOptions,
): Promise<(events: LinkEvents) => Link> {
  const { HopLink } = await import('../upstream/hop-link.js');
  return (events) => new HopLink(host, url, events, serverLog);
}
