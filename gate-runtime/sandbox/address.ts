import { isIP } from 'node:net';

import ipaddr from 'ipaddr.js';

/** `special` is link-local, metadata, multicast and reserved space. */
export type Space = 'public' | 'private' | 'loopback' | 'special';

/** Clouds' metadata services that lie outside link-local space: AWS, Google, Alibaba, Azure. */
const METADATA = new Set(['fd00:ec2::254', 'fd20:ce::254', '100.100.100.200', '168.63.129.16']);
const PRIVATE = new Set(['private', 'carrierGradeNat', 'uniqueLocal']);
const GLOBAL_V6 = ipaddr.parseCIDR('2000::/3');

/** The one spelling of an address: IPv4 if it is IPv4-mapped, and with no zone. */
export function plainAddress(address: string): string {
  return ipaddr.process(address.replace(/%.*/, '')).toString();
}

export function spaceOf(address: string): Space {
  const plain = plainAddress(address);
  if (METADATA.has(plain)) return 'special';
  const parsed = ipaddr.parse(plain);
  const range = parsed.range();
  if (range === 'loopback') return 'loopback';
  if (PRIVATE.has(range)) return 'private';
  if (range === 'rfc6052') {
    // NAT64 reaches the IPv4 address in the last four bytes.
    return spaceOf(parsed.toByteArray().slice(12).join('.')) === 'public' ? 'public' : 'special';
  }
  const isGlobal = parsed.kind() === 'ipv4' || parsed.match(GLOBAL_V6);
  return range === 'unicast' && isGlobal ? 'public' : 'special';
}

/** Whether a host is spelled as this machine or as an address of a private network. */
export function isLocalHost(host: string): boolean {
  if (isIP(host) === 0) return host === 'localhost';
  return ['loopback', 'private'].includes(spaceOf(host));
}

export function joinEndpoint(host: string, port: number): string {
  return isIP(host) === 6 ? `[${host}]:${port}` : `${host}:${port}`;
}

/** The ways in which a manifest or a request may name a host, its own spelling first. */
export function spellingsOf(host: string): string[] {
  if (host === 'localhost') return [host, '127.0.0.1', '::1'];
  return host === '127.0.0.1' || host === '::1' ? [host, 'localhost'] : [host];
}
