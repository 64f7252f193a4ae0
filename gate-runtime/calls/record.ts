import type { Admitted } from '../../src/core/admission/admit.js';
import type { Serving, Trust } from '../../src/core/admission/context.js';
import type { SigningKey } from '../../src/core/identity/keys.js';
import { digestBytes } from '../../src/core/json/digest.js';
import { type Json, type JsonObject, jsonParts, textOf } from '../../src/core/json/json.js';
import { holdsLarge, weightOf } from '../../src/core/json/large.js';
import { destinationsOf } from '../../src/core/manifest/moves.js';
import type { Answer } from '../../src/core/mcp/message.js';
import { lanes, QUICK_WEIGHT } from '../../src/core/platform/workers.js';
import { keepsResults, keptArguments } from '../../src/core/policy/settings.js';
import {
  answerDigest,
  RECEIPT,
  type ReceiptClaims,
  requestDigest,
} from '../../src/core/receipt/receipt.js';
import type { AuditLog } from '../audit/chain.js';
import { digestKey, keyedDigest } from '../audit/keyed.js';

/** The largest answer that the audit log holds whole. */
const MAX_ANSWER_BYTES = 2 ** 20;

/** As long as any path. */
const MAX_OBJECT_LENGTH = 4096;

export interface RecordOptions {
  readonly trust: Trust;
  readonly audit: AuditLog;
  readonly receiptKey: SigningKey;
  /** The yes that a lease was issued on, if it needed one. */
  readonly approvalOf: (lease: string) => JsonObject | undefined;
  /** By the key before it, for Hosts that have pinned that one. */
  readonly endorsement: string | undefined;
}

/** What the guards saw while a call ran. */
export type Observed = Pick<
  ReceiptClaims,
  'stream' | 'requests' | 'files' | 'findings' | 'upstream'
> & {
  readonly egress: NonNullable<ReceiptClaims['egress']>;
};

/** One call's entries in the audit log, and its receipt. No other part holds the receipt key. */
export class CallRecord {
  /** The digest of the tool and its arguments. */
  readonly request: string;
  readonly #auditKey: string;

  /** Lets a part start records without holding the receipt key. */
  static opener(options: RecordOptions): (admitted: Admitted<Serving>) => CallRecord {
    return (admitted) => new CallRecord(admitted, options);
  }

  private constructor(
    private readonly admitted: Admitted<Serving>,
    private readonly options: RecordOptions,
  ) {
    this.request = requestDigest(admitted.tool, admitted.arguments);
    this.#auditKey = digestKey(options.receiptKey, admitted.claim.call);
  }

