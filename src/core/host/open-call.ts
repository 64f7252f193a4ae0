import { AcleError } from '../errors/errors.js';
import type { KeySet } from '../identity/jws.js';
import type { JsonObject } from '../json/json.js';
import type { Lease } from '../lease/lease.js';
import { META_LEASE, META_MANIFEST, META_STEP_UP, withoutAcleMeta } from '../mcp/acle-meta.js';
import type { Exchange } from '../mcp/conversation.js';
import type { Answer, Request } from '../mcp/message.js';
import { withMeta } from '../mcp/revision.js';
import { denialIn } from '../mcp/rpc-error.js';
import { needsInput } from '../mcp/spanning.js';
import { checkReceipt } from '../receipt/check.js';
import { extendStream, type ReceiptClaims, requestDigest } from '../receipt/receipt.js';
import type { GateLink } from './gate-link.js';

export interface CallFacts {
  readonly tool: string;
  readonly arguments: JsonObject;
  readonly lease: Lease | undefined;
  readonly manifest: string;
  readonly owesReceipt: boolean;
  /** Set if the Host will get a lease, or a stricter one, should the gate demand it. */
  readonly stepsUp?: true;
}

/** One call as its Host sees it, over however many requests it spans. */
export class OpenCall {
  #stream: string | undefined;

  constructor(
    private readonly facts: CallFacts,
    private readonly gateKeys: KeySet,
  ) {}

  /** Sends one of the call's requests under its lease. @throws the gate's denial */
  async send(request: Request, link: GateLink, exchange: Exchange): Promise<Answer> {
    const { lease, manifest, stepsUp } = this.facts;
    const ours = { [META_LEASE]: lease?.jws, [META_MANIFEST]: manifest, [META_STEP_UP]: stepsUp };
    const params = withMeta(request.params && withoutAcleMeta(request.params), ours);
    const watched = exchange.through((message) => {
      if (request.method === 'tools/call') this.#stream = extendStream(this.#stream, message);
      exchange.emit(message);
    });
    const answer = await link.request({ ...request, params }, watched).catch((error: unknown) => {
      const ambiguous = error instanceof AcleError && error.ran === true;
      throw ambiguous
        ? new AcleError(error.code, `${error.message} ${MAY_HAVE_RUN}`, error.details)
        : error;
    });
    const denial = denialIn(answer.error);
    if (denial) throw denial;
    if (request.method === 'tools/call' && needsInput(params, answer.result)) {
      this.#stream = extendStream(this.#stream, {
        method: 'input_required',
        params: answer.result,
      });
    }
    return answer;
  }

  /** Checks the receipt in the call's final answer, if one is owed. @throws `receipt_invalid` */
  conclude(answer: Answer): ReceiptClaims | undefined {
    const { tool, arguments: args, lease, manifest, owesReceipt } = this.facts;
    if (!owesReceipt) return undefined;
    const request = requestDigest(tool, args);
    const expected = { lease: lease?.jws, request, manifest, stream: this.#stream };
    return checkReceipt(answer, expected, this.gateKeys);
  }
}

const MAY_HAVE_RUN = 'The tool may have run, so the call was not repeated.';
