import type { Admitted } from '../../src/core/admission/admit.js';
import type { Serving } from '../../src/core/admission/context.js';
import type { AcleError } from '../../src/core/errors/errors.js';
import { randomId } from '../../src/core/json/digest.js';
import { type JsonObject, own } from '../../src/core/json/json.js';
import { needsInspection } from '../../src/core/manifest/inspection.js';
import { chargesFor } from '../../src/core/policy/budget.js';
import { guardModes, recordsFiles, tracesFiles } from '../../src/core/policy/settings.js';
import type { ReceiptClaims } from '../../src/core/receipt/receipt.js';
import { printable, quote } from '../../src/core/text/text.js';
import type { Runtime } from '../calls/runtime.js';
import type { EgressGuard } from '../guards/egress/guard.js';
import { FileMonitor, FileRecord } from '../guards/files.js';
import type { Inspector, Refused } from '../guards/inspect/inspector.js';
import type { CallTerms } from '../guards/inspect/running-call.js';
import type { FileAccess } from '../sandbox/launch.js';
import type { Source } from './launch.js';

/** A server that retries a refused request must not fill the logs. */
const MAX_REPORTS = 256;

interface Owner {
  readonly egress: EgressGuard;
  record(event: string, facts: JsonObject): void;
  stop(reason: AcleError): void;
}

/** The high-assurance guards' view of one call. */
export interface CallMonitor {
  resume(): Promise<void>;
  /** Gives the failure that the server's requests have earned, if any. */
  pause(): Promise<AcleError | undefined>;
  /** For a cancelled call: until `ended`, what it still requests is refused and ends nothing. */
  windDown(ended: Promise<unknown>): void;
  end(): void;
  facts(exact: boolean): Pick<ReceiptClaims, 'requests' | 'files'>;
}

/** The high-assurance guards of one instance. One that needs none loads and does nothing. */
export class CallMonitors {
  #inspector: Inspector | undefined;
  readonly #files: FileMonitor | undefined;
  readonly #reported = new Set<string>();

  constructor(
    private readonly runtime: Runtime,
    private readonly owner: Owner,
  ) {
    if (this.#needsTrace()) this.#files = new FileMonitor((access) => this.#onUndeclared(access));
  }

  /** Tracing is fixed at launch, so a new policy that asks for it needs a new instance. */
  get lacksTrace(): boolean {
    return this.#files === undefined && this.#needsTrace();
  }

  /** The source with what these guards need of its launch. */
  async equip(): Promise<Source> {
    const { source, trust, limits, routing, secrets = [] } = this.runtime;
    if (!isConfined(source)) return source;
    const traced = { ...source, onFile: this.#files?.onFile, onTrace: this.#files?.onTrace };
    const { manifest } = trust.signed;
    if (!needsInspection(manifest)) return traced;
    const { Inspector } = await import('../guards/inspect/inspector.js');
    this.#inspector = await Inspector.create({
      ...{ manifest, secrets, routing, limit: limits.inspectBytes },
      isObserved: () => guardModes(trust.policy(), undefined, 'low').egress === 'observe',
      onRefusal: (refused, stop, request) => this.#onRefusal(refused, stop, request),
    });
    this.owner.egress.inspector = this.#inspector;
    const { env, files } = this.#inspector.trust;
    return { ...traced, files, env: { ...source.env, ...env } };
  }

  /** Undefined if nothing watches this call. */
  of(admitted: Admitted<Serving>): CallMonitor | undefined {
    const [inspector, files] = [this.#inspector, this.#files];
    const { tool, boundary } = admitted;
    const isRecorded = files && recordsFiles(this.runtime.trust.policy(), tool, boundary.risk);
    if (!inspector && !isRecorded) return undefined;
    const call = inspector?.prepare(this.#termsOf(admitted));
    const record = isRecorded ? new FileRecord() : undefined;
    let isWindingDown = false;
    return {
      resume: async () => {
        if (record) await files?.resume(record);
        if (call) inspector?.resume(call);
      },
      pause: async () => {
        if (call && !isWindingDown) inspector?.pause(call);
        if (record) await files?.pause(record);
        return call?.failure;
      },
      windDown: (ended) => {
        if (call === undefined) return;
        isWindingDown = true;
        inspector?.windDown(call);
        void ended.then(() => inspector?.pause(call));
      },
      end: () => call && inspector?.end(call),
      facts: (exact) => ({ requests: call?.observed, files: record?.observed(exact) }),
    };
  }

  #needsTrace(): boolean {
    return isConfined(this.runtime.source) && tracesFiles(this.runtime.trust.policy());
  }

  #termsOf({ tool, arguments: args, boundary, claim }: Admitted<Serving>): CallTerms {
    const { signed, policy, ledger } = this.runtime.trust;
    return {
      ...{ tool, arguments: args, effects: boundary.effects },
      rules: own(signed.manifest.tools, tool)?.requests ?? [],
      isObserved: guardModes(policy(), tool, boundary.risk).egress === 'observe',
      charge: async (effects) => {
        const charges = chargesFor(boundary, effects);
        if (charges.length === 0) return;
        // The call has already used its lease and its step, and interrupted what it interrupts.
        const bare = { ...boundary, charges, steps: [], effects: {}, operation: 'read' as const };
        await ledger.consume({ ...claim, call: randomId(), boundary: bare, lease: undefined });
      },
    };
  }

  #onRefusal(refused: Refused, stop: AcleError | undefined, request?: string): void {
    const { endpoint, reason, verdict } = refused;
    const what = verdict === 'observed' ? 'was only observed' : 'was refused';
    const which = request === undefined ? 'A request' : `The request ${request}`;
    const message = printable(`${which} to ${endpoint} ${what}: ${reason}.`);
    if (stop || (!this.#reported.has(message) && this.#reported.size < MAX_REPORTS)) {
      this.#reported.add(message);
      this.owner.record('request', refused);
      this.runtime.log.warn(message);
    }
    if (stop) this.owner.stop(stop);
  }

  #onUndeclared({ path, mode }: FileAccess): void {
    this.owner.record('file', { path: path.slice(0, 400), mode });
    this.runtime.log.warn(`The server tried to ${mode} ${quote(path, 400)}, which is undeclared.`);
  }
}

function isConfined(source: Source): source is Extract<Source, { kind: 'launched' }> {
  return source.kind === 'launched' && source.sandbox === 'confined';
}
