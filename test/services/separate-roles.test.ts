import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Ajv2020 } from 'ajv/dist/2020.js';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';

import { Appraiser } from '../../src/core/attestation/appraisal.js';
import { bindingOf, softwareAttester } from '../../src/core/attestation/evidence.js';
import { TpmAttester } from '../../src/core/attestation/tpm/attester.js';
import { readCertificates } from '../../src/core/attestation/tpm/certificate.js';
import {
  approveEnrolment,
  awaitingApproval,
} from '../../src/core/attestation/tpm/enrolment-file.js';
import { silentLog } from '../../src/core/errors/log.js';
import { ANY_LOOPBACK_PORT } from '../../src/core/http/listen.js';
import { generateKey, homeKey, rotateKey } from '../../src/core/identity/keys.js';
import { listPins, pinKeys, unpinKey } from '../../src/core/identity/trusted-keys.js';
import { digestBytes } from '../../src/core/json/digest.js';
import { stringifyJson } from '../../src/core/json/json.js';
import { parseJson } from '../../src/core/json/parse-json.js';
import { LEASE } from '../../src/core/lease/lease.js';
import { compileBoundary } from '../../src/core/policy/compile.js';
import { loadPolicy } from '../../src/core/policy/load.js';
import { signCall } from '../../src/core/signed-api/call.js';
import { accessTo, RemoteIssuer, RemoteVerifier } from '../../src/core/signed-api/client.js';
import { Home } from '../../src/core/storage/home.js';
import { issuerService } from '../../src/services/issuer/service.js';
import { loadServiceRules } from '../../src/services/signed-api/rules.js';
import { listenFor } from '../../src/services/signed-api/server.js';
import { verifierService } from '../../src/services/verifier/service.js';
import { scratch } from '../support/cli.js';
import { loopback } from '../support/loopback.js';
import { sampleManifest, signedManifest } from '../support/manifests.js';
import { startProvider } from '../support/oidc.js';
import { lacks } from '../support/programs.js';
import { selfSigned } from '../support/roles.js';
import { Swtpm, TPM_PROGRAMS } from '../support/swtpm.js';

const GATE = 'https://gate.test/mcp';
const CODE = digestBytes('code');
const MANIFEST = sampleManifest({ workload: { files: ['index.js'], digest: CODE } });
const refused = (code, message) => ({ code, message: expect.stringMatching(message) });

let ahead = 0;
const clock = () => Date.now() + ahead;
/** Pins are read again after a second. */
const letPinsAge = () => (ahead += 1000);

const listeners = [];
afterAll(() => Promise.all(listeners.map((listener) => listener.close())));

/** A service with a home of its own, and a new gate's home. Each has pinned the other. */
async function start(role, { tls, trusts, policy, ...setup } = {}) {
  const { home, path, verified } = await signedManifest(MANIFEST);
  const gate = await Home.open(scratch());
  await pinKeys(home, 'client', [await homeKey(gate, 'gate')]);
  await pinKeys(gate, role, [await homeKey(home, role)]);
  if (trusts) await pinKeys(home, 'verifier', [await homeKey(trusts, 'verifier')]);
  const warnings = [];
  const log = { info: () => undefined, warn: (line) => warnings.push(line) };
  const terms = await loadServiceRules(home, { manifest: path, policy }, log);
  const make = role === 'verifier' ? verifierService : issuerService;
  let [address, listener] = [ANY_LOOPBACK_PORT];
  const up = async () => {
    const service = await make({ ...terms, home, makers: [], gate: GATE, clock, log, ...setup });
    listeners.push((listener = await listenFor(service, address, tls)));
    address = { ...address, port: Number(new URL(listener.url).port) };
  };
  await up();
  const { url } = listener;
  const access = await accessTo(gate, role, { url, ca: tls?.cert }, clock);
  const claims = {
    ...{ name: MANIFEST.name, instance: 'one', manifest: verified.digest, code: CODE },
    ...{ launch: digestBytes('launch'), confinement: 'full', isolation: 'shared', relaxed: [] },
  };
  const [down, reload] = [() => listener.close(), () => listener.reload()];
  return { home, gate, url, access, claims, warnings, path, up, down, reload };
}

