import { isUtf8 } from 'node:buffer';

import { AcleError, asAcleError, isErrorCode } from '../errors/errors.js';
import { type JsonNumber } from '../json/exact-number.js';
import {
  isArray,
  isNumber,
  isObject,
  type Json,
  type JsonObject,
  jsonParts,
  objectOf,
  sameJson,
  stringifyJson,
} from '../json/json.js';
import { lookalikeFinder, parseJson, parseOutline, RefusedJson } from '../json/parse-json.js';

const PARSE_ERROR = -32700;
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

export type RequestId = string | JsonNumber;

export interface Notification {
  readonly kind: 'notification';
  readonly method: string;
  readonly params?: JsonObject;
}

export interface Request {
  readonly kind: 'request';
  readonly id: RequestId;
  readonly method: string;
  readonly params?: JsonObject;
}

/** How a request ended. */
export type Answer =
  | { readonly result: JsonObject; readonly error?: undefined }
  | { readonly error: JsonObject; readonly result?: undefined };

export interface Response {
  readonly kind: 'response';
  readonly id: RequestId | null;
  readonly answer: Answer;
}

export type Message = Request | Notification | Response;

/** Text that is not one acceptable JSON-RPC message. `id` is there if it could be read. */
export class MalformedMessage extends RpcError {
  constructor(
    code: number,
    message: string,
    readonly id: RequestId | null = null,
    /** What it was meant as, if that shows. A line of a JSON log is neither. */
    readonly meant?: 'request' | 'response',
  ) {
    super(code, message);
  }
}

const envelopeLookalike = lookalikeFinder(['jsonrpc', 'id', 'method', 'params', 'result', 'error']);
const paramsLookalike = lookalikeFinder([
  ...['name', 'arguments', 'uri', 'ref', '_meta'],
  ...['task', 'taskId', 'requestState', 'inputResponses', 'requestId'],
]);

/**
 * Reads one message. It refuses whatever two parsers could read differently, and keeps only the
 * members that JSON-RPC defines, so what is written out again is what was checked.
 *
 * @throws MalformedMessage
 */
export function parseMessage(input: string | Buffer): Message {
  const text = input.toString();
  if (typeof input !== 'string' && !isUtf8(input)) throw unreadable(text, 'it is not UTF-8');
  let value: Json;
  try {
    value = parseJson(text);
  } catch (error) {
    throw unreadable(text, error instanceof RefusedJson ? error.message : undefined);
  }
  return toMessage(value);
}

function toMessage(value: Json): Message {
  if (isArray(value)) {
    throw new MalformedMessage(INVALID_REQUEST, 'Batches are refused. Send one message at a time.');
  }
  if (!isObject(value) || value['jsonrpc'] !== '2.0') {
    throw malformed(value, 'it is not a JSON-RPC 2.0 object');
  }
  const lookalike = envelopeLookalike(value);
  if (lookalike !== undefined) throw malformed(value, lookalike);
  return value['method'] === undefined ? toResponse(value) : toCall(value);
}

export function writeMessage(message: Message): string {
  return stringifyJson(toWire(message));
}

/** The text of {@link writeMessage} between two others, with no copy of a large value in it. */
export function messageParts(message: Message, before = '', after = ''): (string | Buffer)[] {
  const parts: (string | Buffer)[] = [];
  let text = before;
  for (const part of jsonParts(toWire(message))) {
    if (typeof part === 'string') text += part;
    else {
      parts.push(text, part);
      text = '';
    }
  }
  return [...parts, text + after];
}

export function toWire(message: Message): JsonObject {
  if (message.kind === 'response') return { jsonrpc: '2.0', id: message.id, ...message.answer };
  const id = message.kind === 'request' ? message.id : undefined;
  return { jsonrpc: '2.0', id, method: message.method, params: message.params };
}

export function notification(method: string, params?: JsonObject): Notification {
  return { kind: 'notification', method, params };
}

export function response(id: RequestId | null, answer: Answer): Response {
  return { kind: 'response', id, answer };
}

/** What takes the place of an answer to a client that has left more than `limit` unread. */
export function withheld({ id }: Response, limit: string): Response {
  const cause = `The answer was dropped, since this client has left more than ${limit} unread.`;
  const failure = new AcleError('limit_exceeded', `${cause} Read each answer as it comes.`);
  return response(id, { error: toRpcError(failure.with({ ran: true })) });
}

export function isRequestId(value: unknown): value is RequestId {
  return typeof value === 'string' || isNumber(value);
}

/** A map key in which `7` and `"7"` differ. */
export function idKey(id: RequestId): string {
  return stringifyJson(id);
}

function toCall(value: JsonObject): Request | Notification {
  const { id, method, result, error } = value;
  const params = value['params'] ?? undefined;
  if (typeof method !== 'string') throw malformed(value, 'its method is not a string');
  if (result !== undefined || error !== undefined) throw malformed(value, 'it asks and answers');
  if (params !== undefined && !isObject(params)) {
    throw malformed(value, 'its params are not an object', INVALID_PARAMS);
  }
  const lookalike = params && paramsLookalike(params);
  if (lookalike !== undefined) throw malformed(value, lookalike, INVALID_PARAMS);
  if (id === undefined) return { kind: 'notification', method, params };
  if (!isRequestId(id)) throw malformed(value, 'its id is neither a string nor a number');
  return { kind: 'request', id, method, params };
}

/** Some servers send `"error": null` beside a result, or the reverse. */
function toResponse(value: JsonObject): Response {
  const { id, result = null, error = null } = value;
  if (isRequestId(id) && isObject(result) && error === null) return response(id, { result });
  if (isObject(error) && result === null) return response(isRequestId(id) ? id : null, { error });
  throw malformed(value, 'it has neither a method nor exactly one of result and error');
}

/** The refusal of a message, with whatever can be told of whose it was. */
export function malformed(value: Json, why: string, code = INVALID_REQUEST): MalformedMessage {
  const { jsonrpc, id, method, result, error } = objectOf(value);
  const answers = method === undefined && (result !== undefined || error !== undefined);
  const asks = jsonrpc !== undefined && method !== undefined;
  const meant = answers ? 'response' : asks ? 'request' : undefined;
  const message = `The message is refused: ${why}.`;
  return new MalformedMessage(code, message, isRequestId(id) ? id : null, meant);
}

/** Text that is JSON but was refused still has an id, and whoever waits on it should be told. */
function unreadable(text: string, why: string | undefined): MalformedMessage {
  try {
    if (why !== undefined) return malformed(parseOutline(text), why);
  } catch {
    // No id can be read.
  }
  const cause = why === undefined ? 'is not valid JSON' : `is refused: ${why}`;
  return new MalformedMessage(PARSE_ERROR, `The message ${cause}.`);
}
