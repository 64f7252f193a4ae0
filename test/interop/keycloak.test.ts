import { X509Certificate } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { beforeAll, describe, expect, test } from 'vitest';

import { User } from '../support/cli.js';
import { KEYCLOAK_PROGRAMS, startKeycloak } from '../support/keycloak.js';
import { acceptFrom } from '../support/notes.js';
import { browse, logIn } from '../support/oidc.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { freePort, pin, selfSigned, startRole } from '../support/roles.js';
import { Swtpm, TPM_PROGRAMS } from '../support/swtpm.js';
import { pythonEnv } from '../support/tools.js';

const POLICY = `format: 1
id: time
version: 1
workload: { evidence: tpm, simulatedTpm: true }
tools:
  get_current_time: { risk: high }
`;
const TERMS = ['--manifest', 'time.json', '--policy', 'policy.yaml'];
const PROGRAMS = [...KEYCLOAK_PROGRAMS, ...TPM_PROGRAMS, ...SANDBOX, 'openssl', 'python3'];

describe.skipIf(lacks(...PROGRAMS))('every role as its own process, with its own home', () => {
  const [author, gate, verifier, issuer, host] = Array.from({ length: 5 }, () => new User());
  const services = {};
  let url, keycloak, tpm, server;

  const call = (env = {}) =>
    host.json(['invoke', 'get_current_time', '--args', '{"timezone":"UTC"}', '--gate', url], {
      env,
    });

  async function secretOf(clientId) {
    return (await keycloak.admin(`clients?clientId=${clientId}`))[0].secret;
  }

  async function service(name, user, args) {
    const start = () => startRole(user, args);
    const running = await start();
    services[name] = { stop: running.stop, start };
    return running.url;
  }

  beforeAll(async () => {
    url = `http://127.0.0.1:${await freePort()}/mcp`;
    const starting = startKeycloak(await freePort(), url);
    const { bin } = await pythonEnv('mcp-server-time');
    server = ['--', join(bin, 'mcp-server-time'), '--local-timezone', 'UTC'];
    await author.must([
      'manifest',
      'init',
      '--name=com.example/time',
      '--out=time.json',
      ...server,
    ]);
    await author.must(['manifest', 'sign', 'time.json']);
    for (const user of [gate, verifier, issuer, host]) {
      await acceptFrom(user, author, 'time.json');
      writeFileSync(user.path('policy.yaml'), POLICY);
    }
    for (const user of [verifier, issuer]) await pin(gate, 'gate', user, ['--role', 'client']);
    for (const user of [gate, issuer]) await pin(verifier, 'verifier', user);
    await pin(issuer, 'issuer', gate);
    await pin(gate, 'gate', host, ['--role', 'gate', '--url', url]);
    [tpm, keycloak] = [await Swtpm.start(), await starting];

    const { cert, key } = await selfSigned();
    const tls = ['--tls-cert', cert, '--tls-key', key];
    const serve = async () => ['serve', ...TERMS, ...tls, `--listen=127.0.0.1:${await freePort()}`];
    const clients = ['--oauth-client', 'agent', '--oauth-client', 'acle'];
    const oauth = ['--oauth-issuer', keycloak.issuer, ...clients, '--oauth-scope', 'tools'];
    const verifying = ['verifier', ...(await serve()), '--tpm-makers', tpm.maker];
    const issuing = ['issuer', ...(await serve()), ...oauth, '--gate', url];
    const verifierUrl = await service('Verifier', verifier, verifying);
    const issuerUrl = await service('Issuer', issuer, issuing);
    services.TPM = { stop: () => tpm.stop(), start: () => tpm.start() };

    const attesting = ['--verifier', verifierUrl, '--service-ca', cert, '--tpm', tpm.tcti];
    const { id } = await gate.must(['verifier', 'enrol', ...attesting]);
    await verifier.must(['verifier', 'approve', id]);
    const roles = [...oauth, ...attesting, '--issuer', issuerUrl];
    const listen = ['--listen', new URL(url).host];
    await startRole(gate, ['gate', 'serve', ...TERMS, ...roles, ...listen, ...server]);
  }, 600_000);

  test("Keycloak's token and a TPM quote get a lease, and the receipt verifies offline", async () => {
    const client = ['--flow', 'client-credentials', '--client-id', 'agent'];
    const env = { ACLE_CLIENT_SECRET: await secretOf('agent') };
    await host.must(['login', url, ...client, '--oauth-issuer', keycloak.issuer], { env });
    const outcome = await call();
    expect(JSON.parse(outcome.result.content[0].text)).toMatchObject({ timezone: 'UTC' });

    const auditor = new User();
    writeFileSync(auditor.path('call.json'), JSON.stringify(outcome));
    const verify = ['receipt', 'verify', 'call.json', '--key', host.path('gate.jwks')];
    expect(await auditor.must(verify)).toMatchObject({
      resultChecked: true,
      receipt: { evidence: 'tpm', confinement: 'full', lease: { id: expect.any(String) } },
    });
  });

  test.each([
    ['stranger', { defaultClientScopes: ['tools'] }, /"stranger".*--oauth-client/],
    ['elsewhere', { protocolMappers: [audience('https://other.test/mcp')] }, /--oauth-audience/],
    ['unmapped', { defaultClientScopes: [] }, /audience mapper/],
  ])('the token of the client %s is refused', async (clientId, settings, why) => {
    await keycloak.admin('clients', { clientId, serviceAccountsEnabled: true, ...settings });
    const secret = await secretOf(clientId);
    const form = { grant_type: 'client_credentials', client_id: clientId, client_secret: secret };
    expect(await call({ ACLE_TOKEN: (await keycloak.grant(form)).access_token })).toMatchObject({
      exitCode: 3,
      code: 'token_invalid',
      message: expect.stringMatching(why),
    });
  });

  test.each(['Verifier', 'Issuer', 'TPM'])(
    'a call is denied while the %s is down, and passes afterwards',
    async (name) => {
      await services[name].stop();
      expect(await call()).toMatchObject({
        ...{ exitCode: 4, code: 'unreachable', ran: false },
        message: expect.stringContaining(`--${name.toLowerCase()}`),
      });
      await services[name].start();
      expect(await call()).toMatchObject({ ok: true });
    },
  );

  test('a person logs in by browser with a DPoP key, and by the device flow', async () => {
    const credentials = [{ type: 'password', value: 'any' }];
    const profile = { email: 'tester@example.com', firstName: 'Test', lastName: 'Account' };
    await keycloak.admin('users', { username: 'tester', enabled: true, ...profile, credentials });
    const visit = (page) => browse(page, { username: 'tester' });
    for (const [flags, scheme] of [
      [['--dpop'], 'DPoP'],
      [['--flow', 'device'], 'Bearer'],
    ]) {
      const login = await logIn(host, [url, '--client-id', 'acle', ...flags], visit);
      expect(login).toMatchObject({ ok: true, scheme, renews: true });
      expect(await call()).toMatchObject({ ok: true });
    }
    expect(await host.must(['logout', url])).toMatchObject({ revoked: true });
    expect(await call()).toMatchObject({
      code: 'token_invalid',
      message: expect.stringContaining('acle login'),
    });
  });

  test('a job logs in with a signed JWT, and steps up to the scope that a rule wants', async () => {
    const { cert, key } = await selfSigned();
    const mappers = {
      protocol: 'openid-connect',
      attributes: { 'include.in.token.scope': 'true' },
    };
    await keycloak.admin('client-scopes', { name: 'clocks', ...mappers });
    const at = `http://127.0.0.1:${await freePort()}/mcp`;
    const publicKey = new X509Certificate(readFileSync(cert)).publicKey;
    const jwks = {
      keys: [{ ...publicKey.export({ format: 'jwk' }), kid: 'k1', use: 'sig', alg: 'ES256' }],
    };
    await keycloak.admin('clients', {
      clientId: 'job',
      serviceAccountsEnabled: true,
      clientAuthenticatorType: 'client-jwt',
      attributes: { 'use.jwks.string': 'true', 'jwks.string': JSON.stringify(jwks) },
      protocolMappers: [audience(at)],
      defaultClientScopes: ['tools'],
      optionalClientScopes: ['clocks'],
    });
    const rules = [{ unless: { scope: 'clocks' }, deny: true }];
    writeFileSync(
      author.path('scoped.yaml'),
      JSON.stringify({ format: 1, id: 's', version: 1, rules }),
    );
    const terms = [
      '--manifest',
      'time.json',
      '--policy',
      'scoped.yaml',
      '--listen',
      new URL(at).host,
    ];
    const oauth = ['--oauth-issuer', keycloak.issuer];
    await startRole(author, [
      'gate',
      'serve',
      ...terms,
      ...oauth,
      '--oauth-scope',
      'tools',
      ...server,
    ]);

    const job = [
      'login',
      at,
      '--flow',
      'client-credentials',
      '--client-id',
      'job',
      ...oauth,
      '--client-key-id',
      'k1',
    ];
    const stranger = await author.json([...job, '--client-key-file', (await selfSigned()).key]);
    expect(stranger).toMatchObject({ code: 'token_invalid' });
    await author.must([...job, '--client-key-file', key]);
    const invoke = ['invoke', 'get_current_time', '--args', '{"timezone":"UTC"}', '--gate', at];
    const { message } = await author.json(invoke);
    const advised = /"acle (login [^"]+)"/.exec(message)![1].split(' ');
    expect(await author.must(advised)).toMatchObject({
      client: 'job',
      scopes: ['tools', 'clocks'],
    });
    await author.must(invoke);
  });

  test('a changed PCR stops the calls', async () => {
    const form = { grant_type: 'client_credentials', client_id: 'agent' };
    const granted = await keycloak.grant({ ...form, client_secret: await secretOf('agent') });
    await tpm.tool('pcrextend', `7:sha256=${'ab'.repeat(32)}`);
    expect(await call({ ACLE_TOKEN: granted.access_token })).toMatchObject({
      ...{ exitCode: 3, code: 'workload_mismatch' },
      message: expect.stringContaining('PCR 7 changed'),
    });
  });
});

function audience(value: string) {
  const config = { 'included.custom.audience': value, 'access.token.claim': 'true' };
  return {
    name: 'aud',
    protocol: 'openid-connect',
    protocolMapper: 'oidc-audience-mapper',
    config,
  };
}
