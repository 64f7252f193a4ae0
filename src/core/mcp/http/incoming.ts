import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';

import { AcleError } from '../../base/errors.js';
import { quote } from '../../base/text.js';
import { MalformedMessage, type RequestId, response, toWire } from '../message.js';
import { INVALID_REQUEST, RpcError, toRpcError } from '../rpc-error.js';
import { sendJson } from './reply.js';

/** A failure that has its own HTTP status. */
export class HttpRefusal extends Error {
  constructor(
    readonly status: number,
    readonly failure: RpcError | AcleError,
    readonly headers: OutgoingHttpHeaders = {},
  ) {
    super(failure.message);
  }
}

export function refusal(status: number, why: string, headers?: OutgoingHttpHeaders): HttpRefusal {
  return new HttpRefusal(status, new RpcError(INVALID_REQUEST, why), headers);
}

export function sendFailure(out: ServerResponse, error: unknown, id: RequestId | null): void {
  if (out.headersSent) {
    out.destroy();
    return;
  }
  const { status, failure, headers } =
    error instanceof HttpRefusal
      ? error
      : { status: error instanceof RpcError ? 400 : 500, failure: error, headers: {} };
  const to = error instanceof MalformedMessage && error.meant !== 'response' ? error.id : id;
  sendJson(out, status, toWire(response(to, { error: toRpcError(failure) })), headers);
}

/** Stops DNS rebinding: a browser's request names a site that is not one of ours. */
export function checkSite({ headers }: IncomingMessage, ours: (host: string) => boolean): void {
  const { host = '', origin } = headers;
  const advice = 'If clients reach this server by that name, set --public-url.';
  if (!ours(host)) throw refusal(403, `The Host ${quote(host)} is not this server's. ${advice}`);
  if (origin !== undefined && !(URL.canParse(origin) && ours(new URL(origin).host))) {
    throw refusal(403, `The Origin ${quote(origin)} is not this server's. ${advice}`);
  }
}

export function readBody(request: IncomingMessage, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    const tooLarge = (): void => {
      const why = `The request is over ${maxBytes} bytes. Raise limits.messageBytes.`;
      chunks.length = 0;
      request.removeAllListeners('data').resume();
      reject(new HttpRefusal(413, new AcleError('limit_exceeded', why)));
    };
    if (Number(request.headers['content-length']) > maxBytes) {
      tooLarge();
      return;
    }
    request.on('data', (chunk: Buffer) => {
      if ((size += chunk.length) > maxBytes) tooLarge();
      else chunks.push(chunk);
    });
    request.on('end', () =>
      resolve(chunks.length === 1 && chunks[0] ? chunks[0] : Buffer.concat(chunks)),
    );
    request.on('error', () => reject(refusal(400, 'The request was cut off.')));
  });
}
