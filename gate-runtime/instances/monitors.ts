import type { Admitted } from '../../src/core/admission/admit.js';
import type { Serving, Trust } from '../../src/core/admission/context.js';
import type { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { randomId } from '../../src/core/json/digest.js';
import { type JsonObject, own } from '../../src/core/json/json.js';
import { needsInspection } from '../../src/core/manifest/inspection.js';
import { chargesFor } from '../../src/core/policy/budget.js';
import { guardModes, recordsFiles, tracesFiles } from '../../src/core/policy/settings.js';
import type { ReceiptClaims } from '../../src/core/receipt/receipt.js';
import { printable, quote } from '../../src/core/text/text.js';
import { FileMonitor, FileRecord } from '../guards/files.js';
import type { Inspector, InspectorOptions, Refused } from '../guards/inspect/inspector.js';
import type { CallTerms } from '../guards/inspect/running-call.js';
import type { FileAccess } from '../sandbox/options.js';

/** A server that retries a refused request must not fill the logs. */
const MAX_REPORTS = 256;

export interface MonitorOptions {
  readonly trust: Pick<Trust, 'signed' | 'policy' | 'ledger'>;
  readonly log: Log;
  record(event: string, facts: JsonObject): void;
  /** Told once that no more of these are recorded. */
  onTooMany(what: string, limit: number): void;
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

/** Follows each call's requests and files in one instance, where the manifest or policy asks. */
export class CallMonitors {
  /** Tracing is fixed at launch, so a new policy that asks for it needs a new instance. */
  readonly files: FileMonitor | undefined;
  readonly #reported = new Set<string>();

  constructor(private readonly options: MonitorOptions) {
    const isTraced = tracesFiles(options.trust.policy());
    if (!isTraced) return;
    this.files = new FileMonitor(
      (access) => this.#onUndeclared(access),
      (limit) => options.onTooMany('undeclared files', limit),
    );
  }

  /** How the server's requests are inspected, if its manifest needs that. */
  inspection(
    given: Pick<InspectorOptions, 'secrets' | 'routing' | 'limit'>,
  ): InspectorOptions | undefined {
    const { signed, policy } = this.options.trust;
    const { manifest } = signed;
    if (!needsInspection(manifest)) return undefined;
    return {
      ...given,
      manifest,
      isObserved: () => guardModes(policy(), undefined, 'low').egress === 'observe',
      onRefusal: (refused, stop, request) => this.#onRefusal(refused, stop, request),
    };
  }

  /** Undefined if nothing watches this call. */
  attach(admitted: Admitted<Serving>, inspector: Inspector | undefined): CallMonitor | undefined {
    const { files } = this;
    const { tool, boundary } = admitted;
    const isRecorded = files && recordsFiles(this.options.trust.policy(), tool, boundary.risk);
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

  #termsOf({ tool, arguments: args, boundary, claim }: Admitted<Serving>): CallTerms {
    const { signed, policy, ledger } = this.options.trust;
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
      this.options.record('request', refused);
      this.options.log.warn(message);
      if (this.#reported.size === MAX_REPORTS)
        this.options.onTooMany('refused requests', MAX_REPORTS);
    }
    if (stop) this.options.stop(stop);
  }

  #onUndeclared({ path, mode }: FileAccess): void {
    this.options.record('file', { path: path.slice(0, 400), mode });
    this.options.log.warn(`The server tried to ${mode} ${quote(path, 400)}, which is undeclared.`);
  }
}
