import { createHmac, createPublicKey } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';

import { execaSync } from 'execa';
import { decodeJwt, decodeProtectedHeader } from 'jose';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';

import { CHECKPOINT } from '../../gate-runtime/audit/format.js';
import { APPRAISAL } from '../../src/core/attestation/appraisal.js';
import { silentLog } from '../../src/core/errors/log.js';
import { openHost } from '../../src/core/host/open.js';
import { mintToken } from '../../src/core/identity/authority.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { storedLogin } from '../../src/core/identity/oauth/stored-login.js';
import { makeProof } from '../../src/core/identity/proof.js';
import { LEASE } from '../../src/core/lease/lease.js';
import { ownRequest } from '../../src/core/mcp/acle-meta.js';
import { RECEIPT } from '../../src/core/receipt/receipt.js';
import { CALL } from '../../src/core/signed-api/call.js';
import { Home } from '../../src/core/storage/home.js';
import { terminalCaller } from '../../src/ui/terminal-caller.js';
import { scratch, User } from '../support/cli.js';
import { NOTES, signNotes } from '../support/notes.js';
import { CLIENT_SECRET, startProvider } from '../support/oidc.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { startRole } from '../support/roles.js';
import { Swtpm, TPM_PROGRAMS } from '../support/swtpm.js';

const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url');

/** Puts a `tpm2_quote` on the PATH that counts its runs, and outlasts high risk's 200 ms. */
function slowQuotes(path: string) {
  const folder = scratch();
  const [real, tally] = [execaSync('which', ['tpm2_quote']).stdout, join(folder, 'tally')];
  const script = `#!/bin/sh\nprintf . >> '${tally}'\nsleep 1\nexec '${real}' "$@"\n`;
  writeFileSync(join(folder, 'tpm2_quote'), script, { mode: 0o755 });
  writeFileSync(tally, '');
  return { PATH: folder + delimiter + path, count: () => readFileSync(tally).length };
}

