import { LRUCache } from 'lru-cache';

import { randomId } from '../json/digest.js';
import { type Json, type JsonObject, objectOf, stringifyJson } from '../json/json.js';
import { hostId } from '../mcp/acle-meta.js';
import { type Exchange, PendingRequests } from '../mcp/conversation.js';
import { DEFAULT_LIMITS } from '../mcp/limits.js';
import type { Response } from '../mcp/message.js';
import { roundKey } from '../mcp/spanning.js';
import { listEffects, printable } from '../text/text.js';
import type { Confirmation, Said } from './confirmation.js';

const WAIT_MS = DEFAULT_LIMITS.approvalSeconds * 1000;
const INPUT = 'acle_approval';

/** Whether a client with these capabilities can show a form. */
export function canElicit(capabilities: JsonObject): boolean {
  const { elicitation } = capabilities;
  const { form, url } = objectOf(elicitation);
  return elicitation !== undefined && (form !== undefined || url === undefined);
}

/** In the session era, the Host asks its client while the call waits. */
export class Elicitations {
  readonly #open = new PendingRequests<(approved: Said) => void>(hostId);

  ask(question: Confirmation, exchange: Exchange): Promise<Said> {
    return new Promise((resolve) => {
      const settle = (approved: Said): void => {
        clearTimeout(timer);
        this.#open.delete(id);
        resolve(approved);
      };
      exchange.onCancel(() => settle(false));
      const timer = setTimeout(settle, WAIT_MS, false);
      const id = this.#open.add(settle);
      exchange.emit({
        kind: 'request',
        id,
        method: 'elicitation/create',
        params: formFor(question),
      });
    });
  }

  /** False if the response is to a request of the server's. */
  take({ id, answer }: Response): boolean {
    const settle = this.#open.take(id);
    settle?.(approves(answer.result));
    return settle !== undefined;
  }
}

/** Thrown through a call of the stateless era, to answer it with a question. */
export class InputRequired extends Error {
  constructor(readonly result: JsonObject) {
    super('The call needs approval.');
  }
}

/** In the stateless era, the Host answers `input_required` and the client sends the call again. */
export class ApprovalRounds {
  readonly #asked = new LRUCache<string, true>({ max: 1000, ttl: WAIT_MS });

  ask(question: Confirmation, params: JsonObject): InputRequired {
    const requestState = `acle-${randomId()}`;
    this.#asked.set(roundKey(params, { requestState }), true);
    const inputRequests = { [INPUT]: { method: 'elicitation/create', params: formFor(question) } };
    return new InputRequired({ resultType: 'input_required', inputRequests, requestState });
  }

  /** The person's answer, if this is the next round of a question about exactly this call. */
  take(params: JsonObject): Said | undefined {
    if (!this.#asked.delete(roundKey(params, params))) return undefined;
    return approves(objectOf(params['inputResponses'])[INPUT]);
  }
}

function formFor(question: Confirmation): JsonObject {
  const { tool, arguments: args, endpoints, effects, rule, mayExtend } = question;
  const lines = [
    `acle: approve one call of ${tool}?`,
    `Arguments: ${stringifyJson(args)}`,
    `Endpoints: ${endpoints.join(', ') || 'none'}`,
    `Effects: ${listEffects(effects).join(', ') || 'none declared'}`,
    `Rule: ${rule}`,
  ];
  const approve = { type: 'boolean', title: 'Approve this call', default: false };
  const title = 'Approve all calls to this server, until another server shows the agent more';
  const properties = { approve, ...(mayExtend && { server: { ...approve, title } }) };
  return {
    message: lines.map(printable).join('\n'),
    requestedSchema: { type: 'object', properties, required: ['approve'] },
  };
}

function approves(result: Json | undefined): Said {
  const { action, content } = objectOf(result);
  const { approve, server } = objectOf(content);
  if (action !== 'accept' || approve !== true) return false;
  return server === true ? 'server' : true;
}
