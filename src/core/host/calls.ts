import { LRUCache } from 'lru-cache';

import { AcleError, asAcleError } from '../errors/errors.js';
import type { KeySet } from '../identity/jws.js';
import type { JsonObject } from '../json/json.js';
import type { Lease } from '../lease/lease.js';
import {
  META_LEASE,
  META_MANIFEST,
  META_RECEIPT,
  META_STEP_UP,
  metaText,
  withoutAcleMeta,
} from '../mcp/acle-meta.js';
import type { Exchange } from '../mcp/conversation.js';
import { DEFAULT_LIMITS } from '../mcp/limits.js';
import { type Answer, denialIn, type Request, toRpcError } from '../mcp/message.js';
import { withMeta } from '../mcp/revision.js';
import {
  answerInTask,
  createdTask,
  isNextRound,
  needsInput,
  noSuchTask,
  roundKey,
} from '../mcp/spanning.js';
import {
  checkReceipt,
  extendStream,
  type ReceiptClaims,
  requestDigest,
} from '../receipt/receipt.js';
import { quote } from '../text/text.js';
import type { GateLink } from './connection.js';

const KEPT = { max: 10_000, ttl: DEFAULT_LIMITS.callSeconds * 1000 };
const MAY_HAVE_RUN = 'The tool may have run, so the call was not repeated.';

/** `expect` may learn of a new key from a receipt that is about to be checked. */
export type GateKeys = KeySet & { expect?(receipt: string | undefined): Promise<void> };

export interface CallFacts {
  readonly tool: string;
  readonly arguments: JsonObject;
  readonly lease: Lease | undefined;
  readonly manifest: string;
  readonly owesReceipt: boolean;
  /** Set if the Host will get a lease, or a stricter one, should the gate demand it. */
  readonly stepsUp?: true;
}

/** The client that a request is sent for. */
export interface Sender {
  readonly link: GateLink;
  readonly exchange: Exchange;
  /** It can follow a task and answer `input_required`. Any other client gets only final answers. */
  readonly followsUp?: true;
}

export interface CheckedAnswer {
  readonly answer: Answer;
  /** The verified receipt. There is none if the call owes none, or has not ended yet. */
  readonly receipt?: ReceiptClaims;
}

/**
 * Sends a Host's calls, and checks the receipt of every result before anyone else sees it. A call
 * that outlasts its request, as a task or in rounds of input, goes on under its own lease.
 */
export class HostCalls {
  readonly #tasks = new LRUCache<string, OpenCall>(KEPT);
  /** Equal calls may wait for input side by side. */
  readonly #waiting = new LRUCache<string, OpenCall[]>(KEPT);

  constructor(private readonly gateKeys: GateKeys) {}

  /** @throws the gate's denial, or `receipt_invalid` */
  begin(facts: CallFacts, request: Request, sender: Sender): Promise<CheckedAnswer> {
    return this.#send(new OpenCall(facts, this.gateKeys), request, sender);
  }

  /** Sends the next round of a call that asked for input. Undefined if no such call waits. */
  resume(request: Request, sender: Sender): Promise<CheckedAnswer> | undefined {
    const { params = {} } = request;
    if (!isNextRound(params)) return undefined;
    const key = roundKey(params, params);
    const calls = this.#waiting.get(key);
    if (calls?.length === 1) this.#waiting.delete(key);
    const call = calls?.pop();
    return call && this.#send(call, request, sender);
  }

  /** Sends a request about a task that a call of this client made, under that call's lease. */
  async askOfTask(request: Request, link: GateLink, exchange: Exchange): Promise<Answer> {
    const call = this.#tasks.get(taskKey(link, request.params?.['taskId']));
    if (call === undefined) throw noSuchTask(request);
    const answer = await call.send(request, link, exchange);
    if (request.method === 'tasks/result') call.conclude(answer);
    else if (answer.result) return { result: checkedState(call, answer.result) };
    return answer;
  }

  /** A task's state in a notification. A result in it is passed on only with its receipt. */
  taskNotified(state: JsonObject, link: GateLink): JsonObject {
    const call = this.#tasks.get(taskKey(link, state['taskId']));
    return call ? checkedState(call, state) : { ...state, result: undefined };
  }

  async #send(call: OpenCall, request: Request, sender: Sender): Promise<CheckedAnswer> {
    const { params = {} } = request;
    const { link, exchange, followsUp } = sender;
    const answer = await call.send(request, link, exchange);
    const { result } = answer;
    const task = followsUp && createdTask(params, result);
    if (result && task !== undefined) {
      this.#tasks.set(taskKey(link, task), call);
      return { answer: { result: checkedState(call, result) } };
    }
    if (!result || !needsInput(params, result)) return { answer, receipt: call.conclude(answer) };
    if (!followsUp) {
      const cause = `${quote(call.facts.tool)} asks for more input, which invoke can't give.`;
      const advice = 'Call it from a client, through "acle connect".';
      throw new AcleError('usage', `${cause} ${advice}`, { ran: true });
    }
    const key = roundKey(params, result);
    this.#waiting.set(key, [...(this.#waiting.get(key) ?? []), call]);
    return { answer };
  }
}

/** One call as its Host sees it, over however many requests it spans. */
class OpenCall {
  #stream: string | undefined;

  constructor(
    readonly facts: CallFacts,
    private readonly gateKeys: GateKeys,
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
    const denial = answer.error && denialIn(answer.error);
    if (denial) throw denial;
    if (this.facts.owesReceipt) {
      const { result, error } = (answer.result && answerInTask(answer.result)) ?? answer;
      await this.gateKeys.expect?.(metaText(result ?? error, META_RECEIPT));
    }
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

function taskKey(link: GateLink, id: JsonObject[string]): string {
  return `${link.session ?? ''} ${typeof id === 'string' ? id : ''}`;
}

function checkedState(call: OpenCall, state: JsonObject): JsonObject {
  const answer = answerInTask(state);
  try {
    if (answer && !denialIn(answer.error)) call.conclude(answer);
    return state;
  } catch (error) {
    return { ...state, status: 'failed', result: undefined, error: toRpcError(asAcleError(error)) };
  }
}
