import type { PublicKey, SigningKey } from '../../src/core/identity/keys.js';
import type { Clock } from '../../src/core/platform/clock.js';

/** How long the other replicas have to take a new gate key. */
const OVERLAP_MS = 24 * 3_600_000;

/** The gate keys that a replica's secrets come from. Replicas take a new one in turn, so two overlap. */
export class FleetKeys {
  #earlier: { key: SigningKey; until: number }[] = [];

  constructor(
    private key: SigningKey,
    private readonly clock: Clock,
  ) {}

  /** Newest first. */
  get all(): [SigningKey, ...SigningKey[]] {
    this.#earlier = this.#earlier.filter(({ until }) => until > this.clock());
    return [this.key, ...this.#earlier.map(({ key }) => key)];
  }

  /** A key that is no longer `published` was compromised, and gets no overlap. */
  renew(key: SigningKey, published: readonly Pick<PublicKey, 'id'>[]): void {
    this.#earlier = [{ key: this.key, until: this.clock() + OVERLAP_MS }, ...this.#earlier].filter(
      ({ key: { id } }) => id !== key.id && published.some((it) => it.id === id),
    );
    this.key = key;
  }
}
