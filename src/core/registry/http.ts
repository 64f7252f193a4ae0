import { AcleError, messageOf } from '../errors/errors.js';
import type { HttpClient } from '../http/client.js';
import { isLoopbackHost } from '../http/listen.js';
import { type Json, type JsonObject, objectOf, stringifyJson } from '../json/json.js';
import { tryParseJson } from '../json/parse-json.js';
import { quote } from '../text/text.js';

const TIMEOUT_MS = 20_000;
const MAX_BYTES = 16 * 1024 * 1024;
const MAX_REDIRECTS = 5;

export interface Outgoing {
  readonly method?: 'POST' | 'PATCH';
  readonly body?: JsonObject;
  readonly bearer?: string;
  readonly maxBytes?: number;
  /** For the whole exchange, so a peer that trickles bytes can't stretch it. */
  readonly timeoutMs?: number;
}

export interface Answer {
  readonly url: URL;
  readonly status: number;
  readonly bytes: Buffer;
}

let client: HttpClient | undefined;

/** One bounded exchange. Only a plain GET follows redirects, so no credential is sent on. */
export async function exchange(url: URL, outgoing: Outgoing = {}): Promise<Answer> {
  const { method, body, bearer, maxBytes = MAX_BYTES, timeoutMs = TIMEOUT_MS } = outgoing;
  const http = await import('../http/client.js');
  client ??= new http.HttpClient({ maxBytes: MAX_BYTES });
  const request = {
    method: method ?? 'GET',
    headers: {
      ...(body && { 'content-type': 'application/json' }),
      ...(bearer && { authorization: `Bearer ${bearer}` }),
    },
    body: body && stringifyJson(body),
    signal: AbortSignal.timeout(timeoutMs),
    bodyLimit: (status: number) => (status === 200 ? maxBytes : MAX_BYTES),
  };
  try {
    for (let at = url, hops = 0; hops <= MAX_REDIRECTS; hops += 1) {
      const { status, headers, body: bytes } = await client.send({ ...request, url: at });
      const { location } = headers;
      const moved = status >= 300 && status < 400 && typeof location === 'string';
      if (!moved || method || bearer) return { url, status, bytes };
      at = followable(location, at);
    }
    throw new Error('it redirects too many times');
  } catch (error) {
    const failure = error instanceof http.HttpFailure ? error : undefined;
    if (error instanceof AcleError && !failure) throw error;
    if (failure?.code === 'limit_exceeded') {
      const cause = `${shown(url)} sent more than expected: ${failure.reason}.`;
      throw new AcleError('limit_exceeded', `${cause} Check the URL, or tell its owner.`);
    }
    const advice = failure?.advice ?? 'Check the URL and the network, then try again.';
    const reason = quote(failure?.reason ?? messageOf(error));
    throw request.signal.aborted
      ? new AcleError('timeout', `${shown(url)} didn't answer within ${timeoutMs} ms. ${advice}`)
      : new AcleError('unreachable', `Can't reach ${shown(url)}: ${reason}. ${advice}`);
  }
}

/** A URL that `source` handed out. It can't lead off HTTPS, or name this machine from afar. */
export function followable(reference: string, source: URL): URL {
  const url = URL.canParse(reference, source.href) ? new URL(reference, source) : undefined;
  if (url && !url.username && !url.password && /^https?:$/.test(url.protocol)) {
    const allowed = isLoopbackHost(url.hostname)
      ? isLoopbackHost(source.hostname)
      : url.protocol === 'https:';
    if (allowed || url.origin === source.origin) return url;
  }
  const cause = `${shown(source)} points to ${quote(reference.split('?')[0] ?? '')}`;
  throw new AcleError(
    'protocol_mismatch',
    `${cause}, which is no remote HTTPS URL. Tell its owner.`,
  );
}

/** A URL that a user typed. It is stored and shown, so it may hold no password. */
export function parseUrl(text: string, flag: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password) return url;
  throw new AcleError('usage', `${flag} must be an https:// or http:// URL with no user name.`);
}

export function isConfidential(url: URL): boolean {
  return url.protocol === 'https:' || isLoopbackHost(url.hostname);
}

export function jsonOf({ bytes }: Answer): Json | undefined {
  return tryParseJson(bytes);
}

/** An answer's status, with the explanation that a registry puts in its JSON. */
export function describeAnswer(answer: Answer): string {
  const { error, detail, errors } = objectOf(jsonOf(answer));
  const parts = [error, detail, errors && stringifyJson(errors)];
  const said = parts.filter((part) => typeof part === 'string').join(' ');
  return `${shown(answer.url)} answered HTTP ${answer.status}${said && `: ${quote(said, 600)}`}`;
}

/** Without its query, which may hold a signed token. */
export function shown(url: URL): string {
  return url.origin + url.pathname;
}
