import type { IncomingMessage, ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

import { messageOf } from '../../src/core/errors/errors.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import { sendJson } from '../../src/core/mcp/http/reply.js';
import type { AuditChain } from '../audit/chain.js';
import type { Served } from './served.js';

/** Anyone may ask, and calls queue for the same TPM, so it gets this long between two tries. */
const REST_MS = 5000;
/** A TPM may be slower than whoever asks, who then gets the answer before. */
const WAIT_MS = 500;

/** Finds out whether one server can be appraised, whether or not anyone calls it. */
class AppraisalProbe {
  #passed = true;
  #restsUntil = 0;
  #waited: Promise<void> | undefined;

  constructor(private readonly served: Served) {}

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
      await this.served.tryAppraisal();
      this.#passed = true;
    } catch (error) {
      const cause = 'The gate is not ready, since it gets no appraisal.';
      if (this.#passed) this.served.log.warn(`${cause} ${messageOf(error)}`);
      this.#passed = false;
    }
    this.#restsUntil = performance.now() + REST_MS;
  }
}

/** Anyone may ask, so one answer of the ledger serves all who ask within this time. */
const LEDGER_MS = 250;

export type Readiness = Record<
  'serving' | 'ledger' | 'audit' | 'manifest' | 'policy' | 'appraisal',
  boolean
>;

/** `/healthz` and `/readyz`. They need no credential, and so name checks and never causes. */
export class Health {
  /** True from the first appraisal until the drain. */
  serving = false;
  #ledger: Promise<boolean> | undefined;
  readonly #probes = new WeakMap<Served, AppraisalProbe>();

  constructor(
    private readonly ledger: Ledger,
    private readonly audit: Pick<AuditChain, 'isFailing'>,
    private readonly servers: () => readonly Served[],
  ) {}

  async readiness(): Promise<Readiness> {
    const servers = this.servers();
    const appraised = Promise.all(servers.map((served) => this.#probe(served).passes()));
    this.#ledger ??= passes(() => this.ledger.check()).finally(() =>
      setTimeout(() => (this.#ledger = undefined), LEDGER_MS).unref(),
    );
    return {
      ledger: await this.#ledger,
      audit: !this.audit.isFailing,
      manifest: await passes(() => servers.forEach(({ checkManifest }) => checkManifest())),
      policy: await passes(() =>
        Promise.all(servers.flatMap((it) => it.checkPolicy?.(false) ?? [])),
      ),
      appraisal: (await appraised).every(Boolean),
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

  #probe(served: Served): AppraisalProbe {
    const probe = this.#probes.get(served) ?? new AppraisalProbe(served);
    this.#probes.set(served, probe);
    return probe;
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
