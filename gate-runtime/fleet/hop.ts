import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import { createServer, type Server } from 'node:https';

import { type Dispatcher, Pool } from 'undici';

import { AcleError, messageOf } from '../../src/core/errors/errors.js';
import { deriveSecret, type SigningKey } from '../../src/core/identity/keys.js';
import type { FleetKeys } from './keys.js';

/*
 * The hop between replicas is TLS with a pre-shared key (RFC 7905), derived from the gate key and
 * the id of the replica that listens. So each side proves that it is of the fleet before a token
 * travels, and whoever can write an address into the ledger gains nothing by it. TLS 1.3 would let
 * a server ignore the key and show a certificate, which this one suite rules out.
 */
const TLS = {
  minVersion: 'TLSv1.2',
  maxVersion: 'TLSv1.2',
  ciphers: 'ECDHE-PSK-CHACHA20-POLY1305',
} as const;

const CONNECT_MS = 3000;
/** A gate writes at least every 15 s, so a longer silence means that it is gone. */
const SILENCE_MS = 60_000;
const IDLE_MS = 30_000;

/** RFC 9110 §7.6.1, and what the hop's own client sets. */
const OWN_HEADERS =
  /^(connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|proxy-.*)$/;

/** 421 Misdirected Request: the replica is draining, and did not act on this. */
export const DECLINED = 421;

export interface Forwarded {
  readonly method: string;
  readonly path: string;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer | undefined;
}

/** The other side names its key by id. One that names none of `keys` is held to the newest. */
export function hopServer(keys: FleetKeys, replica: string): Server {
  const pskCallback = (_: unknown, identity: string): Buffer => {
    const { all } = keys;
    return deriveSecret(all.find(({ id }) => id === identity) ?? all[0], `hop to ${replica}`);
  };
  const times = { handshakeTimeout: 2 * CONNECT_MS, keepAliveTimeout: 2 * IDLE_MS };
  return createServer({ ...TLS, ...times, pskCallback });
}

/** The way to one other replica. */
export class Hop {
  readonly #pool: Pool;

  constructor(
    key: SigningKey,
    private readonly replica: string,
    private readonly url: string,
  ) {
    const psk = deriveSecret(key, `hop to ${replica}`);
    const connect = {
      ...TLS,
      pskCallback: () => ({ psk, identity: key.id }),
      // There is no certificate to hold a name to.
      checkServerIdentity: () => undefined,
      maxCachedSessions: 0,
      timeout: CONNECT_MS,
    };
    // The ledger says where a replica is, but not how it is spoken to.
    this.#pool = new Pool(`https://${new URL(url).host}`, {
      connect,
      headersTimeout: SILENCE_MS,
      bodyTimeout: SILENCE_MS,
      keepAliveMaxTimeout: IDLE_MS,
    });
  }

  /**
   * Passes a request on, and its response back as it comes. A caller that leaves is passed on too.
   * False if the replica declined it, in which case nothing was written to `out`.
   *
   * @throws `unreachable`, whose `details.ran` says whether the request may have arrived
   */
  forward(request: Forwarded, out: ServerResponse): Promise<boolean> {
    return new Promise((resolve, reject) => {
      let [sent, declined] = [false, false];
      const handler: Dispatcher.DispatchHandler = {
        onRequestStart(controller) {
          sent = true;
          const leave = (): void => controller.abort(new Error('the caller left'));
          if (out.destroyed) leave();
          out.on('close', () => out.writableEnded || leave());
          out.on('drain', () => controller.resume());
        },
        onResponseStart(_, status, headers) {
          declined = status === DECLINED;
          if (status >= 200 && !declined) out.writeHead(status, endToEnd(headers));
        },
        onResponseData(controller, chunk) {
          if (!declined && !out.write(chunk)) controller.pause();
        },
        onResponseEnd() {
          if (!declined) out.end();
          resolve(!declined);
        },
        onResponseError: (_, error) => reject(this.#failure(error, sent)),
      };
      this.#pool.dispatch({ ...request, headers: endToEnd(request.headers) }, handler);
    });
  }

  /** Requests under way end first. */
  retire(): void {
    this.#pool.close().catch(() => undefined);
  }

  close(): Promise<void> {
    return this.#pool.destroy();
  }

  #failure(error: Error, ran: boolean): AcleError {
    const why = /SSL|TLS/.test(error.message) ? 'the handshake failed' : messageOf(error);
    const message = ran
      ? `The replica that had this request went away (${why}). Its audit log says what ran.`
      : `Can't reach replica ${this.replica} at ${this.url}: ${why}.`;
    return new AcleError('unreachable', message, { ran });
  }
}

function endToEnd(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  const given = Object.entries(headers).filter(([, value]) => value !== undefined);
  return Object.fromEntries(given.filter(([name]) => !OWN_HEADERS.test(name)));
}
