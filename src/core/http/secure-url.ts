import { AcleError, type ErrorCode } from '../errors/errors.js';
import { quote } from '../text/text.js';
import { isLoopbackHost } from './listen.js';

/** A URL that tokens and secrets may go to: https, or plain http on loopback. */
export function secureUrl(text: string, what: string, code: ErrorCode = 'usage'): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.username || url?.password) {
    throw new AcleError(code, `${what} holds a user name or password. Leave them out.`);
  }
  if (url?.protocol === 'https:' || (url?.protocol === 'http:' && isLoopbackHost(url.hostname)))
    return url;
  const advice = 'It must start with https://, or with http:// on loopback only.';
  throw new AcleError(code, `${what} is ${quote(text)}. ${advice}`);
}

/** A URL that the peer at `source` named. A remote peer can't aim acle at loopback. */
export function referredUrl(text: string, what: string, source: URL): URL {
  const subject = `The ${what} that ${source.origin} names`;
  const url = secureUrl(text, subject, 'protocol_mismatch');
  if (isLoopbackHost(url.hostname) && !isLoopbackHost(source.hostname)) {
    const cause = `${subject} is on loopback: ${quote(text)}.`;
    throw new AcleError('protocol_mismatch', `${cause} Its operator must publish a public URL.`);
  }
  return url;
}

/** One spelling for a server. The query is left out, since it may hold a secret. */
export function serverName(url: URL): string {
  return url.origin + url.pathname.replace(/\/+$/, '');
}
