import type { IncomingMessage, ServerResponse } from 'node:http';

import { AcleError, asAcleError } from '../../core/errors/errors.js';
import type { Log } from '../../core/errors/log.js';
import { isLoopbackHost, type ListenAddress } from '../../core/http/listen.js';
import type { PinnedKeys } from '../../core/identity/trusted-keys.js';
import type { Json, JsonObject } from '../../core/json/json.js';
import { tryParseJson } from '../../core/json/parse-json.js';
import { HttpRefusal, readBody } from '../../core/mcp/http/incoming.js';
import { openListener, type TlsFiles } from '../../core/mcp/http/listener.js';
import { sendJson } from '../../core/mcp/http/reply.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import type { Clock } from '../../core/platform/clock.js';
import { Callers, checkBody } from '../../core/signed-api/call.js';
import type { Handler, ServiceName } from '../../core/signed-api/route.js';
import { describeService } from './openapi.js';

export interface ServiceParts {
  readonly name: ServiceName;
  /** The thumbprint of the key that the service signs with. */
  readonly keyId: string;
  readonly jwks: JsonObject;
  readonly handlers: readonly Handler[];
  /** Who may call. */
  readonly clients: PinnedKeys;
  /** Other keys without which the service can do nothing. */
  readonly needs: readonly PinnedKeys[];
  readonly maxBytes: number;
  readonly clock: Clock;
  readonly log: Log;
}

/** The HTTP face of a Verifier or an Issuer: open GET routes, and POST routes for pinned keys. */
export class Service {
  readonly #callers: Callers;
  readonly #documents: ReadonlyMap<string, JsonObject>;

  constructor(private readonly parts: ServiceParts) {
    const { name, keyId, jwks, handlers } = parts;
    const routes = handlers.map(({ route }) => route);
    this.#callers = new Callers(keyId);
    this.#documents = new Map([
      ['/healthz', { ok: true }],
      ['/keys', jwks],
      ['/openapi.json', describeService(name, routes)],
    ]);
  }

  handle(request: IncomingMessage, out: ServerResponse): void {
    this.#answer(request).then(
      (body) => sendJson(out, 200, body),
      (error: unknown) => this.#fail(out, error),
    );
  }

  async #answer(request: IncomingMessage): Promise<JsonObject> {
    const { name, handlers, clients, needs, maxBytes, clock } = this.parts;
    const path = (request.url ?? '').replace(/\?.*/s, '');
    if (request.method === 'GET' || request.method === 'HEAD') {
      const document = path === '/readyz' ? await this.#readiness() : this.#documents.get(path);
      if (document) return document;
    }
    const handler = handlers.find(({ route }) => request.method === 'POST' && route.path === path);
    if (!handler) {
      const why = `This acle ${name} has no such route. Check the URL, or read /openapi.json.`;
      throw new HttpRefusal(404, new AcleError('protocol_mismatch', why));
    }
    await Promise.all([clients, ...needs].map((keys) => keys.refresh()));
    const { authorization } = request.headers;
    const digest = asCaller(() => this.#callers.admit(authorization, path, clients, clock()));
    const body = await readBody(request, maxBytes);
    asCaller(() => checkBody(body, digest));
    return handler.serve(parseBody(body));
  }

  async #readiness(): Promise<JsonObject> {
    const pinned = [this.parts.clients, ...this.parts.needs];
    await Promise.allSettled(pinned.map((keys) => keys.refresh()));
    if (pinned.every(({ all }) => all.length > 0)) return { ok: true };
    throw new AcleError('unreachable', 'A key that the service needs is not pinned.');
  }

  /** A fault of the service's own may name its files, so the caller learns only that it failed. */
  #fail(out: ServerResponse, error: unknown): void {
    const { name, log } = this.parts;
    const failure = asAcleError(error instanceof HttpRefusal ? error.failure : error);
    const status = error instanceof HttpRefusal ? error.status : statusOf(failure);
    const { code, message, details } = failure;
    if (status !== 404) log.warn(`Refused a call (${code}): ${message}`);
    const masked = { code: 'internal', message: `The ${name} failed. Its log says why.` };
    const headers = status === 401 ? { 'www-authenticate': 'Bearer' } : {};
    sendJson(out, status, status === 500 ? masked : { code, message, details }, headers);
  }
}

/** Access tokens and arguments pass through here, so plain HTTP is for loopback alone. */
export async function listenFor(
  service: Service,
  address: ListenAddress,
  tls: TlsFiles | undefined,
): Promise<{ url: string; reload(): Promise<void>; close(): void }> {
  if (!tls && !isLoopbackHost(address.host)) {
    const advice = 'Give --tls-cert and --tls-key, or listen on 127.0.0.1.';
    throw new AcleError('usage', `Plain HTTP is served on loopback only. ${advice}`);
  }
  const listener = await openListener(address, tls, DEFAULT_LIMITS);
  listener.serve((request, out) => service.handle(request, out));
  return {
    url: listener.origin,
    reload: async () => tls && listener.renewCertificate(tls),
    close: () => listener.close(),
  };
}

function statusOf({ code, exitStatus }: AcleError): number {
  if (exitStatus === 3) return 403;
  if (code === 'protocol_mismatch') return 400;
  return code === 'unreachable' ? 503 : 500;
}

/** 401 is about the gate that calls. A refusal of what it brings, a token included, is 403. */
function asCaller<T>(check: () => T): T {
  try {
    return check();
  } catch (error) {
    throw new HttpRefusal(401, asAcleError(error));
  }
}

function parseBody(body: Buffer): Json {
  const value = tryParseJson(body);
  if (value !== undefined) return value;
  throw new AcleError('protocol_mismatch', 'The request is not JSON. Read /openapi.json.');
}
