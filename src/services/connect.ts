import { timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';

import { urlsOf } from '../../gate-runtime/process/addresses.js';
import { AcleError, asAcleError } from '../core/errors/errors.js';
import type { Log } from '../core/errors/log.js';
import { isLoopbackHost, parseListenAddress } from '../core/http/listen.js';
import { bearerToken } from '../core/identity/access-token.js';
import { builtInAuthority } from '../core/identity/authority.js';
import { homeKey } from '../core/identity/keys.js';
import { digestBytes } from '../core/json/digest.js';
import type { Manifest } from '../core/manifest/format.js';
import { inputSchemasOf } from '../core/manifest/pinned.js';
import type { Channel, Conversation } from '../core/mcp/conversation.js';
import { McpEndpoint, type Visitor } from '../core/mcp/http/endpoint.js';
import { checkSite, HttpRefusal, refusal, sendFailure } from '../core/mcp/http/incoming.js';
import { openListener } from '../core/mcp/http/listener.js';
import { DEFAULT_LIMITS } from '../core/mcp/limits.js';
import type { Home } from '../core/storage/home.js';

const MIN_SECRET_LENGTH = 16;

/** What `acle connect` serves, on stdio or here. */
export interface Service {
  readonly converse: (channel: Channel | undefined, revision?: string) => Conversation<unknown>;
  readonly manifest: () => Manifest;
  readonly messageBytes: number;
}

/**
 * A Host as a Streamable HTTP server. Whoever gets in acts with this Host's key and token, so it
 * listens on loopback only, and takes a token of the home's own authority or the fixed `secret`.
 */
export async function serveConnect(
  { converse, manifest, messageBytes }: Service,
  address: string,
  home: Home,
  { secret, log }: { secret: string | undefined; log: Log },
): Promise<{ url: string; close(): Promise<void> }> {
  if (!isLoopbackHost(parseListenAddress(address).host)) {
    const advice = 'To serve other machines, run "acle gate serve" here and "acle connect" there.';
    throw new AcleError('usage', `acle connect listens on loopback only. ${advice}`);
  }
  if (secret !== undefined && !(secret.length >= MIN_SECRET_LENGTH && /^[!-~]+$/.test(secret))) {
    const form = `at least ${MIN_SECRET_LENGTH} ASCII characters with no spaces`;
    throw new AcleError('usage', `ACLE_CONNECT_TOKEN must be ${form}. Set a longer one.`);
  }
  const key = await homeKey(home, 'authority');
  const listener = await openListener(address, undefined, DEFAULT_LIMITS);
  const urls = urlsOf('', listener.origin, undefined);
  const authority = builtInAuthority(key, urls, Date.now);

  const authenticate = async ({ headers }: IncomingMessage): Promise<Visitor<undefined>> => {
    const token = bearerToken(headers.authorization);
    try {
      if (token === undefined) {
        throw new AcleError('token_invalid', `Send the token of "acle token --gate ${urls[0]}".`);
      }
      const owner =
        secret && isSame(token, secret) ? '' : (await authority.verify(token)).principal.id;
      return { owner, context: () => undefined };
    } catch (error) {
      throw new HttpRefusal(401, asAcleError(error), { 'www-authenticate': 'Bearer' });
    }
  };
  const endpoint = new McpEndpoint({
    authenticate,
    converse,
    inputSchemas: (tool) => inputSchemasOf(manifest())(tool),
    limits: { ...DEFAULT_LIMITS, messageBytes },
    log,
  });
  const hosts = urls.map((url) => new URL(url).host);
  listener.serve((request, out) => {
    try {
      checkSite(request, (host) => hosts.includes(host.toLowerCase()));
      if (!/^\/mcp\/?(\?|$)/.test(request.url ?? ''))
        throw refusal(404, `There is nothing here. Use ${urls[0]}.`);
      void endpoint.handle(request, out);
    } catch (error) {
      sendFailure(out, error, null);
    }
  });
  return { url: urls[0], close: () => endpoint.close().finally(() => listener.close()) };
}

function isSame(a: string, b: string): boolean {
  return timingSafeEqual(Buffer.from(digestBytes(a)), Buffer.from(digestBytes(b)));
}
