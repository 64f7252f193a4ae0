import { AcleError, asAcleError } from '../errors/errors.js';
import type { KeySet } from '../identity/jws.js';
import { digestBytes } from '../json/digest.js';
import { META_RECEIPT, metaText } from '../mcp/acle-meta.js';
import type { Answer } from '../mcp/message.js';
import { answerDigest, RECEIPT, type ReceiptClaims } from './receipt.js';

/** What the Host itself knows of a call. */
export interface Expected {
  readonly lease: string | undefined;
  readonly request: string;
  readonly manifest: string;
  readonly stream: string | undefined;
}

/** The receipt in an answer is the gate's, and is for this lease, request, stream and answer. */
export function checkReceipt(answer: Answer, expected: Expected, gateKeys: KeySet): ReceiptClaims {
  const jws = metaText(answer.result ?? answer.error, META_RECEIPT);
  if (jws === undefined) throw unproven('The answer came without the receipt that it owes.');
  let receipt: ReceiptClaims;
  try {
    receipt = RECEIPT.verify(jws, gateKeys);
  } catch (error) {
    throw unproven(asAcleError(error).message);
  }
  const matches = {
    lease: receipt.lease?.digest === (expected.lease && digestBytes(expected.lease)),
    request: receipt.request === expected.request,
    manifest: receipt.manifest === expected.manifest,
    stream: receipt.stream === expected.stream,
    result: receipt.result === answerDigest(answer),
  };
  const [other] = Object.entries(matches).find(([, same]) => !same) ?? [];
  if (other !== undefined) throw unproven(`The receipt is for another ${other}.`);
  return receipt;
}

function unproven(why: string): AcleError {
  const advice = 'The tool may have run; check its effects before you call it again.';
  return new AcleError('receipt_invalid', `${why} ${advice}`, { ran: true });
}
