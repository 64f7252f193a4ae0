import { createPublicKey, generateKeyPairSync } from 'node:crypto';

import fc from 'fast-check';
import { exportJWK, exportSPKI, generateKeyPair, SignJWT, UnsecuredJWT } from 'jose';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';

import { claimedPrincipal } from '../../../../src/core/identity/access-token.js';
import { oidcAuthority } from '../../../../src/core/identity/oauth/provider.js';
import { applies } from '../../../../src/core/policy/conditions.js';
import { browse, serve, startProvider } from '../../../support/oidc.js';

const GATE = 'https://rs.test/mcp';
const refusal = (reason) => ({ code: 'token_invalid', message: expect.stringMatching(reason) });

describe('tokens from oidc-provider', () => {
  let provider;
  beforeAll(async () => (provider = await startProvider()));
  const verify = async (token, settings = {}) =>
    oidcAuthority({ issuer: provider.issuer, ...settings }, GATE, Date.now).verify(await token);

  test('with the issuer alone, any client and scope will do', async () => {
    const { principal } = await verify(provider.token(GATE, 'other', 'admin'));
    expect(principal).toMatchObject({
      issuer: provider.issuer,
      client: 'other',
      scopes: ['admin'],
    });
  });

  test('another audience, client or scope is refused by the name of its flag', async () => {
    const settings = { clients: ['agent'], scopes: ['tools'], strictType: true };
    await verify(provider.token(GATE), settings);
    for (const [token, flag] of [
      [provider.token('https://other.test/mcp'), /--oauth-audience/],
      [provider.token(GATE, 'other'), /--oauth-client/],
      [provider.token(GATE, 'agent', 'admin'), /--oauth-scope/],
    ]) {
      await expect(verify(token, settings)).rejects.toMatchObject(refusal(flag));
    }
  });

  test('an ID token is refused, even by a gate whose audience is the client', async () => {
    const redirect_uri = `${await serve((request, response) => response.end(request.url))}/callback`;
    const client = { client_id: 'cli', redirect_uri };
    const query = new URLSearchParams({
      ...client,
      response_type: 'code',
      scope: 'openid',
      // RFC 7636 appendix B.
      code_challenge: 'E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM',
      code_challenge_method: 'S256',
    });
    const body = new URLSearchParams({
      ...client,
      grant_type: 'authorization_code',
      code: /code=([^&]*)/.exec(await browse(`${provider.issuer}/auth?${query}`))[1],
      code_verifier: 'dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk',
    });
    const tokens = await (await fetch(`${provider.issuer}/token`, { method: 'POST', body })).json();
    for (const settings of [{}, { audiences: ['cli'] }]) {
      await expect(verify(tokens.id_token, settings)).rejects.toMatchObject(refusal(/ID token/));
    }
    await expect(verify(tokens.access_token)).rejects.toMatchObject(refusal(/not a signed JWT/));
  });
});

