import ipaddr from 'ipaddr.js';

/*
 * The sandbox's network has a loopback device and nothing else, and that alone keeps it in. These
 * rules only lead its traffic to the gate's listeners. Every address is made local, and each flow is
 * translated so that it seems to come from the address that it was aimed at. A connection's port
 * becomes the last 16 bits of the address that it arrives at, and a datagram's becomes its source
 * port. So the gate never reads the conntrack table, which is slow and which Ubuntu doesn't publish.
 */

/** Privileged, so no server expects to listen on it. */
export const CAPTURE_PORT = 1;

/** For `ip -batch`. The last line fails where IPv6 is off, which does no harm. */
export const ROUTES = `link set lo up
route add local 0.0.0.0/0 dev lo src 127.0.0.1
route add local ::/0 dev lo`;

/** A header field that ends in a port, cut down to that port and set in an unused prefix. */
const inV4 = (field: string): string => `${field} & 0xffff | 0xf0000000`;
const inV6 = (field: string): string => `${field} & 0xffff | 0x01${'0'.repeat(30)}`;

/** For `nft -f`. Loopback ports in the set `own` are the workload's, and are left alone. */
export function captureRules(served: number | undefined): string {
  const udp = 'meta l4proto udp';
  const tcp = 'meta l4proto tcp';
  return `table inet acle {
    set own {
      type inet_proto . inet_service
      elements = { udp . 53${served === undefined ? '' : `, tcp . ${served}`} }
    }
    chain aim {
      type nat hook output priority -100
      ip daddr 127.0.0.0/8 meta l4proto . th dport @own accept
      ip6 daddr ::1 meta l4proto . th dport @own accept
      ${tcp} dnat ip to ${inV4('@th,0,32')} : ${CAPTURE_PORT}
      ${tcp} dnat ip6 to ${inV6('@nh,224,128')} : ${CAPTURE_PORT}
      ${udp} dnat ip to ${inV4('@nh,144,32')} : ${CAPTURE_PORT}
      ${udp} dnat ip6 to ${inV6('@nh,208,128')} : ${CAPTURE_PORT}
    }
    chain origin {
      type nat hook postrouting priority 100
      ct status & dnat == 0 accept
      ${tcp} snat ip to ct original ip daddr
      ${tcp} snat ip6 to ct original ip6 daddr
      ${udp} snat ip to ct original ip daddr : ct original proto-dst
      ${udp} snat ip6 to ct original ip6 daddr : ct original proto-dst
    }
  }`;
}

/** The port that a captured connection was aimed at, from the address that it arrived at. */
export function capturedPort(localAddress: string): number {
  return Buffer.from(ipaddr.process(localAddress).toByteArray().slice(-2)).readUInt16BE();
}
