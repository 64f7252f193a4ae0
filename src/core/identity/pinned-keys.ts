import { AcleError } from '../errors/errors.js';
import type { Clock } from '../platform/clock.js';
import type { Home } from '../storage/home.js';
import type { KeySet } from './jws.js';
import type { PublicKey } from './keys.js';
import { trustedKeys, type TrustedRole } from './trusted-keys.js';

const REREAD_MS = 1000;

/** A role's pinned keys in a long-running process, which follows `acle trust` with no restart. */
export class PinnedKeys implements KeySet {
  #keys: readonly PublicKey[] = [];
  #reading: { readonly at: number; readonly done: Promise<void> } | undefined;

  /** @throws `usage` if no key is pinned, since then nothing could ever be accepted */
  static async open(home: Home, role: TrustedRole, clock: Clock): Promise<PinnedKeys> {
    const pinned = new PinnedKeys(home, role, clock);
    await pinned.refresh();
    if (pinned.all.length > 0) return pinned;
    const owner = role === 'client' ? 'gate' : role;
    const save = `Save "acle key show --role ${owner} --jwks" from the ${owner}'s home as FILE`;
    const advice = `${save}, and run "acle trust add --role ${role} FILE" here.`;
    throw new AcleError('usage', `This home trusts no ${role} key. ${advice}`);
  }

  private constructor(
    private readonly home: Home,
    private readonly role: TrustedRole,
    private readonly clock: Clock,
  ) {}

  get all(): readonly PublicKey[] {
    return this.#keys;
  }

  get(id: string): PublicKey | undefined {
    return this.#keys.find((key) => key.id === id);
  }

  /** Call it before each use. If the pins can't be read, it throws and no key is trusted. */
  refresh(): Promise<void> {
    const now = this.clock();
    if (!this.#reading || Math.abs(now - this.#reading.at) >= REREAD_MS) {
      this.#reading = { at: now, done: this.#read() };
    }
    return this.#reading.done;
  }

  /** For keys that are used where nothing can wait for {@link refresh}. Gives a way to stop. */
  follow(): () => void {
    const timer = setInterval(() => void this.refresh().catch(() => undefined), REREAD_MS).unref();
    return () => clearInterval(timer);
  }

  async #read(): Promise<void> {
    try {
      this.#keys = await trustedKeys(this.home, this.role);
    } catch (error) {
      this.#keys = [];
      throw error;
    }
  }
}