function appraise({ access, claims }, attester = softwareAttester(access.key)) {
  const verifier = new RemoteVerifier(access);
  const attestation = { attester, verifier, verifierKeys: access.serviceKeys, clock };
  return new Appraiser(() => claims, attestation).fresh(0, clock());
}

describe('a separate Verifier', () => {
  let service;
  beforeAll(async () => void (service = await start('verifier')));

  test("appraises a pinned gate's evidence", async () => {
    const { claims } = await appraise(service);
    expect(claims).toMatchObject({ evidence: 'software', workload: service.claims });
  });

  test.each([
    ['manifest', digestBytes('other'), /another manifest/],
    ['name', 'com.example/other', /another manifest/],
    ['code', digestBytes('other'), /code is not what the manifest names/],
  ])('fails a workload with another %s than its own manifest has', async (name, value, why) => {
    const claims = { ...service.claims, [name]: value };
    await expect(appraise({ ...service, claims })).rejects.toMatchObject(
      refused('assurance_too_low', why),
    );
  });

  test("refuses a stranger's evidence, and evidence that was sent before", async () => {
    await expect(appraise(service, softwareAttester(await generateKey()))).rejects.toMatchObject(
      refused('workload_mismatch', /not trusted/),
    );
    const [{ access, claims }, verifier] = [service, new RemoteVerifier(service.access)];
    const nonce = await verifier.challenge();
    const proof = await softwareAttester(access.key).attest(bindingOf(nonce, claims));
    await verifier.appraise({ kind: 'software', nonce, claims, proof });
    await expect(
      verifier.appraise({ kind: 'software', nonce, claims, proof }),
    ).rejects.toMatchObject(refused('appraisal_stale', /unknown, used/));
  });

  test('denies while it is down, and serves the same client afterwards', async () => {
    const verifier = new RemoteVerifier(service.access);
    await verifier.challenge();
    await service.down();
    await expect(verifier.challenge()).rejects.toMatchObject(refused('unreachable', /--verifier/));
    await service.up();
    await expect(verifier.challenge()).resolves.toMatch(/^[\w-]{36}$/);
  });

  test('after a rotation, says to pin the new key, and a running gate takes it up', async () => {
    const own = await start('verifier');
    const { current, retired } = await rotateKey(own.home, 'verifier', 'routine');
    await own.down();
    await own.up();
    await expect(appraise(own)).rejects.toMatchObject(refused('unreachable', /If it was rotated/));
    const { keys } = await (await fetch(`${own.url}/keys`)).json();
    expect(keys.map(({ kid }) => kid)).toEqual([current.id, retired.id]);
    await pinKeys(own.gate, 'verifier', [current]);
    letPinsAge();
    await expect(appraise(own)).resolves.toBeDefined();
  });

  test('stops serving a gate that is unpinned, and is then not ready', async () => {
    const own = await start('verifier');
    expect((await fetch(`${own.url}/readyz`)).status).toBe(200);
    await unpinKey(own.home, (await listPins(own.home, 'client'))[0]);
    letPinsAge();
    await expect(appraise(own)).rejects.toMatchObject(refused('unreachable', /--role client/));
    expect((await fetch(`${own.url}/readyz`)).status).toBe(503);
    expect((await fetch(`${own.url}/healthz`)).status).toBe(200);
    await expect(own.up()).rejects.toMatchObject(refused('usage', /trusts no client key/));
  });

  test('keeps a fault in its own files from the caller, and logs it', async () => {
    const own = await start('verifier');
    writeFileSync(join(own.home.root, 'trust', 'keys', `${'0'.repeat(64)}.json`), '{}');
    letPinsAge();
    const error = await appraise(own).catch((failure) => failure);
    expect(error).toMatchObject(refused('unreachable', /Its log says why/));
    expect(error.message).not.toContain(own.home.root);
    expect(own.warnings.join()).toContain(own.home.root);
  });

  test('refuses an older policy than it has had', async () => {
    const policy = join(scratch(), 'policy.yaml');
    writeFileSync(policy, 'format: 1\nid: fx\nversion: 2\nworkload: { evidence: tpm }\n');
    const own = await start('verifier', { policy });
    await expect(appraise(own)).rejects.toMatchObject(refused('assurance_too_low', /not tpm/));
    writeFileSync(policy, 'format: 1\nid: fx\nversion: 1\n');
    await expect(
      loadServiceRules(own.home, { manifest: own.path, policy }, silentLog),
    ).rejects.toMatchObject({ code: 'policy_downgrade' });
  });

  describe('and its callers', () => {
    const PATH = '/v1/challenge';
    const signed = (changes = {}, key = service.access.key, now = clock()) => {
      const audience = service.access.serviceKeys.all.map(({ id }) => id);
      return signCall({ audience, path: PATH, body: '{}', ...changes }, key, now);
    };
    const post = async (authorization, body = '{}') => {
      const headers = authorization ? { authorization } : {};
      const response = await fetch(service.url + PATH, { method: 'POST', headers, body });
      return { status: response.status, ...(await response.json()) };
    };

    test.each([
      ['no signature', () => undefined, /not signed/],
      ['garbage', () => 'Bearer a.b.c', /damaged/],
      ["a stranger's key", async () => signed({}, await generateKey()), /does not trust/],
      [
        "a stranger's key under a pinned id",
        async () => signed({}, { ...(await generateKey()), id: service.access.key.id }),
        /signature does not match/,
      ],
      ['another service', () => signed({ audience: ['other'] }), /with another key/],
      ['another route', () => signed({ path: '/v1/appraise' }), /another route/],
      ['another body', () => signed({ body: '{ }' }), /another body/],
      ['a slow clock', () => signed({}, undefined, clock() - 21_000), /clocks/],
      ['a fast clock', () => signed({}, undefined, clock() + 60_000), /clocks/],
    ])('a call with %s gets 401', async (_, authorization, why) => {
      expect(await post(await authorization())).toMatchObject({
        status: 401,
        ...refused('token_invalid', why),
      });
    });

    test('a call passes once, for as long as its date could pass', async () => {
      const authorization = signed({}, undefined, clock() + 19_000);
      expect(await post(authorization)).toMatchObject({ status: 200 });
      ahead += 25_000;
      expect(await post(authorization)).toMatchObject({ status: 401 });
      expect((await post(authorization)).message).toMatch(/made before/);
    });

    test.each([
      ['{', 400],
      ['{"more":1}', 400],
      ['[]', 400],
      [' '.repeat(2 << 20), 413],
    ])('bad body %# gets its own status', async (body, status) => {
      expect(await post(signed({ body }), body)).toMatchObject({ status });
    });

    test('the OpenAPI description fits a real exchange', async () => {
      const { paths } = await (await fetch(`${service.url}/openapi.json`)).json();
      const fits = ({ content }, value) =>
        new Ajv2020({ strict: false }).validate(content['application/json'].schema, value);
      const { responses } = paths[PATH].post;
      expect(fits(responses[200], await post(signed()))).toBe(true);
      expect(fits(responses[200], await post())).toBe(false);
      expect(fits(responses[401], await post())).toBe(true);
      const evidence = { kind: 'software', nonce: 'n', claims: service.claims, proof: 'p' };
      expect(fits(paths['/v1/appraise'].post.requestBody, evidence)).toBe(true);
      for (const [path, { get }] of Object.entries(paths)) {
        const response = await fetch(service.url + path, { method: get ? 'GET' : 'POST' });
        expect([path, response.status]).toEqual([path, get ? 200 : 401]);
      }
    });

    test.each([
      ['a page', [200, '<html>'], /did not answer as an acle Verifier/],
      ['a proxy error', [502, ''], /HTTP 502/],
      ['a redirect', [307, '', { location: '/elsewhere' }], /HTTP 307/],
      ['an unknown code', [403, { code: 'odd', message: 'x' }], /HTTP 403/],
      ['nothing', undefined, /timeout/],
    ])('a server that answers with %s denies', async (_, reply, why) => {
      const { url } = await loopback(() => reply);
      const verifier = new RemoteVerifier({ ...service.access, url, timeoutMs: reply ? 9e4 : 50 });
      await expect(verifier.challenge()).rejects.toMatchObject(refused('unreachable', why));
    });
  });
});

