import { AcleError, asAcleError, isErrorCode } from '../errors/errors.js';
import { type Json, type JsonObject, objectOf, sameJson } from '../json/json.js';

export const PARSE_ERROR = -32700;
export const INVALID_REQUEST = -32600;
export const METHOD_NOT_FOUND = -32601;
export const INVALID_PARAMS = -32602;
export const INTERNAL_ERROR = -32603;
export const HEADER_MISMATCH = -32020;
export const MISSING_CAPABILITY = -32021;
export const UNSUPPORTED_REVISION = -32022;
/** acle's own: `data.code` says why, and `data.ran` whether the tool ran. */
const DENIED = -31001;

/** A failure that the protocol has its own code for. */
export class RpcError extends Error {
  constructor(
    readonly code: number,
    message: string,
    readonly data?: Json,
  ) {
    super(message);
  }
}

/** The JSON-RPC form of a failure. This is the one place that decides what a caller learns. */
export function toRpcError(failure: unknown): JsonObject {
  if (failure instanceof RpcError) {
    return { code: failure.code, message: failure.message, data: failure.data };
  }
  const { code, message, details } = asAcleError(failure);
  const said = code === 'internal' ? "acle failed unexpectedly. See the gate's log." : message;
  return { code: DENIED, message: said, data: { ran: false, ...details, code } };
}

/** The denial that a gate sent, if this error is one. */
export function denialIn(error: JsonObject | undefined): AcleError | undefined {
  if (error?.['code'] !== DENIED) return undefined;
  const { code, ran, ...rest } = objectOf(error['data']);
  const details = { ...rest, ran: ran !== false };
  return new AcleError(isErrorCode(code) ? code : 'internal', errorText(error), details);
}

/** A gate's error as something to throw: its denial, or the protocol's own error. */
export function failureIn(error: JsonObject): AcleError | RpcError {
  const { code, data } = error;
  const number = typeof code === 'number' ? code : INTERNAL_ERROR;
  return denialIn(error) ?? new RpcError(number, errorText(error), data);
}

/** A server's error that can't pass for a denial, whose `ran: false` would invite a retry. */
export function asServerError(error: JsonObject): JsonObject {
  return sameJson(error['code'], DENIED) ? { ...error, code: INTERNAL_ERROR } : error;
}

export function errorText(error: JsonObject): string {
  return typeof error['message'] === 'string' ? error['message'] : 'no reason was given';
}
