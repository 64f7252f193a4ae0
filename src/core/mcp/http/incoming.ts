import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http';

import { AcleError, asAcleError } from '../../errors/errors.js';
import { joinInSlices } from '../../platform/turn.js';
import { quote } from '../../text/text.js';
import { Chunks, joined } from '../chunks.js';
import {
  INVALID_REQUEST,
  MalformedMessage,
  type RequestId,
  response,
  RpcError,
  toRpcError,
  toWire,
} from '../message.js';
import { sendJson } from './reply.js';

const SMALL_BYTES = 1024 * 1024;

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
export function checkSite(
  { headers }: IncomingMessage,
  ours: (host: string) => boolean,
  forPages = 'No page of another site may call it.',
): void {
  const { host = '', origin } = headers;
  const advice = 'If clients reach this server by that name, set --public-url.';
  if (!ours(host)) throw refusal(403, `The Host ${quote(host)} is not this server's. ${advice}`);
  if (origin !== undefined && !(URL.canParse(origin) && ours(new URL(origin).host))) {
    throw refusal(403, `The Origin ${quote(origin)} is not this server's. ${forPages}`);
  }
}

/** `hold` is told the body's size, as soon as that is stated or grows. It may throw to refuse. */
export function readBody(
  request: IncomingMessage,
  maxBytes: number,
  hold?: (bytes: number) => void,
): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks = new Chunks();
    const fits = (bytes: number): boolean => {
      try {
        if (bytes > maxBytes) throw tooLarge(maxBytes);
        hold?.(bytes);
        return true;
      } catch (error) {
        chunks.take();
        request.removeAllListeners('data').resume();
        reject(error instanceof HttpRefusal ? error : asAcleError(error));
        return false;
      }
    };
    const cutOff = (): void => reject(refusal(400, 'The request was cut off.'));
    if (request.destroyed) cutOff();
    if (!fits(Number(request.headers['content-length'] ?? 0))) return;
    request.on('data', (chunk: Buffer) => {
      if (fits(chunks.size + chunk.length)) chunks.add(chunk);
    });
    request.on('end', () => {
      resolve(chunks.size > SMALL_BYTES ? joinInSlices(chunks.take()) : joined(chunks.take()));
    });
    request.on('error', cutOff);
  });
}

export function tooLarge(maxBytes: number): HttpRefusal {
  const why = `The request is over ${maxBytes} bytes. Raise limits.messageBytes.`;
  return new HttpRefusal(413, new AcleError('limit_exceeded', why));
}
