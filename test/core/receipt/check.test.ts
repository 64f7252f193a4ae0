import { describe, expect, it } from 'vitest';

import { keySet } from '../../../src/core/identity/jws.js';
import { generateKey } from '../../../src/core/identity/keys.js';
import { digestBytes, digestJson } from '../../../src/core/json/digest.js';
import {
  answerDigest,
  checkReceipt,
  RECEIPT,
  type ReceiptClaims,
} from '../../../src/core/receipt/receipt.js';

const [gate, stranger] = [await generateKey(), await generateKey()];
const [a, b] = [digestJson('a'), digestJson('b')];
const result = { content: [{ type: 'text', text: 'Paid.' }] };
const expected = { lease: 'x.y.z', request: a, manifest: a, stream: a };
const CLAIMS: ReceiptClaims = {
  ...{ format: 1, iss: 'https://gate.test/mcp', sub: 'ana', jti: 'j', iat: 1, tool: 'pay' },
  ...{ risk: 'high', outcome: 'ok', lease: { id: 'l', digest: digestBytes(expected.lease) } },
  ...{ request: a, result: answerDigest({ result }), stream: a, appraisal: a, manifest: a },
  ...{ workload: { name: 'com.example/pay', instance: 'i' }, evidence: 'software' },
  ...{ confinement: 'full', isolation: 'shared', relaxed: [], effects: {}, findings: [] },
  audit: { chain: 'c', seq: 1, hash: a },
};

function check(receipt: string | undefined) {
  const answer = { result: { ...result, _meta: { 'acle/receipt': receipt } } };
  return checkReceipt(answer, expected, keySet(gate));
}

describe("the Host's check of a receipt", () => {
  it("passes the gate's own for this call", () => {
    expect(check(RECEIPT.sign(CLAIMS, gate))).toEqual(CLAIMS);
  });

  it.each([
    ['without the receipt', undefined],
    ['not trusted', RECEIPT.sign(CLAIMS, stranger)],
    ['another lease', RECEIPT.sign({ ...CLAIMS, lease: undefined }, gate)],
    ...['request', 'manifest', 'stream', 'result'].map((claim) => [
      `another ${claim}`,
      RECEIPT.sign({ ...CLAIMS, [claim]: b }, gate),
    ]),
  ])('fails the call, which may have run: %s', (words, receipt) => {
    expect(() => check(receipt)).toThrow(
      expect.objectContaining({
        code: 'receipt_invalid',
        details: { ran: true },
        message: expect.stringMatching(`${words}.*may have run`),
      }),
    );
  });
});