describe("other providers' dialects, from a stand-in", () => {
  let issuer, rsa, next, keys, fetches, down, now;

  beforeAll(async () => {
    [rsa, next] = await Promise.all([generateKeyPair('RS256'), generateKeyPair('RS256')]);
    // Auth0's issuer ends in a slash.
    issuer = `${await serve((request, response) => {
      const documents = {
        '/.well-known/openid-configuration': () => ({ issuer, jwks_uri: `${issuer}keys` }),
        '/keys': () => (fetches++, { keys }),
      };
      if (down || !documents[request.url]) response.writeHead(down ? 503 : 404).end();
      else response.end(JSON.stringify(documents[request.url]()));
    })}/`;
  });

  const published = async ({ publicKey }, more) => ({ ...(await exportJWK(publicKey)), ...more });
  beforeEach(async () => {
    keys = [await published(rsa, { kid: 'one' })];
    [fetches, down, now] = [0, false, 1_800_000_000_000];
  });

  const claimsOf = (changes) => ({
    iss: issuer,
    sub: 'u',
    aud: GATE,
    exp: now / 1000 + 60,
    ...changes,
  });
  const mint = (claims = {}, header = {}, key = rsa.privateKey) =>
    new SignJWT(claimsOf(claims))
      .setProtectedHeader({ alg: 'RS256', kid: 'one', ...header })
      .sign(key);
  const authority = (settings = {}, gate = GATE) =>
    oidcAuthority({ issuer, ...settings }, gate, () => now);
  const verify = async (token, settings, gate) => authority(settings, gate).verify(await token);
  const refused = (outcome, reason) => expect(outcome).rejects.toMatchObject(refusal(reason));

  test('an audience in a list is accepted, and only an exact one', async () => {
    await verify(mint({ aud: ['https://as.test/userinfo', GATE] }));
    for (const aud of [`${GATE}/`, `${GATE}x`, 'https://rs.test', GATE.toUpperCase()]) {
      await refused(verify(mint({ aud: [aud] })), /--oauth-audience/);
    }
  });

  test.each([
    [{ _claim_names: { groups: 'src1' } }, {}, true],
    [{ hasgroups: true }, {}, true],
    [{ _claim_names: { roles: 'src1' } }, { groupsClaim: '/roles' }, true],
    [{ hasgroups: true }, { groupsClaim: 'roles' }, false],
    [{ groups: ['staff'] }, {}, false],
    [{}, {}, false],
  ])('a token with %j under %j may be in any group: %s', async (claims, settings, inDoubt) => {
    const token = await mint(claims);
    const { principal } = await verify(token, settings);
    const call = { tool: 'convert', arguments: {}, principal };
    const applying = (terms, caller = principal) =>
      applies({ terms, exemptible: ['convert'] }, { ...call, principal: caller });
    expect(applying({ when: { group: 'contractors' } })).toBe(inDoubt);
    expect(applying({ unless: { group: 'admins' } })).toBe(true);
    if (settings.groupsClaim) return;
    expect(applying({ when: { group: 'contractors' } }, claimedPrincipal(token))).toBe(inDoubt);
  });

  test("a bare origin's slash is optional", async () => {
    await verify(mint({ aud: 'https://rs.test' }), {}, 'https://rs.test/');
    await verify(mint({ aud: 'https://rs.test/' }), { audiences: ['https://rs.test'] });
    await refused(verify(mint(), { audiences: ['https://rs.test'] }), /--oauth-audience/);
  });

  test.each(['account', undefined, []])('the audience %j points to a mapper', async (aud) => {
    await refused(verify(mint({ aud })), /audience mapper/);
  });

  test('the issuer is compared as it is spelled', async () => {
    const slashless = issuer.slice(0, -1);
    await refused(verify(mint({ iss: slashless })), /--oauth-issuer/);
    await expect(verify(mint({ iss: slashless }), { issuer: slashless })).rejects.toThrow(/spells/);
  });

  test('an Entra v1 token names the version setting, and passes once listed', async () => {
    const iss = 'https://sts.windows.net/tenant/';
    const claims = { iss, aud: 'api://x', appid: 'app', tid: 'tenant', scp: 'read' };
    const settings = { issuerAliases: [iss], audiences: ['api://x'], clients: ['app'] };
    await refused(verify(mint(claims)), /requestedAccessTokenVersion/);
    expect((await verify(mint(claims), settings)).principal).toMatchObject({
      issuer,
      tenant: 'tenant',
    });
    await refused(
      verify(mint({ ...claims, iss: 'https://sts.windows.net/x/' }), settings),
      /issuer/,
    );
  });

  test.each([
    { scope: 'read write' },
    { scope: ['read'] },
    { scp: 'write read' },
    { scp: ['read'] },
  ])('%j grants read', async (claims) => {
    expect((await verify(mint(claims), { scopes: ['read'] })).principal.scopes).toContain('read');
  });

  test('a readable name comes from the claim that the settings choose', async () => {
    const token = await mint({ email: 'ana@x.test' });
    expect((await verify(token, { nameClaim: 'email' })).principal.name).toBe('ana@x.test');
    expect((await verify(token)).principal.name).toBeUndefined();
  });

  test("acle's own scopes can't be advertised", async () => {
    const settings = { advertisedScopes: ['read', 'acle:approve'] };
    await expect(async () => verify(mint(), settings)).rejects.toThrow(/no agent may hold it/);
  });

  test('a missing scope is asked for by its advertised name, if nothing else is wrong', async () => {
    const settings = { scopes: ['read'], advertisedScopes: ['api://x/read'], clients: ['app'] };
    const details = (claims) => verify(mint(claims), settings).catch((error) => error.details);
    expect(authority(settings).scopes).toEqual(['api://x/read']);
    expect(await details({ cid: 'app', scope: 'reader', scp: 'read' })).toEqual({
      scope: 'api://x/read',
    });
    expect(await details({ scope: 'reader' })).toEqual({});
  });

  test.each([
    ['JWT', false],
    [undefined, false],
    ['at+jwt', true],
    ['application/AT+JWT', true],
  ])('the typ %s is accepted, and strictly: %s', async (typ, strictly) => {
    await verify(mint({}, { typ }));
    const strict = verify(mint({}, { typ }), { strictType: true });
    await (strictly ? strict : refused(strict, /strictType/));
  });

  test.each([
    'dpop+jwt',
    'logout+jwt',
    'acle-lease+jwt',
    'acle-receipt+jwt',
    'acle-appraisal+jwt',
    'acle-evidence+jwt',
  ])('a %s is another kind of token', (typ) => refused(verify(mint({}, { typ })), /another kind/));

  test.each([
    { typ: 'ID' },
    { token_use: 'id' },
    { at_hash: 'x' },
    { c_hash: 'x' },
    { nonce: 'x' },
    { aud: 'app' },
    { aud: 'app', azp: 'app' },
  ])('%j is an ID token', (claims) =>
    refused(verify(mint(claims), { audiences: [GATE, 'app'] }), /ID token/),
  );

  test.each([
    { nonce: 'x', scope: 'read' },
    { aud: 'app', azp: 'app', scp: 'read' },
    { aud: 'app', azp: 'app', roles: ['read'] },
    { aud: 'app', azp: 'daemon' },
  ])('%j is not', async (claims) => {
    const { principal } = await verify(mint(claims), { audiences: [GATE, 'app'] });
    expect(principal.subject).toBe('u');
  });

  test('alg none and an HMAC made with the public key are refused unasked', async () => {
    await refused(verify(new UnsecuredJWT(claimsOf()).encode()), /not signed/);
    const secret = Buffer.from(await exportSPKI(rsa.publicKey));
    await refused(verify(mint({}, { alg: 'HS256' }, secret)), /HMAC/);
    expect(fetches).toBe(0);
  });

  test("a stranger's signature is refused, even with its key in the header", async () => {
    await refused(verify(mint({}, { jwk: await published(next) }, next.privateKey)), /signature/);
    const [header, , signature] = (await mint()).split('.');
    const payload = (await mint({ sub: 'root' })).split('.')[1];
    await refused(verify([header, payload, signature].join('.')), /signature/);
    await refused(verify(mint({}, { crit: ['b64'], b64: true })), /extension/);
  });

  test('times are held to the allowed skew', async () => {
    const at = (seconds) => now / 1000 + seconds;
    expect((await verify(mint({ exp: at(-29), nbf: at(30) }))).expiresAt).toBe(now + 1000);
    await refused(verify(mint({ exp: at(-30) })), /expired 30 s ago.*clockSkewSeconds/);
    await refused(verify(mint({ exp: at(0) }), { clockSkewSeconds: 0 }), /expired/);
    await refused(verify(mint({ nbf: at(31) })), /another 31 s.*clockSkewSeconds/);
    await refused(verify(mint({ iat: at(31) })), /another 31 s/);
    await refused(verify(mint({ exp: undefined })), /no expiry/);
  });

  test('a subject is needed, and a binding is reported or refused, never ignored', async () => {
    await refused(verify(mint({ sub: undefined })), /no subject/);
    expect((await verify(mint({ cnf: { jkt: 'key' } }))).boundKey).toBe('key');
    await refused(verify(mint({ cnf: { 'x5t#S256': 'certificate' } })), /other than a DPoP key/);
  });

  test('groups and tenant come from the named claims', async () => {
    const claims = { groups: ['a'], realm_access: { roles: ['b'] }, 'https://x.test/org': 'c' };
    const settings = { groupsClaim: '/realm_access/roles', tenantClaim: 'https://x.test/org' };
    expect((await verify(mint(claims))).principal.groups).toEqual(['a']);
    expect((await verify(mint(claims), settings)).principal).toMatchObject({
      groups: ['b'],
      tenant: 'c',
    });
  });

  test('keys with no id, for encryption or of unknown kinds do no harm', async () => {
    const pem = { type: 'spki', format: 'pem' };
    const weak = generateKeyPairSync('rsa', { modulusLength: 1024, publicKeyEncoding: pem });
    keys = [
      null,
      { kty: 'new' },
      { kty: 'RSA', n: '', e: '' },
      createPublicKey(weak.publicKey).export({ format: 'jwk' }),
      await published(next, { use: 'enc' }),
      await published(rsa),
    ];
    await verify(mint({}, { kid: undefined }));
    await refused(verify(mint({}, { kid: undefined }, next.privateKey)), /signature/);
  });

  test.each(['ES256', 'ES384', 'PS256', 'EdDSA'])('%s is accepted', async (alg) => {
    const pair = await generateKeyPair(alg);
    keys.push(await published(pair, { kid: 'one', alg }));
    expect((await verify(mint({}, { alg }, pair.privateKey))).principal.subject).toBe('u');
  });

  test('a new key is fetched once, and a withdrawn one ends within ten minutes', async () => {
    const gate = authority();
    await gate.verify(await mint());
    keys.push(await published(next, { kid: 'two' }));
    now += 1000;
    const [rotated, unknown] = [
      await mint({}, { kid: 'two' }, next.privateKey),
      await mint({}, { kid: 'x' }),
    ];
    await Promise.all(Array.from({ length: 20 }, () => gate.verify(rotated)));
    for (let count = 0; count < 20; count++) await refused(gate.verify(unknown), /signature/);
    expect(fetches).toBe(2);

    keys.shift();
    now += 600_000;
    await refused(gate.verify(await mint()), /signature/);
  });

  test('a provider that is down denies, unless its keys are fresh, and recovers', async () => {
    down = true;
    const gate = authority();
    const outage = { code: 'unreachable', message: expect.stringContaining('--oauth-issuer') };
    await expect(gate.verify(await mint())).rejects.toMatchObject(outage);
    [down, now] = [false, now + 1000];
    await gate.verify(await mint());
    [down, now] = [true, now + 599_000];
    await gate.verify(await mint());
    now += 1000;
    await expect(gate.verify(await mint())).rejects.toMatchObject(outage);
  });

  test('anything else is a refusal', async () => {
    const part = fc
      .jsonValue()
      .map((value) => Buffer.from(JSON.stringify(value)).toString('base64url'));
    const token = fc.oneof(
      fc.string(),
      fc.tuple(part, part, part).map((parts) => parts.join('.')),
    );
    await fc.assert(
      fc.asyncProperty(token, async (text) => void (await refused(verify(text), /./))),
    );
  });

  test.each([
    [{ issuer: 'http://as.test' }, /loopback only/],
    [{ issuer: 'https://as.test/.well-known/openid-configuration' }, /"issuer" value/],
    [{ clients: [] }, /clients/],
    [{ scopes: ['a"b'] }, /scopes/],
  ])('the settings %j are refused at start', (settings, reason) => {
    expect(() => authority(settings)).toThrow(reason);
  });
});
