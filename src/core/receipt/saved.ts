import { parseUserJson } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import type { KeySet } from '../identity/jws.js';
import { isObject, type Json, type JsonObject, objectOf } from '../json/json.js';
import { META_RECEIPT, metaText } from '../mcp/acle-meta.js';
import type { Answer } from '../mcp/message.js';
import { quote } from '../text/text.js';
import { answerDigest, RECEIPT, type ReceiptClaims, requestDigest } from './receipt.js';

/** A receipt as a user kept it, with the answer that it is for if that was kept too. */
export interface SavedReceipt {
  readonly jws: string;
  readonly answer?: Answer;
  /** What `invoke --json` printed beside it about how the call ended. */
  readonly ending?: { readonly ok?: Json; readonly code?: Json; readonly message?: Json };
}

/** Reads a bare JWS, the output of `invoke --json`, or an MCP result with a receipt in its `_meta`. */
export async function readSavedReceipt(text: string, source: string): Promise<SavedReceipt> {
  const advice = 'Save the output of "acle invoke --json" for a call that owes one.';
  const trimmed = text.trim();
  if (trimmed === '')
    throw new AcleError(
      'input_invalid',
      `${source} is empty, and should hold a receipt. ${advice}`,
    );
  // No JWS has a brace, and the JSON reader names whatever stands in front of one.
  if (!trimmed.includes('{')) return { jws: trimmed.replace(/^"(.*)"$/s, '$1') };
  const saved = objectOf(await parseUserJson(text, source));
  const { receipt, ok, code, message } = saved;
  const inResult = metaText(saved, META_RECEIPT);
  if (inResult !== undefined) return { jws: inResult, answer: { result: saved } };
  if (typeof receipt !== 'string')
    throw new AcleError('input_invalid', `${source} holds no receipt. ${advice}`);
  return { jws: receipt, answer: answerIn(saved, receipt, source), ending: { ok, code, message } };
}

/** Whatever stands in an answer's place must be something that the receipt's digest covers. */
function answerIn({ result, error }: JsonObject, jws: string, source: string): Answer | undefined {
  if (result === undefined && error === undefined) return undefined;
  const isCovered = (body: Json | undefined): body is JsonObject => {
    if (!isObject(body)) return false;
    const { _meta: meta = {} } = body;
    return isObject(meta) && (meta[META_RECEIPT] === undefined || meta[META_RECEIPT] === jws);
  };
  if (error === undefined && isCovered(result)) return { result };
  if (result === undefined && isCovered(error)) return { error };
  const cause = 'The receipt is for another result than the one beside it.';
  throw new AcleError('receipt_invalid', `${source}: ${cause} Do not rely on it.`);
}

export function verifySavedReceipt(
  { jws, answer, ending = {} }: SavedReceipt,
  gateKeys: KeySet,
): ReceiptClaims {
  const receipt = RECEIPT.verify(jws, gateKeys);
  if (answer !== undefined && receipt.result !== answerDigest(answer)) throw isForAnother('result');
  const { outcome } = receipt;
  const { ok = outcome === 'ok', code = outcome } = ending;
  if (ok !== (outcome === 'ok') || code !== outcome) throw isForAnother('outcome');
  return receipt;
}

/** What a reader needs a receipt to be for. `manifest` is a digest. */
export interface Demands {
  readonly manifest?: string;
  readonly tool?: string;
  readonly args?: JsonObject;
  readonly outcome?: string;
}

export function checkDemands(receipt: ReceiptClaims, demands: Demands): void {
  for (const part of ['manifest', 'tool', 'outcome'] as const) {
    const wanted = demands[part];
    if (wanted === undefined || wanted === receipt[part]) continue;
    const message = `The receipt's ${part} is ${quote(receipt[part])}, and not ${quote(wanted)}.`;
    throw new AcleError('receipt_invalid', message);
  }
  if (demands.args && receipt.request.startsWith('hmac-')) {
    const cause = "This is the audit log's copy, against which no arguments can be tested.";
    throw new AcleError('input_invalid', `${cause} Use the receipt that the caller got.`);
  }
  if (demands.args && requestDigest(receipt.tool, demands.args) !== receipt.request) {
    throw new AcleError('receipt_invalid', 'The receipt is for other arguments than those given.');
  }
}

export function isForAnother(part: string): AcleError {
  const message = `The receipt is for another ${part} than the one beside it.`;
  return new AcleError('receipt_invalid', message);
}
