import { compactVerify, createLocalJWKSet, errors } from 'jose';

import { AcleError, messageOf } from '../../errors/errors.js';
import { isArray, isObject } from '../../json/json.js';
import type { Clock } from '../../platform/clock.js';
import { quote } from '../../text/text.js';
import { discoverProvider, endpointOf, fetchDocument } from './discovery.js';

/** How long a key that the provider has withdrawn is still accepted. */
const MAX_AGE_MS = 10 * 60_000;
/** Whatever tokens arrive, the provider is asked no more often than this. */
const PAUSE_MS = 1000;

type KeySet = ReturnType<typeof createLocalJWKSet>;

/**
 * A provider's signing keys: fetched on first use, when old, and when none fits a token. jose's
 * remote key set doesn't pause after a failed fetch, so anyone's tokens could flood the provider.
 */
export class ProviderKeys {
  #known: { readonly keys: KeySet; readonly at: number } | undefined;
  #attempt: { readonly keys: Promise<KeySet>; endedAt?: number } | undefined;

  constructor(
    private readonly issuer: string,
    private readonly clock: Clock,
  ) {}

  /** Whether the provider signed this JWS. The caller has checked its algorithm. */
  async signed(jws: string): Promise<boolean> {
    const known = this.#known;
    if (known && this.#within(known.at, MAX_AGE_MS) && (await verifies(jws, known.keys))) {
      return true;
    }
    return verifies(jws, await this.#reload());
  }

  #reload(): Promise<KeySet> {
    const last = this.#attempt;
    if (last && (last.endedAt === undefined || this.#within(last.endedAt, PAUSE_MS))) {
      return last.keys;
    }
    const attempt: { keys: Promise<KeySet>; endedAt?: number } = {
      keys: this.#fetch().finally(() => (attempt.endedAt = this.clock())),
    };
    this.#attempt = attempt;
    return attempt.keys;
  }

  async #fetch(): Promise<KeySet> {
    const keys = await fetchKeys(this.issuer).catch((error: unknown) => {
      const cause = `The gate can't get the keys of its --oauth-issuer. ${messageOf(error)}`;
      throw new AcleError('unreachable', cause);
    });
    this.#known = { keys, at: this.clock() };
    return keys;
  }

  #within(since: number, span: number): boolean {
    const age = this.clock() - since;
    return age >= 0 && age < span;
  }
}

async function fetchKeys(issuer: string): Promise<KeySet> {
  const provider = await discoverProvider(new URL(issuer));
  if (provider.issuer !== issuer) {
    throw new Error(`The provider spells its issuer ${quote(provider.issuer)}. Use exactly that.`);
  }
  const { href } = endpointOf(provider, 'jwks_uri', 'Choose a provider that signs JWTs.');
  const keys = (await fetchDocument(href))?.['keys'];
  if (!isArray(keys)) throw new Error(`${href} holds no key set. Check the provider.`);
  return createLocalJWKSet({ keys: keys.filter(isObject) });
}

async function verifies(jws: string, keys: KeySet): Promise<boolean> {
  try {
    await compactVerify(jws, keys);
    return true;
  } catch (error) {
    // Some providers publish keys with no id, or several under one id.
    if (!(error instanceof errors.JWKSMultipleMatchingKeys)) return false;
    for await (const key of error) {
      if (await compactVerify(jws, key).catch(() => undefined)) return true;
    }
    return false;
  }
}
