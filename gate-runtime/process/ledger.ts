import { type Log, silentLog } from '../../src/core/errors/log.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import type { Clock } from '../../src/core/platform/clock.js';
import type { Home } from '../../src/core/storage/home.js';

/**
 * The ledger that `--ledger` names, or with no URL the home's own. `log` hears when a shared one
 * goes away, comes back or loses its data.
 */
export async function openLedger(
  home: Home,
  url: string | undefined,
  clock: Clock,
  log: Log = silentLog,
): Promise<Ledger> {
  if (url === undefined) {
    const { openEmbeddedLedger } = await import('../../src/core/ledger/embedded.js');
    return openEmbeddedLedger(home, clock);
  }
  const { RedisLedger } = await import('../../src/core/ledger/redis/ledger.js');
  const ledger = await RedisLedger.open(home, url, clock, log);
  await ledger.carryOver(home).catch(async (error: unknown) => {
    await ledger.close();
    throw error;
  });
  return ledger;
}