describe.skipIf(lacks('openssl'))('TLS', () => {
  test('takes only a certificate from --service-ca, and a renewed one at a reload', async () => {
    const [tls, next] = [await selfSigned(), await selfSigned()];
    const service = await start('verifier', { tls });
    expect(service.url).toMatch(/^https:/);
    await appraise(service);
    const trusting = (authorities) =>
      appraise({ ...service, access: { ...service.access, authorities } });
    const renewed = [readFileSync(next.cert, 'utf8')];
    for (const authorities of [undefined, renewed]) {
      await expect(trusting(authorities)).rejects.toMatchObject(
        refused('unreachable', /service-ca/),
      );
    }
    writeFileSync(tls.cert, renewed[0]);
    await expect(service.reload()).rejects.toMatchObject(refused('input_invalid', /--tls-key/));
    await appraise(service);
    writeFileSync(tls.key, readFileSync(next.key));
    await service.reload();
    await trusting(renewed);
  });

  test('a certificate for another host is refused', async () => {
    const service = await start('verifier', { tls: await selfSigned('DNS:other.test') });
    await expect(appraise(service)).rejects.toMatchObject(
      refused('unreachable', /for another name/),
    );
  });

  test('plain HTTP is neither served nor called beyond loopback', async () => {
    await expect(listenFor({}, { host: '0.0.0.0', port: 0 }, undefined)).rejects.toMatchObject(
      refused('usage', /--tls-cert/),
    );
    expect(() => new RemoteVerifier({ url: 'http://verifier.test' })).toThrow(/--verifier is/);
  });
});