  /** Logs the call before it runs. A high-risk one waits until that is on disk. */
  async intent(): Promise<void> {
    const { claim, principal, tool, boundary, lease, instance } = this.admitted;
    const { audit, trust } = this.options;
    audit.append('intent', {
      call: claim.call,
      subject: principal.subject,
      name: principal.name,
      tool,
      object: loggedObject(this.admitted),
      ...(lease && this.options.approvalOf(lease.jws)),
      risk: boundary.risk,
      lease: lease?.claims.jti,
      host: this.admitted.host,
      instance: instance.id,
      request: keyedDigest(this.#auditKey, this.request),
      arguments: keptArguments(trust.policy(), tool, this.admitted.arguments),
    });
    if (boundary.risk === 'high') await audit.sync();
  }

  /** Settles the call in the ledger and logs how it ended. With `sign`, returns its receipt. */
  async outcome(
    outcome: string,
    sign: boolean,
    seen: Observed,
    answer?: Answer,
  ): Promise<string | undefined> {
    const { audit, trust, receiptKey } = this.options;
    const { claim, tool } = this.admitted;
    // What has run is recorded and signed for even if the ledger has gone meanwhile. Its workflow
    // step then stays unfinished, so that no later one follows it.
    const unsettled = await trust.ledger.settle(claim, outcome === 'ok').then(
      () => undefined,
      () => true,
    );
    const result = sign && answer ? await digestOf(answer) : undefined;
    const place = audit.append('outcome', {
      call: claim.call,
      outcome,
      result: result && keyedDigest(this.#auditKey, result),
      ...(answer && keepsResults(trust.policy(), tool) && keptAnswer(answer)),
      contacted: seen.egress.contacted.length > 0 ? seen.egress.contacted : undefined,
      truncated: seen.egress.truncated,
      unsettled,
    });
    if (!sign) return undefined;
    const header = { kid: receiptKey.id, endorsement: this.options.endorsement };
    const claims = { ...this.#claims(seen), outcome, result, audit: place };
    // A plain client has no Host to keep it.
    const { host, principal } = this.admitted;
    if (host) {
      const receipt = RECEIPT.sign(this.#forLog(claims), receiptKey, header);
      audit.append('receipt', { call: claim.call, subject: principal.subject, tool, receipt });
    }
    return RECEIPT.sign(claims, receiptKey, header);
  }

  /** With nothing that shows arguments or results, or lets a reader test a guess at them. */
  #forLog({
    auditKey,
    upstream,
    files,
    request,
    result,
    stream,
    ...rest
  }: ReceiptClaims): ReceiptClaims {
    const keyed = (digest: string): string => keyedDigest(this.#auditKey, digest);
    return {
      ...rest,
      request: keyed(request),
      result: result && keyed(result),
      stream: stream && keyed(stream),
    };
  }

  #claims(seen: Observed): Omit<ReceiptClaims, 'outcome' | 'audit'> {
    const { principal, claim, tool, boundary, lease, appraisal } = this.admitted;
    const { trust } = this.options;
    const { name, code, instance, manifest, confinement, isolation, ownFiles, relaxed } =
      appraisal.claims.workload;
    return {
      format: 1,
      iss: trust.urls[0],
      sub: principal.subject,
      jti: claim.call,
      iat: trust.clock() / 1000,
      tool,
      risk: boundary.risk,
      lease: lease && { id: lease.claims.jti, digest: digestBytes(lease.jws) },
      host: this.admitted.host,
      appraisal: appraisal.digest,
      manifest,
      regranted: trust.signed.digest === manifest ? undefined : trust.signed.digest,
      workload: { name, code, instance },
      evidence: appraisal.claims.evidence,
      simulatedTpm: appraisal.claims.simulatedTpm,
      confinement,
      isolation,
      ownFiles,
      relaxed,
      effects: boundary.effects,
      request: this.request,
      auditKey: this.#auditKey,
      ...seen,
      egress: confinement === 'none' ? undefined : seen.egress,
    };
  }
}

/** Never rejects: the tool has run, so its entry must be written. */
async function digestOf(answer: Answer): Promise<string> {
  if (lanes === undefined || !holdsLarge(answer)) return answerDigest(answer);
  const lane = weightOf(answer) > QUICK_WEIGHT ? lanes.slow : lanes.quick;
  return lane
    .run<string>('answerDigest', null, jsonParts(answer))
    .catch(() => answerDigest(answer));
}

/** The tool has run, so its entry must be written whatever the size of its answer. */
function keptAnswer(answer: Answer): JsonObject {
  const bytes = jsonParts(answer).reduce((sum, part) => sum + Buffer.byteLength(part), 0);
  return bytes > MAX_ANSWER_BYTES ? { answerBytes: bytes } : { answer };
}

/** A move changes two places, and an auditor may ask about either. */
function loggedObject({
  boundary: { object },
  tool,
  arguments: args,
}: Admitted<Serving>): Json | undefined {
  if (object === undefined) return undefined;
  const kept = keptObject(object.value);
  const others = destinationsOf(tool, object.pointer.slice(1)).flatMap(
    (name) => keptObject(textOf(args, name)) ?? [],
  );
  return kept === undefined || others.length === 0 ? kept : [kept, ...others];
}

function keptObject(value: Json | undefined): Json | undefined {
  if (typeof value === 'string') return value.slice(0, MAX_OBJECT_LENGTH);
  return weightOf(value) > MAX_OBJECT_LENGTH ? undefined : value;
}
