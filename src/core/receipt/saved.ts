import { AcleError } from '../base/errors.js';
import { isObject, objectOf } from '../base/json.js';
import { parseUserJson } from '../base/user-file.js';
import type { KeySet } from '../identity/jws.js';
import { META_RECEIPT, metaText } from '../mcp/acle-meta.js';
import type { Answer } from '../mcp/message.js';
import { answerDigest, RECEIPT, type ReceiptClaims } from './receipt.js';

/** A receipt as a user kept it, with the answer that it is for if that was kept too. */
export interface SavedReceipt {
  readonly jws: string;
  readonly answer?: Answer;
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
  const { receipt, result, error } = saved;
  const inResult = metaText(saved, META_RECEIPT);
  if (inResult !== undefined) return { jws: inResult, answer: { result: saved } };
  if (typeof receipt !== 'string')
    throw new AcleError('input_invalid', `${source} holds no receipt. ${advice}`);
  if (isObject(result)) return { jws: receipt, answer: { result } };
  return { jws: receipt, answer: isObject(error) ? { error } : undefined };
}

export function verifySavedReceipt({ jws, answer }: SavedReceipt, gateKeys: KeySet): ReceiptClaims {
  const receipt = RECEIPT.verify(jws, gateKeys);
  if (answer === undefined || receipt.result === answerDigest(answer)) return receipt;
  throw new AcleError(
    'receipt_invalid',
    'The receipt is for another result than the one beside it.',
  );
}
