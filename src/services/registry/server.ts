import type { IncomingMessage, ServerResponse } from 'node:http';

import { type Static, type TSchema, Type } from '@sinclair/typebox';

import { parseUserJson } from '../../core/config/user-file.js';
import { AcleError, asAcleError, type ErrorCode } from '../../core/errors/errors.js';
import type { Log } from '../../core/errors/log.js';
import type { ListenAddress } from '../../core/http/listen.js';
import { type JsonObject, stringifyJson } from '../../core/json/json.js';
import { closed, Shape } from '../../core/json/shape.js';
import { SignedNotice } from '../../core/manifest/notice.js';
import { MAX_MANIFEST_BYTES } from '../../core/manifest/parse.js';
import { openListener } from '../../core/mcp/http/listener.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import { Intake, type IntakeRules } from '../../core/registry/intake.js';
import type { RegistryStore } from '../../core/registry/store.js';
import { servePage } from './pages/pages.js';
import { readServers } from './read-api.js';

/** Room for the largest manifest in base64, and its bundle. */
const MAX_UPLOAD_BYTES = MAX_MANIFEST_BYTES * 1.5;

const STATUS: Partial<Record<ErrorCode, number>> = {
  signer_untrusted: 403,
  publish_refused: 409,
  manifest_revoked: 409,
  limit_exceeded: 413,
};

const uploadShape = new Shape(closed({ manifest: Type.String(), bundle: Type.String() }));
const noticeShape = new Shape(SignedNotice);

const API_ROOTS = ['v0', 'v0.1', 'acle'];

type Reply = JsonObject | Buffer | undefined;

/** Serves a store over HTTP. An upload is acknowledged only once it is on disk. */
export async function serveRegistry(
  store: RegistryStore,
  rules: IntakeRules,
  address: ListenAddress,
  log: Log,
  publicUrl?: string,
): Promise<{ url: string; close(): void }> {
  const intake = new Intake(store, rules);
  const listener = await openListener(address, undefined, DEFAULT_LIMITS);
  const answer = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const { path, params } = targetOf(request);
    if (isRead(request) && !API_ROOTS.includes(path[0] ?? '')) {
      const registryUrl = publicUrl ?? askedOrigin(request) ?? listener.origin;
      return servePage(store, { path, params, registryUrl }, response);
    }
    const reply = await route(request, store, intake);
    send(response, reply ? 200 : 404, reply ?? { error: 'Not found' });
  };
  listener.serve((request, response) => {
    answer(request, response).catch((error: unknown) => {
      const { code, message, exitStatus } = asAcleError(error);
      if (exitStatus === 4) log.warn(message);
      if (exitStatus === 4)
        send(response, 500, { error: 'The registry failed. Its log says why.' });
      else send(response, STATUS[code] ?? 400, { error: message, code });
    });
  });
  return { url: listener.origin, close: () => listener.close() };
}

async function route(
  request: IncomingMessage,
  store: RegistryStore,
  intake: Intake,
): Promise<Reply> {
  const { path, params } = targetOf(request);
  const [root, second, ...rest] = path;
  if (isRead(request) && (root === 'v0.1' || root === 'v0') && second === 'servers') {
    return readServers(store, rest, params);
  }
  if (root !== 'acle' || second !== 'v1') return undefined;
  const resource = rest.join('/');
  if (isRead(request)) return resource === '' ? { format: 1 } : readFile(store, resource);
  if (request.method !== 'POST') return undefined;
  if (resource === 'manifests') {
    const { manifest, bundle } = await readUpload(request, uploadShape);
    return intake.addManifest(Buffer.from(manifest, 'base64'), bundle);
  }
  if (resource !== 'notices') return undefined;
  await intake.addNotice(await readUpload(request, noticeShape));
  return {};
}

function isRead({ method }: IncomingMessage): boolean {
  return method === 'GET' || method === 'HEAD';
}

/** The origin that a browser asked for, which a proxy in front may speak TLS for. */
function askedOrigin({ headers }: IncomingMessage): string | undefined {
  const scheme = headers['x-forwarded-proto'] === 'https' ? 'https' : 'http';
  return /^[\w.:[\]-]+$/.test(headers.host ?? '') ? `${scheme}://${headers.host}` : undefined;
}

function targetOf({ url = '/' }: IncomingMessage): { path: string[]; params: URLSearchParams } {
  try {
    const { pathname, searchParams } = new URL(url, 'http://registry');
    return {
      path: pathname.split('/').filter(Boolean).map(decodeURIComponent),
      params: searchParams,
    };
  } catch {
    throw new AcleError('usage', 'The URL is malformed. Percent-encode the name and the version.');
  }
}

function readFile(store: RegistryStore, resource: string): Buffer | undefined {
  const [, digest, isBundle] =
    /^manifests\/(sha256:[0-9a-f]{64})(\.sigstore\.json)?$/.exec(resource) ?? [];
  const files = digest === undefined ? undefined : store.files(digest);
  return files && Buffer.from(isBundle ? files.bundle : files.manifest, 'base64');
}

async function readUpload<T extends TSchema>(
  request: IncomingMessage,
  shape: Shape<T>,
): Promise<Static<T>> {
  // A web page can't send this type to another site unasked.
  if (!request.headers['content-type']?.startsWith('application/json')) {
    throw new AcleError('usage', 'Send the upload as application/json.');
  }
  const chunks: Buffer[] = [];
  let size = 0;
  // The excess is read and dropped, so that the sender gets the answer and not a reset.
  for await (const chunk of request as AsyncIterable<Buffer>) {
    if ((size += chunk.length) <= MAX_UPLOAD_BYTES) chunks.push(chunk);
  }
  if (size > MAX_UPLOAD_BYTES) {
    throw new AcleError('limit_exceeded', `An upload may have ${MAX_UPLOAD_BYTES} bytes at most.`);
  }
  const value = await parseUserJson(Buffer.concat(chunks).toString(), 'The upload');
  if (shape.matches(value)) return value;
  throw new AcleError(
    'usage',
    `The upload is malformed (${shape.explain(value)}). Use "acle publish".`,
  );
}

function send(response: ServerResponse, status: number, body: JsonObject | Buffer): void {
  response.writeHead(status, {
    'content-type': 'application/json',
    'x-content-type-options': 'nosniff',
    // A cached answer would hide a revocation.
    'cache-control': 'no-cache',
  });
  response.end(Buffer.isBuffer(body) ? body : stringifyJson(body));
}
