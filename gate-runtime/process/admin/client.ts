import { X509Certificate } from 'node:crypto';
import type { ConnectionOptions } from 'node:tls';

import { parseUserJson } from '../../../src/core/config/user-file.js';
import { AcleError, isErrorCode } from '../../../src/core/errors/errors.js';
import { HttpClient } from '../../../src/core/http/client.js';
import { homeKey, type SigningKey } from '../../../src/core/identity/keys.js';
import { isArray, type JsonObject, objectOf, stringifyJson } from '../../../src/core/json/json.js';
import type { Revocation } from '../../../src/core/ledger/ledger.js';
import type { Home } from '../../../src/core/storage/home.js';
import type { Pending } from '../../calls/questions.js';
import type { Happening } from '../telemetry/activity.js';
import { adminCredential, type Listing, runningGates } from './directory.js';
import type { Status } from './status.js';

/** How many of a gate's earlier happenings the first look at it gives. */
const BACKLOG = 10;

/** Gives a function that tells what is new at each call, over gates that come and go. */
export function follow(admin: Admin): () => Promise<{ happenings: Happening[]; missed: number }> {
  let seen: Map<string, number> | undefined;
  return async () => {
    const now = new Map<string, number>();
    const happenings: Happening[] = [];
    let missed = 0;
    for (const gate of await admin.gates().catch(() => [])) {
      const after = seen?.get(gate.id) ?? 0;
      const limit = seen ? Number.MAX_SAFE_INTEGER : BACKLOG;
      const { recent = [] } = (await admin.status(gate, after, limit)) ?? {};
      if (seen && recent[0]) missed += recent[0].seq - after - 1;
      now.set(gate.id, recent.at(-1)?.seq ?? after);
      happenings.push(...recent);
    }
    seen = now;
    return { happenings: happenings.sort((a, b) => a.at - b.at), missed };
  };
}

const MAX_BYTES = 256 * 1024 * 1024;
const TIMEOUT_MS = 10_000;

export type Waiting = Pending & { readonly server: string; readonly gate: Listing };

/** A running gate's own answer, as against no answer. */
class GateFailure extends AcleError {}

/** Administers the gates that run from one home. */
export class Admin {
  /** By the certificate that each accepts. */
  readonly #clients = new Map<string | undefined, HttpClient>();

  private constructor(
    private readonly home: Home,
    private readonly key: SigningKey,
    /** With none, every gate of the home. */
    private readonly url: URL | undefined,
  ) {}

  static async open(home: Home, url?: URL): Promise<Admin> {
    return new Admin(home, await homeKey(home, 'admin'), url);
  }

  /** @throws `unreachable` if a URL was given and none of the home's gates serves it */
  async gates(): Promise<Listing[]> {
    const { url } = this;
    const gates = (await runningGates(this.home)).filter(
      ({ urls }) => !url || urls.includes(url.href),
    );
    if (url === undefined || gates.length > 0) return gates;
    const advice = "Run this on the gate's machine, with the gate's own ACLE_HOME.";
    throw new AcleError('unreachable', `No gate of this home serves ${url.href}. ${advice}`);
  }

  /**
   * Oldest first. A gate that has just ended has none.
   *
   * @throws if none was found and a gate could not tell, as when its ledger is away
   */
  async pending(): Promise<Waiting[]> {
    let failure: GateFailure | undefined;
    const none = (error: unknown): JsonObject => {
      if (error instanceof GateFailure) failure = error;
      return {};
    };
    const lists = (await this.gates()).map(async (gate) => {
      const { pending } = await this.send(gate, 'GET', '/approvals').catch(none);
      return (isArray(pending) ? pending : []).map(
        (entry) => ({ ...objectOf(entry), gate }) as Waiting,
      );
    });
    // Every replica of a fleet lists the same calls.
    const byId = new Map((await Promise.all(lists)).flat().map((waiting) => [waiting.id, waiting]));
    if (failure && byId.size === 0) throw failure;
    return [...byId.values()].sort((a, b) => a.expiresAt - b.expiresAt);
  }

  /** With the last `limit` happenings after the one numbered `after`. Nothing if it has ended. */
  status(gate: Listing, after: number, limit: number): Promise<Status | undefined> {
    return this.send(gate, 'POST', '/activity', { after, limit }).then(
      (answer) => answer as Status,
      (error: unknown) => {
        if (error instanceof AcleError && error.code === 'unreachable') return undefined;
        throw error;
      },
    );
  }

  async decide({ gate, id }: Waiting, verdict: 'approved' | 'denied'): Promise<void> {
    await this.send(gate, 'POST', '/approvals', { id, verdict });
  }

  /** Gates of one URL share a ledger, so one of them is enough. */
  async revoke(url: URL, revocation: Revocation): Promise<void> {
    const gates = (await this.gates()).filter(({ urls }) => urls.includes(url.href));
    for (const gate of gates.slice(0, 1)) {
      await this.send(gate, 'POST', '/revocations', { url: url.href, revocation });
    }
  }

  async send(
    gate: Listing,
    method: 'GET' | 'POST',
    path: string,
    body?: JsonObject,
  ): Promise<JsonObject> {
    let timer: NodeJS.Timeout | undefined;
    const response = await this.#clientFor(gate)
      .send({
        url: new URL(path, gate.admin),
        method,
        headers: { authorization: `Bearer ${adminCredential(gate.id, this.key, Date.now())}` },
        body: body && stringifyJson(body),
        onStart: (abort) => (timer = setTimeout(abort, TIMEOUT_MS)),
      })
      .finally(() => clearTimeout(timer));
    const answer = objectOf(
      await parseUserJson(response.body.toString(), gate.admin, 'unreachable'),
    );
    const { ok, code, message } = answer;
    if (ok === true) return answer;
    throw new GateFailure(
      isErrorCode(code) ? code : 'unreachable',
      typeof message === 'string' ? message : `${gate.admin} is no gate.`,
    );
  }

  async close(): Promise<void> {
    await Promise.all([...this.#clients.values()].map((client) => client.close()));
  }

  #clientFor({ certificate }: Listing): HttpClient {
    const client =
      this.#clients.get(certificate) ??
      new HttpClient({
        maxBytes: MAX_BYTES,
        proxies: {},
        connect: certificate === undefined ? undefined : trustOnly(certificate),
      });
    this.#clients.set(certificate, client);
    return client;
  }
}

/** A gate is dialled by the address that it bound, which its certificate seldom names. */
function trustOnly(certificate: string): ConnectionOptions & { port?: never } {
  const { fingerprint256 } = new X509Certificate(certificate);
  return {
    ca: certificate,
    allowPartialTrustChain: true,
    checkServerIdentity: (_host, shown) =>
      shown.fingerprint256 === fingerprint256 ? undefined : new Error('it has another certificate'),
  };
}
