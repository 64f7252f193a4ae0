import { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import type { VerifiedManifest } from '../../src/core/manifest/load.js';
import { findAccepted } from '../../src/core/manifest/reference.js';
import { parseDuration } from '../../src/core/policy/duration.js';
import type { StandingWatch } from '../../src/core/registry/standing.js';
import type { Home } from '../../src/core/storage/home.js';
import type { ServerSettings } from './settings.js';

/** Most manifests come from no registry, and their gates need not load its client. */
export async function watchRegistry(
  { revocationPoll: poll, revocationGrace: grace }: ServerSettings,
  signed: VerifiedManifest,
  { home, log }: { home: Home; log: Log },
): Promise<StandingWatch | undefined> {
  const [pollMs, graceMs] = [poll, grace].map((text) =>
    text === undefined ? text : parseDuration(text),
  );
  if (Number.isNaN(graceMs) || !((pollMs ?? 1000) >= 100)) {
    const advice = 'Write a time such as 30s, 15m or 1d; poll at most every 100ms.';
    const cause = '--revocation-poll or --revocation-grace is not usable.';
    throw new AcleError('usage', `${cause} ${advice}`);
  }
  if ((await findAccepted(signed.manifest, home))?.registry === undefined) return undefined;
  const { watchStanding } = await import('../../src/core/registry/standing.js');
  const watch = await watchStanding(signed, home, { pollMs, graceMs, log });
  watch.check();
  return watch;
}
