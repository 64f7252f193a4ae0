import { AcleError } from '../../src/core/errors/errors.js';
import { isLoopbackHost, localSpellings, parseListenAddress } from '../../src/core/http/listen.js';
import { quote } from '../../src/core/text/text.js';
import type { Settings } from './settings.js';

/** Access tokens and the admin credential may leave this machine only inside TLS. */
export function checkEncrypted({ listen, adminListen, tls, publicUrl = '' }: Settings): void {
  if (tls !== undefined) return;
  if (isExposed(listen) && !/^https:/i.test(publicUrl)) {
    const cause = `On ${String(listen)}, callers' tokens would cross the network unencrypted.`;
    const advice = 'Give --tls-cert and --tls-key, or an https --public-url if a proxy adds TLS.';
    throw new AcleError('usage', `${cause} ${advice}`);
  }
  if (isExposed(adminListen)) {
    const cause = `On ${String(adminListen)}, the admin routes would be served unencrypted.`;
    const advice = 'Give --tls-cert and --tls-key, or keep --admin-listen on loopback.';
    throw new AcleError('usage', `${cause} ${advice}`);
  }
}

/** Whether other machines could connect to this listen address. */
export function isExposed(address: string | number = 0): boolean {
  return !isLoopbackHost(parseListenAddress(String(address)).host);
}

/** A server's URL, then its other spellings on this machine. */
export function urlsOf(
  name: string,
  origin: string,
  publicUrl: string | undefined,
): [string, ...string[]] {
  const route = name === '' ? '/mcp' : `/${name}/mcp`;
  const local = localSpellings(new URL(route, origin)).map(({ href }) => href);
  if (publicUrl === undefined) return [new URL(route, origin).href, ...local.slice(1)];
  const url = URL.canParse(publicUrl) ? new URL(publicUrl) : undefined;
  const base = url && /^https?:$/.test(url.protocol) && /^(.*)\/mcp\/?$/.exec(url.pathname)?.[1];
  if (url === undefined || typeof base !== 'string') {
    const advice = 'Write it like https://gate.example.com/mcp.';
    const cause = `--public-url ${quote(publicUrl)} must be an http or https URL that ends in /mcp.`;
    throw new AcleError('usage', `${cause} ${advice}`);
  }
  return [url.origin + base + route, ...local];
}
