import { describe, expect, it, onTestFinished, vi } from 'vitest';

import { openRoles } from '../../../gate-runtime/process/roles.js';
import { AcleError } from '../../../src/core/errors/errors.js';
import { RemoteIssuer, type ServiceAccess } from '../../../src/core/signed-api/client.js';
import { User } from '../../support/cli.js';
import { loopback } from '../../support/loopback.js';
import { lacks } from '../../support/programs.js';
import { redisServer } from '../../support/redis.js';
import { gateFor, Script, until } from '../../support/script.js';
import { Swtpm, TPM_PROGRAMS } from '../../support/swtpm.js';

vi.mock('../../../gate-runtime/process/roles.js', { spy: true });

const READY = { status: 200, ok: true, failing: [] };
const UNAPPRAISED = { status: 503, ok: false, failing: ['appraisal'] };

async function warmGate(settings = {}) {
  const gate = await gateFor(new Script(), settings);
  await gate.lifecycle.warm();
  const roles = await vi.mocked(openRoles).mock.results.at(-1).value;
  const { attester, verifier } = roles.attestation;
  const readiness = async () => {
    const response = await fetch(`${gate.origin}/readyz`);
    return { status: response.status, ...(await response.json()) };
  };
  let ahead = 0;
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now() + ahead);
  onTestFinished(() => clock.mockRestore());
  /** Asks until the answer is this, with time enough between for another appraisal. */
  const becomes = (expected: object) =>
    expect.poll(() => ((ahead += 5000), readiness()), { timeout: 30_000 }).toEqual(expected);
  const quotes = vi.spyOn(attester, 'attest');
  return { ...gate, verifier, readiness, becomes, quotes, age: () => (ahead += 5000) };
}

describe('readiness', () => {
  const failing = (check: string) => ({ status: 503, ok: false, failing: [check] });

  it.skipIf(lacks('redis-server'))(
    'fails while Redis is full, or a loss has closed budgets',
    async () => {
      const redis = await redisServer();
      onTestFinished(() => redis.stop());
      const rules = { tools: { high: { budget: { calls: 5, per: '1h' } } } };
      const { becomes } = await warmGate({ ledger: redis.url, rules });
      const user = new User();
      const ledger = (...args: string[]) => user.json(['ledger', ...args, '--ledger', redis.url]);
      await becomes(READY);
      expect(await ledger('status')).toMatchObject({ exitCode: 0 });
      await redis.command('CONFIG', 'SET', 'maxmemory', 1);
      await becomes(failing('ledger'));
      const full = expect.stringMatching(/'maxmemory'\. Calls .* Raise its maxmemory/);
      expect(await ledger('status')).toMatchObject({ exitCode: 4, message: full });
      await redis.command('CONFIG', 'SET', 'maxmemory', 0);
      await becomes(READY);
      await redis.command('FLUSHALL');
      await becomes(failing('budgets'));
      const closed = { exitCode: 4, closedUntil: expect.any(String) };
      await expect.poll(() => ledger('status'), { timeout: 30_000 }).toMatchObject(closed);
      await ledger('reset', '--reason', 'a test');
      await becomes(READY);
      expect(await ledger('status')).toMatchObject({ exitCode: 0 });
    },
  );

  it("fails while the OIDC provider's keys can't be had", async () => {
    let isUp = false;
    const { url } = await loopback(() => {
      const document = { issuer: url, jwks_uri: `${url}/keys`, keys: [] };
      return isUp
        ? [200, JSON.stringify(document), { 'content-type': 'application/json' }]
        : [503, ''];
    });
    const { becomes } = await warmGate({ oauth: { issuer: url } });
    await becomes(failing('oauth'));
    isUp = true;
    await becomes(READY);
  });

  it('fails while an Issuer is not ready, for which a listener stands in', async () => {
    let status = 503;
    const { url } = await loopback(() => [status, '{}']);
    const { becomes, servers } = await warmGate();
    const remote = new RemoteIssuer({ url } as ServiceAccess);
    servers[0].issuer.check = () => remote.check();
    await becomes(failing('issuer'));
    status = 200;
    await becomes(READY);
  });

  it.skipIf(lacks(...TPM_PROGRAMS))('follows the TPM with no call, and logs why', async () => {
    const tpm = await Swtpm.start({ certified: false });
    const { becomes, logged, servers } = await warmGate({ tpm: tpm.tcti });
    await becomes(READY);
    const idle = new AcleError('unreachable', 'An idle gate keeps no instance.');
    await Promise.all(servers[0].pool.instances().map((it) => it.end(idle, 'stop')));
    await tpm.stop();
    await becomes(UNAPPRAISED);
    await becomes(UNAPPRAISED);
    expect(logged.filter((line) => /not ready.*TPM/s.test(line))).toHaveLength(1);
    await tpm.start();
    await becomes(READY);
  });

  it('costs one appraisal however many ask, and does not wait for a slow Verifier', async () => {
    const { readiness, quotes, verifier, age, becomes } = await warmGate();
    const flood = () => Promise.all(Array.from({ length: 20 }, readiness));
    await flood();
    await flood();
    expect(quotes).toHaveBeenCalledOnce();

    let fail: (error: Error) => void;
    const challenges = vi.spyOn(verifier, 'challenge');
    challenges.mockImplementationOnce(() => new Promise((_, reject) => (fail = reject)));
    for (let round = 0; round < 2; round += 1) {
      age();
      expect(await flood()).toEqual(Array(20).fill(READY));
    }
    expect(challenges).toHaveBeenCalledOnce();
    (await until(() => fail))(new Error('timed out'));
    expect(await readiness()).toEqual(UNAPPRAISED);
    await becomes(READY);
  });
});
