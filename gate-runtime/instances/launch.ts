import { AcleError } from '../../src/core/errors/errors.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { Peer } from '../upstream/peer.js';
import type { LaunchOptions, RunningServer, Source } from './server.js';

/** The one way that a server is started or reached: by a gate, and for drafting and learning. */
export async function launchServer(source: Source, options: LaunchOptions): Promise<RunningServer> {
  if (source.kind === 'launched')
    return (await import('./launch-local.js')).launchLocal(source, options);
  const { watchCredentials } = await import('../upstream/redactor.js');
  const { credentials, redactor } = watchCredentials(source.url, source.credentials);
  const host = await source.gate?.openHost(options.limits.messageBytes);
  const connect = host
    ? (await import('../upstream/hop-link.js')).hopLinks(host, source.url, options.serverLog)
    : (await import('../upstream/http-link.js')).httpLinks(
        source.url,
        { ...options, proxies: source.proxies },
        credentials,
      );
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