describe.skipIf(lacks(...SANDBOX, ...TPM_PROGRAMS))('a gate with a provider and a TPM', () => {
  const user = new User();
  let provider, gate, quotes, token, home, host;

  async function post(authorization?: string, headers = {}) {
    const response = await fetch(gate.url, {
      method: 'POST',
      headers: {
        ...{ 'content-type': 'application/json', accept: 'application/json, text/event-stream' },
        ...(authorization && { authorization }),
        ...headers,
      },
      body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'ping' }),
    });
    const challenge = response.headers.get('www-authenticate');
    return { status: response.status, challenge, said: (await response.json()).error?.message };
  }
  const refused = (why, status = 401) => ({ status, said: expect.stringMatching(why) });

  async function call(lease?) {
    const { caller, params } = terminalCaller(host, 'variable', { name: 'X' });
    const request = ownRequest('tools/call', params);
    const sent = await (lease
      ? host.callUnder(lease, request, caller)
      : host.call(request, caller));
    return { jws: sent.answer.result._meta['acle/receipt'], ...sent.receipt };
  }
  function lease() {
    const { caller, params } = terminalCaller(host, 'variable', { name: 'X' });
    return host.lease(params, caller);
  }

  beforeAll(async () => {
    let tpm;
    [provider, tpm] = await Promise.all([startProvider(), Swtpm.start(), signNotes(user)]);
    quotes = slowQuotes(user.env.PATH);
    const roles = ['--oauth-issuer', provider.issuer, '--oauth-scope', 'tools', '--tpm', tpm.tcti];
    const args = ['gate', 'serve', '--manifest', 'notes.json', ...roles, ...NOTES];
    gate = await startRole(user, args, { PATH: quotes.PATH });
    [token, home] = [await provider.token(gate.url), await Home.open(user.home)];
    host = await openHost({ url: new URL(gate.url), home, log: silentLog, token });
  });
  afterAll(() => host?.close());

  test('an unreachable provider is named, and the gate recovers', async () => {
    provider.down = true;
    expect(await post(`Bearer ${token}`)).toMatchObject(refused(/--oauth-issuer/, 503));
    provider.down = false;
    await expect.poll(() => call().then(({ evidence }) => evidence), POLL).toBe('tpm');
    expect(gate.log()).toMatch(/Can't check access tokens/);
    expect(gate.log()).toMatch(/Enrolled the TPM .* on first use/);
  });

  test('a receipt, and "receipt verify", say that the TPM is a simulator', async () => {
    const { jws, simulatedTpm } = await call();
    const { stdout } = await user.run(['receipt', 'verify', '-'], { input: jws });
    expect([simulatedTpm, stdout]).toEqual([
      true,
      expect.stringMatching(/evidence +tpm \(a simulator/),
    ]);
  });

  test('challenges a caller with the way to its provider', async () => {
    const { status, challenge } = await post();
    const metadata = await fetch(/resource_metadata="(.*?)"/.exec(challenge)[1]);
    expect([status, await metadata.json()]).toMatchObject([
      401,
      { resource: gate.url, authorization_servers: [provider.issuer], scopes_supported: ['tools'] },
    ]);
    expect(await post(`Bearer ${await provider.token(gate.url, 'agent', 'admin')}`)).toMatchObject({
      status: 403,
      challenge: expect.stringMatching(/insufficient_scope.*scope="tools"/),
    });
  });

  test('refuses each false token for its own reason', async () => {
    const [header, body] = [decodeProtectedHeader(token), token.split('.')[1]];
    const [jwk] = (await (await fetch(`${provider.issuer}/jwks`)).json()).keys;
    const pem = createPublicKey({ key: jwk, format: 'jwk' }).export({
      type: 'spki',
      format: 'pem',
    });
    const keyed = `${encode({ ...header, alg: 'HS256' })}.${body}`;
    const grant = { audience: gate.url, subject: 'local', lifetimeSeconds: 60 };
    for (const [offered, why] of [
      [`${encode({ ...header, alg: 'none' })}.${body}.`, /alg is "none"/],
      [`${keyed}.${createHmac('sha256', pem).update(keyed).digest('base64url')}`, /HMAC/],
      [await provider.token('https://other.test/mcp'), /--oauth-audience/],
      [mintToken(grant, await homeKey(home, 'authority'), Date.now()), /acle login/],
    ]) {
      expect(await post(`Bearer ${offered}`)).toMatchObject(refused(why));
    }
  });

  test('refuses each kind of token in the place of another', async () => {
    const key = await homeKey(home, 'host');
    const proof = makeProof({ method: 'POST', url: gate.url, token }, key, Date.now());
    const kinds = [LEASE, RECEIPT, APPRAISAL, CHECKPOINT, CALL];
    const [good, receipt] = [await lease(), await call()];
    const others = [APPRAISAL, CHECKPOINT, CALL].map((kind) => kind.sign(decodeJwt(token), key));
    for (const jws of [good.jws, receipt.jws, proof, ...others]) {
      expect(await post(`Bearer ${jws}`)).toMatchObject(refused(/another kind of token/));
      if (jws === good.jws) continue;
      await expect(call({ ...good, jws })).rejects.toMatchObject({
        code: 'lease_invalid',
        message: expect.stringMatching(/another kind of token/),
      });
    }
    for (const kind of kinds) {
      for (const other of kinds.filter((one) => one !== kind)) {
        expect(() => kind.header(other.sign({}, key))).toThrow(/another kind of token/);
      }
    }
    await expect(call(good)).resolves.toMatchObject({ outcome: 'ok' });
  });

  test('a bound token works only with a proof by its key', async () => {
    const client = ['--flow=client-credentials', '--client-id=agent', '--dpop'];
    const env = { ACLE_CLIENT_SECRET: CLIENT_SECRET };
    await user.must(['login', gate.url, ...client, '--oauth-issuer', provider.issuer], { env });
    await user.must(['invoke', 'variable', '--args', '{"name":"X"}', '--gate', gate.url]);

    const { value: bound } = await (await storedLogin(home, gate.url)).token();
    expect(await post(`Bearer ${bound}`)).toMatchObject(refused(/bound to a key/));
    const subject = { method: 'POST', url: gate.url, token: bound };
    const dpop = makeProof(subject, await homeKey(home, 'gate'), Date.now());
    expect(await post(`DPoP ${bound}`, { dpop })).toMatchObject(refused(/another key/));
  });

  test('100 concurrent calls wait for a slow TPM, and share at most two quotes', async () => {
    const leases = await Promise.all(Array.from({ length: 100 }, lease));
    const before = quotes.count();
    const receipts = await Promise.all(leases.map(call));
    expect(receipts.map(({ evidence }) => evidence)).toEqual(Array(100).fill('tpm'));
    expect(quotes.count() - before).toBeOneOf([1, 2]);
  });
});

const POLL = { timeout: 60_000, interval: 500 };
