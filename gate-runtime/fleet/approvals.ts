import { createHmac } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';

import { compactDecrypt } from 'jose/jwe/compact/decrypt';
import { CompactEncrypt } from 'jose/jwe/compact/encrypt';

import { deriveSecret, type SigningKey } from '../../src/core/identity/keys.js';
import { type JsonObject, objectOf, stringifyJson, stringsOf } from '../../src/core/json/json.js';
import { parseJson } from '../../src/core/json/parse-json.js';
import type { Decision, SharedApprovals } from '../../src/core/ledger/redis/approvals.js';
import type { FleetKeys } from './keys.js';

const POLL_MS = 250;
const SEALED = { alg: 'dir', enc: 'A256GCM' };

type Waiting = JsonObject & { readonly id: string; readonly expiresAt: number };

/** Approvals that any replica shows and decides. Redis holds each question only as a JWE. */
export class FleetApprovals {
  constructor(
    private readonly shared: SharedApprovals,
    private readonly keys: FleetKeys,
  ) {}

  /**
   * Puts a question to the fleet, and gives the first decision, or nothing once `signal` aborts.
   * It waits out an outage, and asks again if the ledger has lost the question.
   *
   * @throws `unreachable` if the question can't be put at all
   */
  async ask(server: string, waiting: Waiting, signal: AbortSignal): Promise<Decision | undefined> {
    const { id, expiresAt } = waiting;
    // Once for each key, since another replica may have only one of them.
    const [sealed, ...earlier] = await Promise.all(
      this.keys.all.map((key) =>
        new CompactEncrypt(Buffer.from(stringifyJson(waiting)))
          .setProtectedHeader(SEALED)
          .encrypt(secretOf(key)),
      ),
    );
    const post = (): Promise<void> =>
      this.shared.ask(server, { id, expiresAt, question: { sealed, earlier } });
    await post();
    try {
      while (await sleep(POLL_MS, true, { signal }).catch(() => false)) {
        const state = await this.shared.state(server, id).catch(() => 'pending' as const);
        if (state === 'gone') await post().catch(() => undefined);
        else if (state !== 'pending') return state;
      }
      return undefined;
    } finally {
      await this.shared.close(server, id).catch(() => undefined);
    }
  }

  /** It leaves out what another fleet's keys sealed, and a question moved under another id. */
  async pending(server: string): Promise<JsonObject[]> {
    const found: JsonObject[] = [];
    for (const { id, question } of await this.shared.pending(server)) {
      const copies = stringsOf([question['sealed'] ?? null, ...stringsOf(question['earlier'])]);
      const tries = this.keys.all.flatMap((key) =>
        copies.map((it) => compactDecrypt(it, secretOf(key))),
      );
      const opened = await Promise.any(tries).catch(() => undefined);
      const waiting = opened && objectOf(parseJson(Buffer.from(opened.plaintext).toString()));
      if (waiting?.['id'] === id) found.push(waiting);
    }
    return found;
  }

  /** Keeps a yes for a call that may be made again at any replica. */
  async keep(server: string, call: string, decision: Decision, expiresAt: number): Promise<void> {
    const id = idOf(call, this.keys.all[0]);
    await this.shared.ask(`${server} kept`, { id, expiresAt, question: {} });
    await this.shared.decide(`${server} kept`, id, decision);
  }

  /** Gives a kept yes once. */
  async take(server: string, call: string): Promise<Decision | undefined> {
    for (const key of this.keys.all) {
      const [board, id] = [`${server} kept`, idOf(call, key)];
      const state = await this.shared.state(board, id);
      if (state !== 'gone' && state !== 'pending') return this.shared.close(board, id);
    }
    return undefined;
  }

  decide(server: string, id: string, decision: Decision): Promise<boolean> {
    return this.shared.decide(server, id, decision);
  }
}

function secretOf(key: SigningKey): Uint8Array {
  return deriveSecret(key, 'approvals');
}

/** Keyed, so that whoever reads Redis can't test a guess at the arguments. */
function idOf(call: string, key: SigningKey): string {
  return createHmac('sha256', secretOf(key)).update(call).digest('base64url');
}
