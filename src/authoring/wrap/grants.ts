import { decide, grantsOf } from '../../../gate-runtime/guards/egress/decide.js';
import type { Need } from '../../core/errors/need.js';
import { follow, isWithinAny } from '../../core/platform/paths.js';
import { type Declarations, union } from './declare.js';

export function valuesFor(flag: Need['flag'], needs: readonly Need[]): string[] {
  return needs.filter((it) => it.flag === flag).map(({ value }) => value);
}

/** Adds to a manifest what these flags grant. `--resolve` goes in the entry instead. */
export function withNeeds(server: Declarations, needs: readonly Need[]): Declarations {
  if (needs.length === 0) return server;
  const endpoints = union(server.endpoints, valuesFor('--endpoint', needs));
  const listens = union(server.listens?.map(String), valuesFor('--listen', needs)).map(Number);
  return {
    ...server,
    endpoints,
    blocked: server.blocked?.filter((it) => !endpoints.includes(it)),
    reads: union(server.reads, valuesFor('--read', needs)),
    writes: union(server.writes, valuesFor('--write', needs)),
    listens: listens.length > 0 ? listens : undefined,
    unixSockets: valuesFor('--unix-sockets', needs).length > 0 || server.unixSockets,
  };
}

/** What a server has, with its paths bound. `resolve` holds NAME=ADDRESS pairs. */
export type Granted = Declarations & { readonly resolve: readonly string[] };

export function isMet({ flag, value }: Need, granted: Granted): boolean {
  const { reads = [], writes = [], endpoints = [], blocked = [], listens = [] } = granted;
  const isAmong = (paths: readonly string[]): boolean => {
    const { real, links } = follow(value);
    const followed = paths.map(follow);
    const reals = followed.map((it) => it.real);
    // A link outside the grants is there only if a grant is spelled through it.
    const isShown = (link: string): boolean =>
      isWithinAny(reals, link) || followed.some((it) => it.links.includes(link));
    return isWithinAny(reals, real) && links.every(isShown);
  };
  switch (flag) {
    case '--read':
      return isAmong([...reads, ...writes]);
    case '--write':
      return isAmong(writes);
    case '--endpoint':
      return (
        endpoints.includes(value) ||
        decide(value, { open: grantsOf(endpoints), blocked, observing: false }).kind === 'declared'
      );
    case '--resolve':
      return granted.resolve.includes(value);
    case '--listen':
      return listens.includes(Number(value));
    case '--unix-sockets':
      return granted.unixSockets === true;
  }
}

/** Whether the server must be started again to get it. */
export function takesLaunch({ flag }: Need): boolean {
  return flag === '--read' || flag === '--write' || flag === '--unix-sockets';
}
