import { mkdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';

import { reasonOf } from '../../src/core/config/user-file.js';
import { AcleError, messageOf } from '../../src/core/errors/errors.js';
import { type Log, silentLog } from '../../src/core/errors/log.js';
import { homeKey, type SigningKey } from '../../src/core/identity/keys.js';
import { digestBytes } from '../../src/core/json/digest.js';
import { type JsonObject, stringifyJson } from '../../src/core/json/json.js';
import type { Clock } from '../../src/core/platform/clock.js';
import type { Home } from '../../src/core/storage/home.js';
import { auditFolder, dayOf, newChainId, segmentPath } from './files.js';
import {
  CHECKPOINT,
  checkpointLine,
  FORMAT,
  MAX_DISORDER_MS,
  MAX_LINE_BYTES,
  MAX_UNSIGNED,
  type Place,
} from './format.js';
import { withMac } from './keyed.js';
import { mark, openChains, RENEW_MS, unmark } from './recovery.js';
import { type Damage, Segment } from './segment.js';

export interface AuditOptions {
  /** Hears of crashed chains, torn lines and failures in the background. */
  readonly log?: Log;
  /** A file is rotated once it has reached this size. */
  readonly segmentBytes?: number;
  /** How long an entry may stay unsigned, and off the disk. */
  readonly checkpointMs?: number;
}

const DEFAULTS = { log: silentLog, segmentBytes: 64 * 2 ** 20, checkpointMs: 1000 };

const OWN_MEMBERS = ['seq', 'prev', 'time', 'event', 'mac'];
const WITHOUT_OWN = Object.fromEntries(OWN_MEMBERS.map((name) => [name, undefined]));
const DAY_MS = 86_400_000;
const DAMAGE: Readonly<Record<Damage, string>> = {
  removed: 'was removed while in use, and has been put back',
  replaced: 'was replaced while in use. What the gate wrote is in a .found file beside it',
  cut: 'was cut short while in use, and has lost entries',
};

/**
 * One gate process's audit log: JSON Lines, each holding the digest of the line before. Every
 * process has its own chain, so those that share a home never fork one.
 */
export class AuditChain {
  #segment: Segment;
  #segments = 1;
  /** The last rotated file, until it is closed. */
  #retiring: Promise<void> | undefined;
  #last: Place | undefined;
  #unsigned = 0;
  #now = { at: NaN, text: '' };
  /** The latest time in the present file. */
  #latestAt = 0;
  #tendedAt = Date.now();
  #closing: Promise<void> | undefined;
  #tending: Promise<void> | undefined;
  /** Why the last write or timed sync failed, if it did. */
  #failure: unknown;
  readonly #timers: NodeJS.Timeout[] = [];

  private constructor(
    readonly id: string,
    private readonly folder: string,
    private readonly key: SigningKey,
    private readonly clock: Clock,
    private readonly options: Required<AuditOptions>,
  ) {
    this.#segment = new Segment(segmentPath(folder, id, 0));
  }

  /** Begins a chain that the home's gate key signs, and recovers any that crashed. */
  static async open(
    home: Home,
    about: JsonObject,
    clock: Clock,
    options: AuditOptions = {},
  ): Promise<AuditChain> {
    const [id, folder] = [newChainId(clock()), auditFolder(home)];
    const [key] = await Promise.all([
      homeKey(home, 'gate'),
      home.folder('audit', dayOf(id)),
      home.folder('audit', 'open'),
    ]);
    try {
      await mark(folder, id);
      const chain = new AuditChain(id, folder, key, clock, { ...DEFAULTS, ...options });
      await chain.#begin(about);
      return chain;
    } catch (error) {
      throw unwritable(folder, error);
    }
  }

  /** Hands an entry to the kernel, so that it survives the gate's death. */
  append(event: string, facts: JsonObject): Place {
    if (this.#closing) throw new AcleError('unreachable', 'The gate is shutting down.');
    try {
      if (this.#isFileDone()) this.#rotate();
      // Every file opens with a checkpoint, so it can be verified once older ones are archived.
      if (this.#segment.bytes === 0 || this.#unsigned >= MAX_UNSIGNED) this.#checkpoint();
      return this.#entry(event, facts);
    } catch (error) {
      throw unwritable(this.#segment.path, error);
    }
  }

  /** Settles when all that was appended is on disk. Callers that wait together share one sync. */
  async sync(): Promise<void> {
    try {
      if (!this.#closing) this.#checkFile();
      await (this.#closing ?? Promise.all([this.#retiring, this.#segment.sync()]));
    } catch (error) {
      throw unwritable(this.#segment.path, error);
    }
  }

  /** Whether the last write or timed sync failed, for a readiness check. */
  get isFailing(): boolean {
    return this.#failure !== undefined;
  }

  /** @throws while the log is known to be unwritable */
  check(): void {
    if (this.isFailing) throw unwritable(this.#segment.path, this.#failure);
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#end().catch((error: unknown) => {
      throw unwritable(this.#segment.path, error);
    }));
  }

  async #begin(about: JsonObject): Promise<void> {
    try {
      this.#entry('start', { ...about, format: FORMAT, chain: this.id });
      this.#checkpoint();
    } catch (error) {
      await this.#segment.close();
      throw error;
    }
    await this.#tend();
    this.#timers.push(
      setInterval(() => void this.#seal(), this.options.checkpointMs).unref(),
      setInterval(() => {
        this.#tending = this.#tend();
      }, RENEW_MS).unref(),
    );
  }

  async #end(): Promise<void> {
    for (const timer of this.#timers) clearInterval(timer);
    await this.#tending;
    try {
      this.#checkFile();
      this.#checkpoint(true);
    } finally {
      await Promise.all([this.#retiring, this.#segment.close()]);
    }
    await unmark(this.folder, this.id);
  }

  /** After a failure it writes even with nothing to sign, to learn when there is room again. */
  async #seal(): Promise<void> {
    try {
      this.#checkFile();
      if (this.#unsigned > 0 || this.isFailing) {
        if (this.#isFileDone()) this.#rotate();
        this.#checkpoint();
      }
      await this.#segment.sync();
    } catch (error) {
      // Tried again at the next tick. The calls that need the log are told the cause.
      this.#fail(error);
    }
  }

  /** Renews this chain's marker, and records the end of each chain whose writer died. */
  async #tend(): Promise<void> {
    const warn = (error: unknown): void =>
      this.options.log.warn(`Can't recover crashed audit chains yet: ${messageOf(error)}`);
    try {
      await mark(this.folder, this.id);
      // If this machine was asleep, so were its other gates, which get time to renew their markers.
      const hasSlept = Date.now() - this.#tendedAt > 2 * RENEW_MS;
      this.#tendedAt = Date.now();
      if (hasSlept) return;
      for (const [chain, state] of await openChains(this.folder)) {
        if (state === 'crashed' && chain !== this.id) await this.#recover(chain).catch(warn);
      }
    } catch (error) {
      warn(error);
    }
  }

  async #recover(chain: string): Promise<void> {
    const { recoverChain } = await import('./crashed-chain.js');
    const found = await recoverChain(this.folder, chain, this.key);
    if (found === undefined) return;
    this.append('recovered', found);
    this.#checkpoint();
    await this.#segment.sync();
    await unmark(this.folder, chain);
    const torn = found['torn'] ? ' Its torn last line was kept aside in a .torn file.' : '';
    const advice = 'Run "acle audit show --outcome unknown" for calls that it left unfinished.';
    this.options.log.warn(
      `The gate of audit chain ${chain} did not stop in order.${torn} ${advice}`,
    );
  }

  /** What is written to a file that was removed is on no record, so the chain goes on in a new one. */
  #checkFile(): void {
    const [damage, { path }] = [this.#segment.damage(), this.#segment];
    if (damage === undefined) return;
    try {
      for (const folder of [dirname(path), join(this.folder, 'open')]) {
        mkdirSync(folder, { recursive: true, mode: 0o700 });
      }
      this.#segment.salvage(damage);
      this.#rotate();
    } catch (error) {
      this.#fail(error);
      throw error;
    }
    this.#checkpoint();
    this.#entry('log_damaged', { file: basename(path), damage });
    this.#tending = this.#tend();
    const advice = 'The log goes on in a new file. To remove old entries, use "acle audit prune".';
    this.options.log.warn(`The audit file ${path} ${DAMAGE[damage]}. ${advice}`);
  }

  /** A file holds one day, and its times run forward, so that readers can search it by time. */
  #isFileDone(): boolean {
    const [now, latest] = [this.clock(), this.#latestAt];
    const isAnotherDay = Math.floor(now / DAY_MS) > Math.floor(latest / DAY_MS);
    const isOutOfOrder = isAnotherDay || now < latest - MAX_DISORDER_MS;
    return this.#segment.bytes >= (isOutOfOrder ? 1 : this.options.segmentBytes);
  }

  #rotate(): void {
    const full = this.#segment;
    full.finish();
    mkdirSync(dirname(full.path), { recursive: true, mode: 0o700 });
    this.#segment = new Segment(segmentPath(this.folder, this.id, this.#segments));
    this.#segments += 1;
    this.#latestAt = this.clock();
    // Its lines are on disk already. Only its name may not be, which the next file's sync covers.
    this.#retiring = full.close().catch(() => undefined);
  }

  #entry(event: string, facts: JsonObject): Place {
    const [seq, prev, time] = [this.#nextSeq(), this.#last?.hash, this.#time()];
    // These members come first, and no fact replaces one.
    const clashes = OWN_MEMBERS.some((name) => facts[name] !== undefined);
    const head = JSON.stringify({ seq, prev, time, event });
    const rest = stringifyJson(clashes ? { ...facts, ...WITHOUT_OWN } : facts);
    const entry = rest === '{}' ? head : `${head.slice(0, -1)},${rest.slice(1)}`;
    const place = this.#write(withMac(entry, this.key));
    this.#unsigned += 1;
    return place;
  }

  #checkpoint(last = false): void {
    if (this.#last === undefined) return;
    const claims = { format: FORMAT, ...this.#last, time: this.#time(), last, macs: true } as const;
    this.#write(checkpointLine(claims, CHECKPOINT.sign(claims, this.key)));
    this.#unsigned = 0;
  }

  #write(line: string): Place {
    const bytes = Buffer.from(`${line}\n`);
    if (bytes.length > MAX_LINE_BYTES) {
      throw new AcleError('limit_exceeded', 'The entry is over 4 MB, too large for the audit log.');
    }
    try {
      this.#segment.write(bytes);
    } catch (error) {
      this.#fail(error);
      throw error;
    }
    this.#failure = undefined;
    const hash = digestBytes(bytes.subarray(0, -1));
    return (this.#last = { chain: this.id, seq: this.#nextSeq(), hash });
  }

  #fail(error: unknown): void {
    if (!this.isFailing) this.options.log.warn(unwritable(this.#segment.path, error).message);
    this.#failure = error;
  }

  #nextSeq(): number {
    return (this.#last?.seq ?? -1) + 1;
  }

  #time(): string {
    const at = this.clock();
    this.#latestAt = Math.max(this.#latestAt, at);
    if (at !== this.#now.at) this.#now = { at, text: new Date(at).toISOString() };
    return this.#now.text;
  }
}

function unwritable(path: string, error: unknown): AcleError {
  if (error instanceof AcleError) return error;
  const cause = `Can't write the audit log ${path}: ${reasonOf(error)}.`;
  return new AcleError('unreachable', `${cause} Calls are denied until that is fixed.`);
}

/** What the parts of a gate may do with its log. */
export type AuditLog = Pick<AuditChain, 'append' | 'sync' | 'check'>;