describe('a separate Issuer', () => {
  let provider, verifier, service, issuer, application;
  const requestFor = async (args) => {
    const policy = await loadPolicy(undefined, 'host', MANIFEST);
    const principal = { id: 'a', subject: 'a', issuer: 'a', scopes: [], groups: [] };
    const call = { tool: 'convert', arguments: args, principal };
    const boundary = compileBoundary(policy, MANIFEST, call);
    return { name: 'convert', arguments: args, boundary, policy: policy.ref, confirmed: false };
  };

  beforeAll(async () => {
    ahead = 0;
    [provider, verifier] = await Promise.all([startProvider(), start('verifier')]);
    const oauth = { issuer: provider.issuer, clients: ['agent'] };
    service = await start('issuer', { oauth, trusts: verifier.home });
    issuer = new RemoteIssuer(service.access);
    application = {
      request: await requestFor({ from: 'EUR' }),
      token: await provider.token(GATE),
      appraisal: (await appraise(verifier)).jws,
      ...{ sender: 'a-thumbprint', after: [], approved: false },
    };
  });

  test("signs a lease for its gate, the token's subject and the sender", async () => {
    const lease = LEASE.verify(await issuer.issue(application), service.access.serviceKeys);
    expect(lease).toMatchObject({ aud: GATE, sub: 'agent', cnf: { jkt: 'a-thumbprint' } });
  });

  test('keeps the digits of a number that a double would round', async () => {
    const request = await requestFor(parseJson('{"n":9007199254740993}'));
    const boundary = compileBoundary(
      await loadPolicy(undefined, 'host', MANIFEST),
      { ...MANIFEST, tools: { convert: { ...MANIFEST.tools.convert, risk: 'high' } } },
      { tool: 'convert', arguments: request.arguments, principal: { scopes: [], groups: [] } },
    );
    await issuer.issue({ ...application, request: { ...request, boundary } });
    const near = parseJson(stringifyJson(request.arguments).replace('993', '992'));
    await expect(
      issuer.issue({ ...application, request: { ...request, boundary, arguments: near } }),
    ).rejects.toMatchObject({ code: 'out_of_bounds' });
  });

  test('checks the token itself', async () => {
    for (const [token, why] of [
      [await provider.token(GATE, 'other'), /--oauth-client/],
      [await provider.token('https://other.test/mcp'), /--oauth-audience/],
    ]) {
      await expect(issuer.issue({ ...application, token })).rejects.toMatchObject(
        refused('token_invalid', why),
      );
      expect(service.warnings.join()).not.toContain(token.split('.')[2]);
    }
  });

  test('refuses the appraisal of a Verifier that it has not pinned', async () => {
    const { jws: appraisal } = await appraise(await start('verifier'));
    await expect(issuer.issue({ ...application, appraisal })).rejects.toMatchObject(
      refused('workload_mismatch', /not trusted/),
    );
  });

  test('denies while it or its provider is down, and recovers', async () => {
    await service.down();
    await expect(issuer.issue(application)).rejects.toMatchObject(
      refused('unreachable', /--issuer/),
    );
    provider.down = true;
    await service.up();
    await expect(issuer.issue(application)).rejects.toMatchObject(
      refused('unreachable', /--oauth-issuer/),
    );
    provider.down = false;
    ahead += 1000;
    await expect(issuer.issue(application)).resolves.toMatch(/^ey/);
  });
});

