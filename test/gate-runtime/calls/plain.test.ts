import { afterAll, beforeAll, describe, expect, it } from 'vitest';

import { RECEIPT } from '../../../src/core/receipt/receipt.js';
import { Deployment, type GateProcess, policy, until } from '../../support/deployment.js';
import { plainClient, tokenFor } from '../../support/team.js';

let at: Deployment;
let gate: GateProcess;
const plain = async (subject: string) =>
  plainClient(gate.url, await tokenFor(at, gate.url, subject));

beforeAll(async () => {
  at = await Deployment.open();
  const tools = {
    deploy: { host: 'caller' },
    peek: { host: 'caller', when: { subject: 'zoe' } },
    run: { arguments: { '/job': { pattern: '[a-z]+' } }, budget: { calls: 2, per: '1h' } },
  };
  gate = await at.serve({
    plainClients: true,
    policy: at.write('policy.yaml', policy(1, { tools })),
  });
});
afterAll(() => at.close());

describe('a plain client', () => {
  it('makes a high-risk call in its own name, and the log keeps the receipt', async () => {
    const { text, receipt } = await (await plain('ana')).call('run', { job: 'first' });
    expect(text).toBe('did first');
    expect(receipt).toMatchObject({ host: 'gate', sub: 'ana', risk: 'high', lease: {} });
    const [kept] = await until(
      async () =>
        (await at.audit({ event: 'receipt' })).length > 0 && at.audit({ event: 'receipt' }),
    );
    expect(kept).toMatchObject({ call: receipt.jti, receipt: expect.stringMatching(/^ey/) });
    expect(await at.audit({ event: 'call' })).toMatchObject([{ host: 'gate', subject: 'ana' }]);
  });

  it("leaves nothing in the log to test a guess against, and the log's copy verifies", async () => {
    const { receipt } = await (await plain('ida')).call('run', { job: 'guessable' });
    const [kept] = await at.audit({ event: 'receipt', subject: 'ida' });
    const copy = RECEIPT.peek(String(kept.receipt));
    const readable = JSON.stringify([copy, await at.audit()]);
    for (const part of [receipt.request, receipt.result, receipt.auditKey])
      expect(readable).not.toContain(part.slice(-22));
    const [{ request, result }] = await at.audit({ event: 'call', subject: 'ida' });
    expect(copy).toMatchObject({ request, result, jti: receipt.jti, host: 'gate' });
    const file = at.write('kept.jws', String(kept.receipt));
    await at.must(['receipt', 'verify', file]);
    await at.must(['audit', 'verify', '--receipt', file]);
    const guessing = at.must(['receipt', 'verify', file, '--args', '{"job":"guessable"}']);
    await expect(guessing).rejects.toThrow(/audit log's copy/);
  });

  it('is held to bounds and budgets', async () => {
    const ben = await plain('ben');
    expect((await ben.call('run', { job: 'NO' })).code).toBe('out_of_bounds');
    for (const job of ['a', 'b']) expect((await ben.call('run', { job })).text).toBe(`did ${job}`);
    expect((await ben.call('run', { job: 'c' })).code).toBe('budget_exhausted');
    expect((await ben.call('note', { job: 'medium' })).text).toBe('did medium');
    expect(at.ran()).not.toContain('c');
  });

  it('is refused what a rule keeps for Hosts, even at low risk', async () => {
    const [zoe, host] = [await plain('zoe'), await at.client(gate.url, 'zoe')];
    for (const tool of ['deploy', 'peek']) {
      expect(await zoe.call(tool)).toMatchObject({
        code: 'lease_required',
        message: expect.stringContaining('own Host'),
      });
      expect((await host.call(tool, { job: 'x' })).code).toBe('ok');
    }
    expect((await host.call('deploy', { job: 'x' })).receipt?.host).toBeUndefined();
    expect((await (await plain('ana')).call('peek')).code).toBeUndefined();
  });

  it.each([{ 'acle/step-up': true }, { 'acle/manifest': 'sha256:0' }])(
    'is no longer one with %o',
    async (_meta) => {
      const calling = (await plain('cy')).client.callTool({
        name: 'run',
        arguments: { job: 'host' },
        _meta,
      });
      await expect(calling).rejects.toMatchObject({ data: { code: 'lease_required' } });
    },
  );

  it("waits for the yes that a provider's flow demands, even at low risk", async () => {
    await at.sign((manifest) => (manifest.server.endpoints = ['api.example.com:443']));
    const flows = [{ after: { data: 'pii' }, only: [], else: 'ask' }];
    at.write('policy.yaml', policy(2, { flows, tools: { note: { data: 'pii' } } }));
    await gate.reload();
    const dan = await plain('dan');
    expect((await dan.call('peek')).code).toBeUndefined();
    await dan.call('note', { job: 'read' });
    const calling = dan.call('peek');
    const { id, tool } = await until(async () => (await at.must(['approve', '--list'])).pending[0]);
    await at.must(['approve', id]);
    expect([tool, (await calling).code]).toEqual(['peek', undefined]);
  });

  it('is told both ways forward without the setting', async () => {
    const eve = await plain('eve');
    await gate.reload({ plainClients: false });
    const { code, message } = await eve.call('run', { job: 'off' });
    expect(code).toBe('lease_required');
    expect(message).toMatch(/acle connect.*plainClients/);
  });
});
