import type { IncomingHttpHeaders } from 'node:http';

import {
  canonicalJson,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
  own,
} from '../../json/json.js';
import {
  HEADER_MISMATCH,
  INVALID_PARAMS,
  INVALID_REQUEST,
  type Notification,
  type Request,
  RpcError,
} from '../message.js';
import {
  META_REVISION,
  SESSION_REVISIONS,
  STATELESS_REVISION,
  statedRevision,
} from '../revision.js';

export const SESSION_HEADER = 'mcp-session-id';
export const REVISION_HEADER = 'mcp-protocol-version';

/** Finds a tool's input schema, whose `x-mcp-header` marks say what else is mirrored. */
export type InputSchemas = (tool: string) => Json | undefined;

const NAMED_BY: Readonly<Record<string, string>> = {
  'tools/call': 'name',
  'prompts/get': 'name',
  'resources/read': 'uri',
  'tasks/get': 'taskId',
  'tasks/update': 'taskId',
  'tasks/cancel': 'taskId',
};
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const PLAIN = /^(?:[!-~](?:[ -~]*[!-~])?)?$/;
const ENCODED = /^=\?base64\?(.*)\?=$/s;

/** The headers that mirror a request of the stateless era. Other messages have none. */
export function mirrorHeaders(
  message: Request | Notification,
  schemas: InputSchemas,
): Record<string, string> {
  if (statedRevision(message.params) === undefined) return {};
  const entries = [...mirrored(message, schemas)];
  return Object.fromEntries(entries.map(([name, value]) => [name, encode(value)]));
}

/**
 * acle decides on the body alone, but a proxy in front may have routed on the headers. In the
 * stateless era they must be there; in either era they must not lie.
 */
export function checkHeaders(
  headers: IncomingHttpHeaders,
  request: Request,
  schemas: InputSchemas,
): void {
  const stateless = statedRevision(request.params) !== undefined;
  if (!stateless) {
    checkSessionRevision(headers[REVISION_HEADER], request);
    if (headers['mcp-method'] === undefined && headers['mcp-name'] === undefined) return;
  }
  for (const [name, value] of mirrored(request, schemas)) {
    const sent = headers[name];
    if (typeof sent === 'string' ? decode(sent) === value : !stateless) continue;
    const fault = sent === undefined ? 'is missing' : 'does not match the body';
    throw new RpcError(HEADER_MISMATCH, `The header ${name} ${fault}.`);
  }
}

function checkSessionRevision(sent: string | string[] | undefined, { method }: Request): void {
  if (sent === undefined || SESSION_REVISIONS.some((known) => known === sent)) return;
  if (sent === STATELESS_REVISION) {
    throw new RpcError(INVALID_PARAMS, `The request's _meta lacks ${META_REVISION}.`);
  }
  if (method === 'initialize') return;
  const known = [STATELESS_REVISION, ...SESSION_REVISIONS].join(', ');
  throw new RpcError(INVALID_REQUEST, `Unsupported MCP-Protocol-Version. acle carries ${known}.`);
}

function mirrored(
  { method, params = {} }: Request | Notification,
  schemas: InputSchemas,
): Map<string, string> {
  const headers = new Map([['mcp-method', method]]);
  const revision = statedRevision(params);
  if (revision !== undefined) headers.set(REVISION_HEADER, revision);
  const name = own(params, own(NAMED_BY, method) ?? '');
  if (typeof name !== 'string') return headers;
  headers.set('mcp-name', name);
  if (method === 'tools/call') addParams(headers, schemas(name), objectOf(params['arguments']));
  return headers;
}

function addParams(headers: Map<string, string>, schema: Json | undefined, args: JsonObject): void {
  for (const [key, property] of Object.entries(objectOf(objectOf(schema)['properties']))) {
    const value = own(args, key) ?? undefined;
    const header = objectOf(property)['x-mcp-header'];
    if (isObject(value)) {
      addParams(headers, property, value);
    } else if (value !== undefined && typeof header === 'string' && TOKEN.test(header)) {
      const text = typeof value === 'string' ? value : canonicalJson(value);
      headers.set(`mcp-param-${header.toLowerCase()}`, text);
    }
  }
}

function encode(value: string): string {
  if (PLAIN.test(value) && !ENCODED.test(value)) return value;
  return `=?base64?${Buffer.from(value).toString('base64')}?=`;
}

function decode(header: string): string | undefined {
  const encoded = ENCODED.exec(header)?.[1];
  if (encoded === undefined) return header;
  const bytes = Buffer.from(encoded, 'base64');
  return bytes.toString('base64') === encoded ? bytes.toString() : undefined;
}