describe.skipIf(lacks(...TPM_PROGRAMS))('a TPM on another machine', () => {
  let tpm, attester;
  beforeAll(async () => {
    tpm = await Swtpm.start();
    attester = new TpmAttester(tpm.tcti);
  });

  test('counts once the operator approves it, and again after its PCRs change', async () => {
    const service = await start('verifier', {
      makers: await readCertificates(tpm.maker, 'makers'),
    });
    const enrol = () => new RemoteVerifier(service.access).enrol(attester);
    const denied = (why) =>
      expect(appraise(service, attester)).rejects.toMatchObject(refused('workload_mismatch', why));

    const first = await enrol();
    await denied(/not enrolled.*acle verifier enrol/);
    expect(await awaitingApproval(service.home)).toMatchObject([{ id: first }]);
    await approveEnrolment(service.home, first);
    expect((await appraise(service, attester)).claims.evidence).toBe('tpm');

    await tpm.tool('pcrextend', `4:sha256=${'ab'.repeat(32)}`);
    const second = await enrol();
    await denied(/PCR 4 changed/);
    await expect(approveEnrolment(service.home, first)).rejects.toMatchObject({ code: 'usage' });
    await approveEnrolment(service.home, second);
    expect((await appraise(service, attester)).claims.evidence).toBe('tpm');
    expect(await awaitingApproval(service.home)).toEqual([]);
  });

  test('that is simulated meets "evidence: tpm" only where the policy says so', async () => {
    const makers = await readCertificates(tpm.maker, 'makers');
    const appraiseUnder = async (workload) => {
      const policy = join(scratch(), 'policy.yaml');
      writeFileSync(policy, `format: 1\nid: fx\nversion: 1\nworkload: ${workload}\n`);
      const service = await start('verifier', { makers, policy });
      await approveEnrolment(
        service.home,
        await new RemoteVerifier(service.access).enrol(attester),
      );
      return appraise(service, attester);
    };
    await expect(appraiseUnder('{ evidence: tpm }')).rejects.toMatchObject(
      refused('assurance_too_low', /simulatedTpm: true/),
    );
    for (const workload of ['{ evidence: tpm, simulatedTpm: true }', '{ evidence: software }']) {
      expect((await appraiseUnder(workload)).claims).toMatchObject({
        evidence: 'tpm',
        simulatedTpm: true,
      });
    }
  });

  test('cannot ask unless the Verifier trusts its maker', async () => {
    const stranger = await readCertificates((await selfSigned()).cert, 'makers');
    for (const [makers, why] of [
      [[], /--tpm-makers/],
      [stranger, /not a trusted TPM maker/],
    ]) {
      const { access, home } = await start('verifier', { makers });
      await expect(new RemoteVerifier(access).enrol(attester)).rejects.toThrow(why);
      expect(await awaitingApproval(home)).toEqual([]);
    }
  });
});
