import { AcleError, messageOf } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import { homeSigners, isTrusted } from '../manifest/authenticate.js';
import { revokedError } from '../manifest/load.js';
import { openNotice, type SignedNotice } from '../manifest/notice.js';
import {
  describeRelease,
  findAccepted,
  type Release,
  revocations,
  type Standing,
  standings,
} from '../manifest/reference.js';
import type { Clock } from '../platform/clock.js';
import { formatDuration } from '../policy/duration.js';
import type { Home } from '../storage/home.js';
import { quote } from '../text/text.js';
import { RegistryClient } from './client.js';
import { type Entry, NOTICE_META, OFFICIAL_META, requirePointer } from './entry.js';

const POLL_MS = 60_000;
const GRACE_MS = 86_400_000;

const POLL_TIMEOUT_MS = 5000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

interface Subject {
  readonly manifest: Release;
  readonly digest: string;
}

export interface StandingWatch {
  /** @throws `manifest_revoked`, or `unreachable` once an outage has outlasted the grace period */
  check(): void;
  stop(): void;
}

interface WatchOptions {
  readonly pollMs?: number;
  readonly graceMs?: number;
  readonly log: Log;
  readonly clock?: Clock;
}

/** Asks the registry about a manifest, and records its answer in the home. */
export async function askStanding(
  subject: Subject,
  registry: string,
  home: Home,
  clock: Clock = Date.now,
): Promise<Standing> {
  const entry = await new RegistryClient(registry, POLL_TIMEOUT_MS).get(subject.manifest);
  const standing = { ...(await readStanding(entry, subject, home)), checkedAt: clock() };
  const { status, reason = '' } = standing;
  const saving = Promise.all([
    standings.put(home, subject.digest, standing),
    status === 'revoked' && revocations.put(home, subject.digest, { reason }),
  ]);
  // A full disk must not turn a revocation into an outage, which has a grace period.
  await (isRefused(standing) ? saving.catch(() => undefined) : saving);
  return standing;
}

/** @throws `manifest_revoked` unless the standing lets the manifest run */
export function requireStanding(release: Release, standing: Standing): void {
  if (!isRefused(standing)) return;
  if (standing.status === 'revoked') throw revokedError(release, standing.reason ?? '');
  const advice = 'Accept a version that it still lists.';
  throw new AcleError('manifest_revoked', `${describeStanding(release, standing)} ${advice}`);
}

/**
 * What the home has heard about a manifest, without asking anyone.
 *
 * @throws `manifest_revoked` if it was revoked or withdrawn
 */
export async function requireKnownStanding(
  { manifest, digest }: Subject,
  home: Home,
): Promise<Standing | undefined> {
  const revocation = await revocations.get(home, digest);
  if (revocation) throw revokedError(manifest, revocation.reason);
  const standing = await standings.get(home, digest);
  if (standing) requireStanding(manifest, standing);
  return standing;
}

export function describeStanding(
  release: Release,
  { status, reason }: Omit<Standing, 'checkedAt'>,
): string {
  const state = status === 'withdrawn' ? 'withdrawn by its registry' : status;
  return `${describeRelease(release)} is ${state}${reason ? `: ${quote(reason, 500)}` : ''}.`;
}

/** Polls the registry that a manifest was accepted from. It has asked once when it returns. */
export async function watchStanding(
  subject: Subject,
  home: Home,
  options: WatchOptions,
): Promise<StandingWatch> {
  const pinned = await findAccepted(subject.manifest, home);
  if (pinned?.digest !== subject.digest || pinned.registry === undefined) {
    return { check: () => undefined, stop: () => undefined };
  }
  const last = (await standings.get(home, subject.digest)) ?? { status: 'active', checkedAt: 0 };
  const watch = new Poller(subject, pinned.registry, home, last, options);
  await watch.poll();
  return watch;
}

class Poller implements StandingWatch {
  #outage: string | undefined;
  #told = '';
  #timer: NodeJS.Timeout | undefined;
  #stopped = false;

  constructor(
    private readonly subject: Subject,
    private readonly registry: string,
    private readonly home: Home,
    private standing: Standing,
    private readonly options: WatchOptions,
  ) {}

  check(): void {
    const { graceMs = GRACE_MS, clock = Date.now } = this.options;
    requireStanding(this.subject.manifest, this.standing);
    if (this.#outage === undefined || clock() - this.standing.checkedAt < graceMs) return;
    const cause = `The registry has not confirmed ${describeRelease(this.subject.manifest)} for over ${formatDuration(graceMs)}.`;
    throw new AcleError(
      'unreachable',
      `${cause} Restore the registry, or raise --revocation-grace.`,
    );
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  async poll(): Promise<void> {
    const { pollMs = POLL_MS, clock } = this.options;
    try {
      this.standing = await askStanding(this.subject, this.registry, this.home, clock);
      this.#outage = undefined;
    } catch (error) {
      this.#outage = messageOf(error);
    }
    if (this.#stopped) return;
    this.#tell();
    if (this.standing.status === 'revoked') return;
    this.#timer = setTimeout(() => void this.poll(), Math.min(pollMs, LONGEST_TIMER_MS)).unref();
  }

  /** Logs each change of state once. */
  #tell(): void {
    const { graceMs = GRACE_MS, log } = this.options;
    const { standing, subject } = this;
    const state = this.#outage === undefined ? standing.status : 'outage';
    if (state === (this.#told || 'active')) return;
    this.#told = state;
    const until = new Date(Math.min(standing.checkedAt + graceMs, 8.64e15)).toISOString();
    if (this.#outage === undefined) log.warn(describeStanding(subject.manifest, standing));
    else log.warn(`Can't check for revocation; calls are refused from ${until}. ${this.#outage}`);
  }
}

function isRefused({ status }: Standing): boolean {
  return status === 'revoked' || status === 'withdrawn';
}

/** Only a trusted signer's notice revokes for good. The registry's own word holds while it stands. */
async function readStanding(
  entry: Entry,
  { manifest, digest }: Subject,
  home: Home,
): Promise<Omit<Standing, 'checkedAt'>> {
  const release = describeRelease(manifest);
  if (requirePointer(entry).digest !== digest) {
    const cause = `The registry lists another file as ${release}.`;
    throw new AcleError('signature_invalid', `${cause} Pull it, and compare the two.`);
  }
  const { status, statusMessage: reason } = entry._meta?.[OFFICIAL_META] ?? {};
  const signed = entry._meta?.[NOTICE_META];
  if (signed) {
    try {
      return await readNotice(signed, { manifest, digest }, home);
    } catch (error) {
      // As after a key rotation that this home missed. It must not earn the grace of an outage.
      if (status !== 'deleted') throw error;
    }
  }
  if (status === 'deleted') return { status: 'withdrawn', reason };
  return status === 'deprecated' ? { status, reason } : { status: 'active' };
}

async function readNotice(
  signed: SignedNotice,
  { manifest, digest }: Subject,
  home: Home,
): Promise<Omit<Standing, 'checkedAt'>> {
  const release = describeRelease(manifest);
  const trusted = await homeSigners(home);
  const { notice, signature } = await openNotice(signed, trusted);
  if (notice.digest === digest && (await isTrusted(signature, manifest.name, trusted))) {
    return { status: notice.status, reason: notice.reason };
  }
  const cause = `The registry's notice on ${release} is not a trusted signer's word on that file.`;
  throw new AcleError('signer_untrusted', `${cause} Ask its author.`);
}
