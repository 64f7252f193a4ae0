import { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { homeKey } from '../../src/core/identity/keys.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import type { RedisLedger } from '../../src/core/ledger/redis/ledger.js';
import type { Home } from '../../src/core/storage/home.js';
import type { Replica } from '../fleet/replica.js';
import type { Settings } from './settings.js';

/** A gate is a replica if it shares both its ledger and its URL. It has not joined yet. */
export async function replicaFor(
  { publicUrl, peerListen }: Settings,
  ledger: Ledger | RedisLedger,
  home: Home,
  log: Log,
): Promise<Replica | undefined> {
  if (!('replicas' in ledger) || publicUrl === undefined) {
    if (peerListen === undefined) return undefined;
    const advice = 'Add --ledger and --public-url, or leave it out.';
    throw new AcleError('usage', `--peer-listen is for a replica of a fleet. ${advice}`);
  }
  const { Replica } = await import('../fleet/replica.js');
  return new Replica(ledger, await homeKey(home, 'gate'), log);
}

/** By default, any port of the address that clients' requests come to. */
export function peerAddress({ peerListen }: Settings, origin: string): string {
  return String(peerListen ?? `${new URL(origin).hostname}:0`);
}
