import type { IncomingHttpHeaders } from 'node:http';

const PRIVATE_CA = "If its authority is your own, name that authority's PEM file in";

/** OpenSSL's and Node's words for each cause, and what mends it. */
const TLS_FAULTS: readonly (readonly [RegExp, (authorities: string) => string])[] = [
  [
    /altnames|does not match certificate|not in the cert/i,
    () => 'Its certificate is for another name. Use a name that the certificate has.',
  ],
  [
    /certificate has expired|certificate is not yet valid/i,
    () => "Check this machine's clock, or have the certificate renewed.",
  ],
  [
    /self.signed certificate|unable to (get|verify) .*certificate/i,
    (setting) => `Its certificate is not trusted. ${PRIVATE_CA} ${setting}.`,
  ],
  [
    /alert (certificate required|bad certificate|unknown ca)/i,
    () => 'It wants a client certificate that it trusts.',
  ],
  [
    /wrong version number|packet length too long/i,
    () => "It doesn't speak TLS there. Check the URL's scheme and port.",
  ],
  [
    /alert (handshake failure|protocol version)|unsupported protocol/i,
    () => 'It shares no TLS version or cipher with Node, or wants a client certificate.',
  ],
];

/** OpenSSL's reason, without its addresses and source files. */
export function plainReason(message: string): string {
  return /:SSL routines:[^:]*:([^:]+)/.exec(message)?.[1] ?? message.trim();
}

/** The next step, if `reason` is a TLS failure. `authorities` is the setting that adds one. */
export function tlsAdvice(reason: string, authorities = 'NODE_EXTRA_CA_CERTS'): string | undefined {
  return TLS_FAULTS.find(([words]) => words.test(reason))?.[1](authorities);
}

/** The next step after a failure on the way through a proxy. */
export function proxyAdvice(reason: string, { host, protocol, username }: URL): string {
  if (/\b407\b/.test(reason)) {
    return username === ''
      ? `The proxy ${host} wants a login. Write its URL as ${protocol}//USER:PASSWORD@${host}.`
      : `The proxy ${host} refused the login in its URL. Check it, and that the proxy takes Basic authentication.`;
  }
  const tls = tlsAdvice(reason);
  if (tls !== undefined && protocol === 'https:') {
    return `${tls} That may be the proxy ${host}, whose URL says https://. Most proxies take http://.`;
  }
  return (
    tls ??
    `The way there is the proxy ${host}. Check --proxy or HTTPS_PROXY, or add the host to NO_PROXY.`
  );
}

/** The next step, if the status is one that a reverse proxy gives in its server's place. */
export function ingressAdvice(status: number): string | undefined {
  if (status === 413) {
    return "The request is too large for it, or for a proxy in front of it. Send less, or raise that limit, such as nginx's client_max_body_size.";
  }
  return status === 502 || status === 504
    ? 'A proxy in front of it got no answer from it. Check that it is running, and try again.'
    : undefined;
}

interface Head {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
}

/** The seconds that a 429 or a 503 says to wait: RFC 9110 section 10.2.3. */
export function retryAfter({ status, headers }: Head, now = Date.now()): number | undefined {
  if (status !== 429 && status !== 503) return undefined;
  const text = String(headers['retry-after']).trim();
  if (/^\d{1,9}(\.\d+)?$/.test(text)) return Math.ceil(Number(text));
  if (!/^[a-z]{3,9},? .*\d\d:\d\d:\d\d/i.test(text)) return undefined;
  // The server's own clock, if it shows it, since ours may differ.
  const seconds =
    (Date.parse(text.replace(/( GMT)?$/, ' GMT')) - (Date.parse(headers.date ?? '') || now)) / 1000;
  return Number.isNaN(seconds) ? undefined : Math.max(Math.ceil(seconds), 0);
}

/** What a 429 or a 503 means and how long to wait, as the rest of a sentence about its sender. */
export function busyReason(head: Head): string | undefined {
  if (head.status !== 429 && head.status !== 503) return undefined;
  const seconds = retryAfter(head);
  const state = head.status === 429 ? 'is limiting requests' : 'is unavailable';
  const when = seconds === undefined ? 'later' : `in ${seconds} s`;
  return `${state} (HTTP ${head.status}). Try again ${when}.`;
}
