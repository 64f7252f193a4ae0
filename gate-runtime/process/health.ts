import type { IncomingMessage, ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

import { messageOf } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { sendJson } from '../../src/core/mcp/http/reply.js';
import { Descriptors } from './descriptors.js';
import type { Served, Shared } from './served.js';

/** Anyone may ask, and calls queue for the same TPM, so it gets this long between two tries. */
const REST_MS = 5000;
/** A TPM may be slower than whoever asks, who then gets the answer before. */
const WAIT_MS = 500;

/** Finds out whether something that calls need is there, whether or not anyone calls. */
class Probe {
  #passed = true;
  #restsUntil = 0;
  #waited: Promise<void> | undefined;

  /** `lack` completes "The gate is not ready, since …". */
  constructor(
    private readonly check: () => unknown,
    private readonly lack: string,
    private readonly log: Log,
  ) {}

  async passes(): Promise<boolean> {
    if (performance.now() >= this.#restsUntil) {
      this.#waited = Promise.race([this.#try(), sleep(WAIT_MS, undefined, { ref: false })]);
    }
    await this.#waited;
    return this.#passed;
  }

  async #try(): Promise<void> {
    this.#restsUntil = Infinity;
    try {
      await this.check();
      this.#passed = true;
    } catch (error) {
      if (this.#passed)
        this.log.warn(`The gate is not ready, since ${this.lack}. ${messageOf(error)}`);
      this.#passed = false;
    }
    this.#restsUntil = performance.now() + REST_MS;
  }
}

type Probes = Record<'appraisal' | 'issuer' | 'oauth', Probe>;

function probesOf(served: Served): Probes {
  const { issuer, trust, log } = served;
  return {
    appraisal: new Probe(() => served.tryAppraisal(), 'it gets no appraisal', log),
    issuer: new Probe(() => issuer.check?.(), 'it gets no lease', log),
    oauth: new Probe(() => trust.authority.check?.(), "it can't check access tokens", log),
  };
}

/** Anyone may ask, so one answer of the ledger serves all who ask within this time. */
const LEDGER_MS = 250;

export type Readiness = Record<
  'serving' | 'ledger' | 'budgets' | 'audit' | 'manifest' | 'policy' | 'descriptors' | keyof Probes,
  boolean
>;

/** `/healthz` and `/readyz`. They need no credential, and so name checks and never causes. */
export class Health {
  /** True from the first appraisal until the drain. */
  serving = false;
  #ledger: Promise<{ closedAt?: number } | undefined> | undefined;
  readonly #probes = new WeakMap<Served, Probes>();
  readonly #descriptors: Descriptors;

  constructor(
    private readonly shared: Pick<Shared, 'ledger' | 'audit' | 'log'>,
    private readonly servers: () => readonly Served[],
  ) {
    this.#descriptors = new Descriptors(shared.log);
  }

  close(): void {
    this.#descriptors.close();
  }

  async readiness(): Promise<Readiness> {
    const servers = this.servers();
    const all = async (name: keyof Probes): Promise<boolean> =>
      (await Promise.all(servers.map((served) => this.#probesOf(served)[name].passes()))).every(
        Boolean,
      );
    const probed = Promise.all([all('appraisal'), all('issuer'), all('oauth')]);
    const ledger = await (this.#ledger ??= this.shared.ledger
      .check()
      .then(
        (closedAt) => ({ closedAt }),
        () => undefined,
      )
      .finally(() => setTimeout(() => (this.#ledger = undefined), LEDGER_MS).unref()));
    const [appraisal, issuer, oauth] = await probed;
    const closedFor = Date.now() - (ledger?.closedAt ?? -Infinity);
    return {
      ledger: ledger !== undefined,
      budgets: servers.every(
        ({ trust }) => trust.policy().longestWindowMs <= Math.max(0, closedFor),
      ),
      audit: !this.shared.audit.isFailing,
      manifest: await passes(() => servers.forEach(({ checkManifest }) => checkManifest())),
      policy: await passes(() =>
        Promise.all(servers.flatMap((it) => it.checkPolicy?.(false) ?? [])),
      ),
      appraisal,
      issuer,
      oauth,
      descriptors: !this.#descriptors.areShort(),
      serving: this.serving,
    };
  }

  /** False if the request is for something else. A probe's Host header is not checked. */
  answers({ url, method }: IncomingMessage, out: ServerResponse): boolean {
    if (method !== 'GET' && method !== 'HEAD') return false;
    if (url === '/healthz') sendJson(out, 200, { ok: true });
    else if (url === '/readyz') void this.#sendReadiness(out);
    else return false;
    return true;
  }

  #probesOf(served: Served): Probes {
    const probes = this.#probes.get(served) ?? probesOf(served);
    this.#probes.set(served, probes);
    return probes;
  }

  async #sendReadiness(out: ServerResponse): Promise<void> {
    const failing = Object.entries(await this.readiness()).flatMap(([name, ok]) =>
      ok ? [] : name,
    );
    sendJson(out, failing.length > 0 ? 503 : 200, { ok: failing.length === 0, failing });
  }
}

async function passes(check: () => unknown): Promise<boolean> {
  try {
    await check();
    return true;
  } catch {
    return false;
  }
}
