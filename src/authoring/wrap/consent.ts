import { messageOf } from '../../core/errors/errors.js';
import type { Log } from '../../core/errors/log.js';
import { distinct, type Need } from '../../core/errors/need.js';
import { isAnyHost } from '../../core/manifest/permissions.js';
import { Mutex } from '../../core/platform/mutex.js';
import { follow, isWithin } from '../../core/platform/paths.js';
import type { Home } from '../../core/storage/home.js';
import { printable, quote } from '../../core/text/text.js';
import { isMet, takesLaunch } from './grants.js';
import type { LiveGrants } from './live-grants.js';
import { isAmong, type NeedRecord, updateRecord } from './need-record.js';
import { describeNeed, reviewCommand, risksOf } from './need-text.js';
import { holdsCredentials, isPath, outermost, whyWithheld } from './path-needs.js';
import { Questions } from './questions.js';
import { holdsManyPrograms } from './wide-folders.js';

/** Who brought a need up: the call's arguments, or the server alone. */
type Origin = 'named' | 'tried';

/** Each origin has its own allowance, so that a server's flood can't use up the caller's. */
const QUESTIONS: Readonly<Record<Origin, number>> = { named: 8, tried: 4 };
const WINDOW_MS = 10 * 60_000;
const MAX_NOTED = 200;

/** Decides which needs of a running server become questions, and acts on the answers. */
export class Consent {
  readonly questions = new Questions();
  /** Whether the server has gone where a URL argument said, as a fetcher or a browser does. */
  followsUrls = false;
  readonly #asking = new Mutex();
  readonly #saving = new Mutex();
  readonly #askedAt: Record<Origin, number[]> = { named: [], tried: [] };
  /** Those that got no answer. That is a no too, but only for this session. */
  readonly #unanswered: Need[] = [];
  readonly #noted: Need[] = [];

  constructor(
    public record: NeedRecord,
    private readonly grants: LiveGrants,
    private readonly home: Home,
    private readonly log: Log,
  ) {}

  isMet(need: Need): boolean {
    return isMet(need, this.grants.granted);
  }

  isDeclined(need: Need): boolean {
    const { blocked = [] } = this.grants.manifest.server ?? {};
    const isBlocked = need.flag === '--endpoint' && blocked.includes(need.value);
    // Whoever may not read a path may not write it either.
    const asRead: Need = need.flag === '--write' ? { ...need, flag: '--read' } : need;
    return isBlocked || [need, asRead].some((it) => isAmong(this.record.declined, it));
  }

  /** Puts these needs to the user as one question, unless the first has had its answer. */
  ask(needs: readonly [Need, ...Need[]], origin: Origin): Promise<void> {
    const [need] = needs;
    return this.#asking.run(async () => {
      const isSettled =
        this.isMet(need) || this.isDeclined(need) || isAmong(this.#unanswered, need);
      if (isSettled || need.flag === '--resolve' || !this.questions.canAsk) return;
      if (!this.#hasAllowance(origin)) return;
      const choice = await this.questions.ask(this.#question(needs, origin));
      if (choice === undefined) this.#unanswered.push(...needs);
      else if (choice === 'no')
        await this.update(({ declined }) => ({ declined: [...declined, ...needs] }));
      else
        await this.grants
          .grant(needs, choice)
          .catch((error: unknown) => this.log.warn(messageOf(error)));
    });
  }

  /** Settles when the questions that are open or waiting now have their answers. */
  answered(): Promise<unknown> {
    return this.#asking.idle();
  }

  /** Keeps needs for `--status` and `--review`, and tells the client's log of each once. */
  async note(needs: readonly Need[]): Promise<void> {
    const room = MAX_NOTED - this.#noted.length;
    const fresh = distinct(needs)
      .filter((it) => !isAmong(this.#noted, it))
      .slice(0, room);
    if (fresh.length === 0) return;
    this.#noted.push(...fresh);
    const advice = `To allow that, run "${reviewCommand(this.record.entry)}".`;
    for (const need of fresh.filter((it) => !this.isDeclined(it))) {
      this.log.info(`The server was not allowed to ${describeNeed(need)}. ${advice}`);
    }
    await this.update(({ refused }) => ({ refused: [...refused, ...fresh] }));
  }

  /** A home that can't be written fails no call. */
  update(change: (record: NeedRecord) => Partial<NeedRecord>): Promise<void> {
    this.record = { ...this.record, ...change(this.record) };
    return this.#saving.run(() =>
      updateRecord(this.home, this.grants.manifest.name, change).then(
        () => undefined,
        (error: unknown) => this.log.warn(messageOf(error)),
      ),
    );
  }

  /** The client's roots, as real paths, but for one that is as wide as the home. */
  async roots(): Promise<string[]> {
    const roots = (await this.questions.roots()).map((it) => follow(it).real);
    return roots.filter((it) => !holdsManyPrograms(it));
  }

  /** The roots, and the folder in which the client started the server. */
  async projects(): Promise<string[]> {
    return [...(await this.roots()), ...[process.cwd()].filter((it) => !holdsManyPrograms(it))];
  }

  /** A server that needs a second path in a project is offered the project, not file after file. */
  gathered(needs: readonly Need[], projects: readonly string[]): Need[] {
    const { reads = [], writes = [] } = this.grants.granted;
    const widened = needs.map((need): Need => {
      const project = projects.find((it) => isPath(need) && isWithin(it, need.value));
      if (project === undefined || holdsCredentials(need.value)) return need;
      const asked = needs.filter(({ flag }) => flag === need.flag).map(({ value }) => value);
      const known = [...asked, ...(need.flag === '--read' ? reads : writes)];
      const whole = { ...need, value: project };
      const isSecond = known.some((it) => it !== need.value && isWithin(project, it));
      return isSecond && !this.isDeclined(whole) && !whyWithheld(whole, this.home) ? whole : need;
    });
    return outermost(widened);
  }

  #hasAllowance(origin: Origin): boolean {
    const now = performance.now();
    const recent = this.#askedAt[origin].filter((at) => now - at < WINDOW_MS);
    if (recent.length >= QUESTIONS[origin]) return false;
    this.#askedAt[origin] = [...recent, now];
    return true;
  }

  #question(needs: readonly [Need, ...Need[]], origin: Origin): string {
    const [need] = needs;
    const { endpoints = [] } = this.grants.granted;
    const isAnywhere = need.flag === '--endpoint' && isAnyHost(need.value);
    const why = isAnywhere
      ? 'It goes wherever a call tells it to, so this is not asked host by host.'
      : origin === 'named'
        ? "The call's arguments name that."
        : 'It tried to, and was stopped.';
    const mayLeak = isPath(need) && endpoints.some(isAnyHost);
    return [
      `acle: may the server ${quote(this.record.entry)} ${needs.map(describeNeed).join(', and ')}?`,
      why,
      ...risksOf(need),
      ...(mayLeak ? ['This server may contact all public hosts.'] : []),
      ...(takesLaunch(need)
        ? ['A yes restarts the server, so it loses what it has in memory.']
        : []),
    ]
      .map(printable)
      .join('\n');
  }
}
