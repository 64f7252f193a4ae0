import { AcleError, orUndefined } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import type { KeySet } from '../identity/jws.js';
import { homeKey, type PublicKey } from '../identity/keys.js';
import { gatePins, keysForRole, pinKeys, trustedKeys } from '../identity/trusted-keys.js';
import { type Json, objectOf, stringsOf, textOf } from '../json/json.js';
import { RECEIPT } from '../receipt/receipt.js';
import type { Home } from '../storage/home.js';
import type { GateConnection } from './connection.js';

/** The keys whose receipts count for a gate: the home's own, those pinned for it, and those they endorse. */
export class ReceiptKeys implements KeySet {
  readonly #known = new Map<string, PublicKey>();

  private constructor(
    private readonly gate: GateConnection,
    private readonly home: Home,
    private readonly log: Log,
  ) {}

  /** A gate that is met for the first time is pinned: a Host reaches it only by TLS or on this machine. */
  static async open(gate: GateConnection, home: Home, log: Log): Promise<ReceiptKeys> {
    const { keys, unpinned } = await ReceiptKeys.check(gate, home, log);
    if (unpinned[0] === undefined) return keys;
    await pinKeys(home, 'gate', unpinned, gate.url.href);
    log.info(`Pinned the key of the gate at ${gate.url.href} on first use: ${unpinned[0].id}`);
    for (const key of unpinned) keys.#known.set(key.id, key);
    return keys;
  }

  /** Gives the gate's keys as `unpinned` if none is pinned yet. @throws `signer_untrusted` if others are */
  static async check(
    gate: GateConnection,
    home: Home,
    log: Log,
  ): Promise<{ keys: ReceiptKeys; published: PublicKey[]; unpinned: PublicKey[] }> {
    const [keys, { href }, document] = [
      new ReceiptKeys(gate, home, log),
      gate.url,
      await gate.document('keys'),
    ];
    const published = await keysForRole(document, 'gate', href);
    const [own, pinned] = [await homeKey(home, 'gate'), await trustedKeys(home, 'gate', href)];
    for (const key of [own, ...pinned]) keys.#known.set(key.id, key);
    const signing = published[0]?.id ?? '';
    if (!keys.get(signing)) await keys.#follow(objectOf(document)['endorsements']);
    if (keys.get(signing)) return { keys, published, unpinned: [] };
    if (pinned.length === 0) return { keys, published, unpinned: published };
    const advice = `Get its "acle key show --gate" as F, then run "acle trust add --role gate --url ${href} F".`;
    throw new AcleError(
      'signer_untrusted',
      `The key of the gate at ${href} is not the one pinned for it. ${advice}`,
    );
  }

  get(id: string): PublicKey | undefined {
    return this.#known.get(id);
  }

  /** Before a receipt is checked: follows a rotation that has happened since the last one. */
  async expect(receipt: string | undefined): Promise<void> {
    const header = orUndefined(() => RECEIPT.header(receipt ?? '')) ?? {};
    const id = textOf(header, 'kid');
    if (id === undefined || this.get(id)) return;
    await this.#follow([header['endorsement'] ?? null]);
    if (this.get(id)) return;
    const document = await this.gate.document('keys').catch(() => null);
    await this.#follow(objectOf(document)['endorsements']);
  }

  async #follow(chain: Json | undefined): Promise<void> {
    const { endorsedKeys } = await import('../identity/endorsement.js');
    const { href } = this.gate.url;
    for (const { key, by } of await endorsedKeys(stringsOf(chain), this)) {
      // It is pinned wherever its endorser is. A pin that was removed meanwhile endorses nothing.
      const pins = (await gatePins(this.home, href)).filter(({ id }) => id === by);
      if (pins.length === 0 && key.id !== (await homeKey(this.home, 'gate')).id) continue;
      for (const { url } of pins) await pinKeys(this.home, 'gate', [key], url);
      this.#known.set(key.id, key);
      this.log.info(`The gate at ${href} has a new key, which its old one endorsed: ${key.id}`);
    }
  }
}
