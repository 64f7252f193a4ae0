import { readFileSync } from 'node:fs';

import { afterAll, describe, expect, test } from 'vitest';

import { digestKey, keyedDigest } from '../../gate-runtime/audit/keyed.js';
import { verifyReceipt } from '../../src/index.js';
import { RECEIPT, requestDigest } from '../../src/core/receipt/receipt.js';
import { auditLog } from '../support/audit.js';
import { Deployment } from '../support/deployment.js';
import { vectorJson } from '../support/vectors.js';

/* What the output of `invoke --json` proves later, by itself and against the audit log. */

const at = await Deployment.open();
afterAll(() => at.close());
const config = at.write('acle.yaml', { format: 1, ...at.server });
const invoke = async (tool: string, args: object) => {
  const call = ['invoke', tool, '--args', JSON.stringify(args), '--config', config, '--json'];
  return JSON.parse((await at.run(call)).stdout);
};
const [saved, again] = [await invoke('run', { job: '4821' }), await invoke('run', { job: '4821' })];
const claims = RECEIPT.peek(saved.receipt);
const log = await auditLog(at.home);

describe("the log's digests", () => {
  test("can't be matched with a right guess, or with each other", async () => {
    const text = (await log.segments()).map((path) => readFileSync(path, 'utf8')).join('');
    expect(claims.request).toBe(requestDigest('run', { job: '4821' }));
    for (const known of [claims.request.slice(7), claims.result.slice(7), claims.auditKey]) {
      expect(text).not.toContain(known);
    }
    const [first, second] = await log.rows({ event: 'call' });
    expect(first.request).not.toBe(second.request);
    expect(first.result).not.toBe(second.result);
    expect(RECEIPT.peek(again.receipt).auditKey).not.toBe(claims.auditKey);
    const launches = (await log.rows({ event: 'launch' })).map(({ launch }) => launch);
    expect(launches).toEqual([expect.stringMatching(/^hmac-sha256:/), launches[0]]);
  });

  test("can be worked out from the call's receipt, or from the gate key", async () => {
    const [{ call, request, result }] = await log.rows({ event: 'call' });
    expect(claims.auditKey).toBe(digestKey(log.key, call));
    const keyed = [claims.request, claims.result].map((it) => keyedDigest(claims.auditKey, it));
    expect([request, result]).toEqual(keyed);
  });

  test('must be those of a receipt that "audit verify" is given', async () => {
    const verify = async (changes: object) => {
      const path = at.write('receipt.jws', RECEIPT.sign({ ...claims, ...changes }, log.key));
      const { exitCode, stderr } = await at.run(['audit', 'verify', '--receipt', path]);
      return `${exitCode} ${stderr}`;
    };
    expect(await verify({})).toBe('0 ');
    expect(await verify({ request: claims.manifest })).toMatch(/^3 .*another request/s);
    expect(await verify({ result: claims.manifest })).toMatch(/^3 .*another result/s);
  });
});

describe('a saved call', () => {
  const keys = { keys: [{ ...log.key.jwk, kid: log.key.id }] };
  const verify = (file: object, jwks = keys) => verifyReceipt(JSON.stringify(file), jwks);
  const withMeta = (_meta: unknown) => ({ result: { ...saved.result, _meta } });

  test('verifies as it was printed', async () => {
    expect(await verify(saved)).toEqual(claims);
    expect(await verify({ ...saved, ...withMeta({ 'acle/receipt': saved.receipt }) })).toEqual(
      claims,
    );
  });

  test.each<[string, object]>([
    ['another result', { result: { content: [] } }],
    ['a list for its result', { result: [saved.result] }],
    ['text for its result', { result: 'paid' }],
    ['null for its result', { result: null }],
    ['an error beside its result', { error: { code: 1, message: 'not paid' } }],
    ['text for an error, and no result', { result: undefined, error: 'not paid' }],
    ['text for its _meta', withMeta('not paid')],
    ['other text in the place of an inner receipt', withMeta({ 'acle/receipt': 'not paid' })],
    ['"ok": false', { ok: false }],
    ['the code of a refusal', { code: 'out_of_bounds' }],
  ])('is refused with %s', async (_name, changes) => {
    await expect(verify({ ...saved, ...changes })).rejects.toMatchObject({
      code: 'receipt_invalid',
    });
  });

  test('that was stopped does not pass for a success', async () => {
    const [stopped, jwks] = [vectorJson('desk/receipt-refused.json'), vectorJson('desk/gate.jwks')];
    expect(await verify(stopped, jwks)).toMatchObject({ outcome: stopped.code });
    await expect(verify({ ok: true, receipt: stopped.receipt }, jwks)).rejects.toThrow('outcome');
  });

  test("that failed is refused if its message is not the tool's", async () => {
    const failed = await invoke('erase', {});
    const exitCode = async (file: object) =>
      (await at.run(['receipt', 'verify', at.write('failed.json', file)])).exitCode;
    expect([failed.code, await exitCode(failed)]).toEqual(['tool_error', 0]);
    expect(await exitCode({ ...failed, message: 'Paid.' })).toBe(3);
  });
});
