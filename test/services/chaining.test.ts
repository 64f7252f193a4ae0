import { readFileSync, writeFileSync } from 'node:fs';

import { decodeJwt } from 'jose';
import { beforeAll, describe, expect, test } from 'vitest';

import { hopBoundary } from '../../src/core/host/hop.js';
import { keySet } from '../../src/core/identity/jws.js';
import { generateKey, homeKey } from '../../src/core/identity/keys.js';
import { nest, RECEIPT, verifyNested } from '../../src/core/receipt/receipt.js';
import { Home } from '../../src/core/storage/home.js';
import { User } from '../support/cli.js';
import { acceptFrom, NOTES, signNotes } from '../support/notes.js';
import { serve } from '../support/oidc.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { freePort, startRole } from '../support/roles.js';

describe.skipIf(lacks(...SANDBOX))('a gate in front of another gate', () => {
  const [back, front] = [new User(), new User()];
  const hits: string[] = [];
  let port, inner, outer, innerArgs, target, env, first;

  const invoke = (tool, args = {}, url = outer.url) =>
    front.json(['invoke', tool, '--args', JSON.stringify(args), '--gate', url]);
  const download = (host) => invoke('download', { url: `http://${host}:${port}/` });
  const nestedIn = (jws) => decodeJwt(decodeJwt(jws).upstream.receipt);

  beforeAll(async () => {
    const api = await serve((request, response) => {
      hits.push(request.headers.host.split(':')[0]);
      response.end('a page');
    });
    ({ port } = new URL(api));
    const endpoints = [`a.test:${port}`, `b.test:${port}`];
    await signNotes(back, { download: { endpoints }, count: { risk: 'low' } });
    const resolve = ['--resolve', 'a.test=127.0.0.1', '--resolve', 'b.test=127.0.0.1'];
    const listen = ['--listen', `127.0.0.1:${await freePort()}`];
    innerArgs = ['gate', 'serve', '--manifest', 'notes.json', ...listen, ...resolve, ...NOTES];
    inner = await startRole(back, innerArgs);
    const { stdout } = await back.run(['token', '--gate', inner.url, '--subject', 'front']);
    env = { HOP_TOKEN: stdout };
    target = ['--url', inner.url, '--header', 'Authorization: Bearer ${HOP_TOKEN}'];
  });

  test("drafts only from an accepted manifest, and starts from that one's terms", async () => {
    const init = ['manifest', 'init', '--name', 'com.example/front', '--out', 'f.json', ...target];
    expect(await front.json(init, { env })).toMatchObject({
      code: 'signer_untrusted',
      message: expect.stringMatching(/At the upstream gate/),
    });
    await acceptFrom(front, back);
    await front.must(init, { env });
    const { tools, workload } = JSON.parse(readFileSync(front.path('f.json'), 'utf8'));
    expect([tools.download.endpoints.length, tools.count.risk]).toEqual([2, 'low']);
    expect(workload).toBeUndefined();

    await front.must(['manifest', 'sign', 'f.json']);
    const policy = { format: 1, id: 'front', version: 1 };
    const narrowed = { download: { endpoints: [`a.test:${port}`] } };
    writeFileSync(front.path('p.yaml'), JSON.stringify({ ...policy, tools: narrowed }));
    const serving = ['gate', 'serve', '--manifest', 'f.json', '--policy', 'p.yaml', ...target];
    outer = await startRole(front, serving, env);
  });

  test('gets its own lease for the hop, and nests a receipt that verifies offline', async () => {
    first = await download('a.test');
    expect(first).toMatchObject({ ok: true, result: { content: [{ text: 'a page' }] } });
    writeFileSync(front.path('call.json'), JSON.stringify(first));
    const { receipt, upstream } = await front.must(['receipt', 'verify', 'call.json']);
    expect(receipt).toMatchObject({ sub: 'local', evidence: 'none', confinement: 'none' });
    const egress = { contacted: [`a.test:${port}`] };
    const hop = { iss: inner.url, sub: 'front', evidence: 'software', confinement: 'full', egress };
    expect(upstream).toMatchObject([{ key: 'pinned', receipt: hop }]);
    expect(upstream[0].receipt.lease.id).not.toBe(receipt.lease.id);

    const auditor = new User();
    writeFileSync(auditor.path('k.jwks'), (await front.run(['key', 'show', '--gate'])).stdout);
    const shown = await auditor.run(['receipt', 'verify', front.path('call.json'), '--key=k.jwks']);
    expect(shown.stdout).toMatch(/the gate above vouches for[^]*a\.test/);
  });

  test("holds the hop to the first lease's endpoints, and nests the proof of a breach", async () => {
    const denied = await download('b.test');
    expect(denied).toMatchObject({ exitCode: 3, code: 'egress_undeclared', ran: true });
    expect(nestedIn(denied.receipt).outcome).toBe('egress_undeclared');
    expect(hits).toEqual(['a.test']);
    const direct = ['invoke', 'download', '--args', `{"url":"http://b.test:${port}/"}`];
    await back.must([...direct, '--gate', inner.url]);
    expect(hits).toEqual(['a.test', 'b.test']);
    expect(await download('a.test')).toMatchObject({ ok: true });
  });

  test('passes a low-risk call with no receipt, and nests that of a tool error', async () => {
    const low = await invoke('count');
    expect([low.ok, low.receipt]).toEqual([true, undefined]);
    const failed = await invoke('read', { path: '/missing' });
    expect([failed.exitCode, nestedIn(failed.receipt).outcome]).toEqual([1, 'tool_error']);
  });

  test('denies while the inner gate is down, recovers, and refuses a key that is not endorsed', async () => {
    await inner.stop();
    expect(await invoke('count')).toMatchObject({ exitCode: 4, code: 'unreachable' });
    inner = await startRole(back, innerArgs);
    expect(await invoke('count')).toMatchObject({ ok: true });

    await inner.stop();
    await back.must(['key', 'rotate', 'gate']);
    inner = await startRole(back, innerArgs);
    expect(await invoke('count')).toMatchObject({ ok: true });

    await inner.stop();
    await back.must(['key', 'rotate', 'gate', '--compromised']);
    inner = await startRole(back, innerArgs);
    expect(await invoke('count')).toMatchObject({ exitCode: 3, code: 'receipt_invalid' });
    expect(await invoke('count')).toMatchObject({ code: 'signer_untrusted', ran: false });
    expect(outer.log()).not.toContain(env.HOP_TOKEN);
  });

  test('a nested receipt must be signed by its key, pinned if any is, and for this call', async () => {
    const claims = decodeJwt(first.receipt);
    const [stranger, own] = [
      await generateKey(),
      await homeKey(await Home.open(front.home), 'gate'),
    ];
    const forged = { receipt: RECEIPT.sign(nestedIn(first.receipt), stranger), key: stranger.jwk };
    const verify = (changes, pinned = []) =>
      verifyNested({ ...claims, ...changes }, async () => pinned);

    await expect(verify({ upstream: forged })).resolves.toMatchObject([{ key: 'vouched' }]);
    await expect(verify({ upstream: forged }, [own])).rejects.toThrow(/none of your keys/);
    await expect(verify({ upstream: { ...forged, key: own.jwk } })).rejects.toThrow(/not trusted/);
    await expect(verify({ request: claims.manifest })).rejects.toThrow(/another request/);

    expect(nest(forged.receipt, claims.request, keySet(stranger))).toEqual(forged);
    expect(nest(forged.receipt, claims.request, keySet(own))).toBeUndefined();
    expect(nest(forged.receipt, claims.manifest, keySet(stranger))).toBeUndefined();
  });
});

test('a hop is refused if its server can always reach more than the first lease allows', () => {
  const own = { downstream: [], receipt: false, assurance: {} };
  const manifest = { server: { endpoints: ['api.a.test:443'] } };
  expect(() => hopBoundary(own, ['b.test:443'], manifest)).toThrow(/api\.a\.test:443 at any time/);
  expect(hopBoundary(own, ['*.a.test:443'], manifest)).toMatchObject({ receipt: true });
});
