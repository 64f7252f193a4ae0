import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { connect } from 'node:tls';

import { execa } from 'execa';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';

import { ownRequest } from '../../../src/core/mcp/acle-meta.js';
import { Deployment, type GateProcess, policy, until } from '../../support/deployment.js';
import { loopback } from '../../support/loopback.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { killTrial } from '../../support/trials.js';

const TRACE = '4bf92f3577b34da6a3ce929d0e0e4736';
const traceparent = `00-${TRACE}-00f067aa0ba902b7-01`;

describe.skipIf(lacks('openssl', ...SANDBOX))('a gate in production', () => {
  let at: Deployment;
  beforeAll(async () => void (at = await Deployment.open()));
  afterAll(() => at?.close());

  describe('with two servers', () => {
    let gate: GateProcess;
    let [open, strict] = ['', ''];
    let receiver: Awaited<ReturnType<typeof loopback>>;
    const servers = (more = {}) => ({
      open: { ...at.server, policy: 'open.yaml' },
      strict: { ...at.server, policy: 'strict.yaml', ...more },
    });
    const openPolicy = (version: number, rest = {}) =>
      at.write(
        'open.yaml',
        policy(version, { audit: { arguments: ['note'], results: ['note'] }, ...rest }),
      );
    const scrape = async () => (await fetch(gate.metrics)).text();

    beforeAll(async () => {
      // A stand-in. The interop tests send spans to a real collector.
      receiver = await loopback(() => [200]);
      openPolicy(1);
      at.write('strict.yaml', { ...policy(1, { tools: { run: { deny: true } } }), id: 'strict' });
      const watching = { metricsListen: 0, otlp: receiver.url, logFormat: 'json' };
      const env = ['env', 'OTEL_EXPORTER_OTLP_HEADERS=x-tenant=ops', 'OTEL_SERVICE_NAME=our-gate'];
      gate = await at.serve(
        { ...watching, shareInstances: true, servers: servers() },
        at.home,
        env,
      );
      [open = '', strict = ''] = gate.urls;
    });

    // The tests below run the same server with no policy.
    afterAll(async () => void (await (await at.serve({}, at.home, [], ['--no-policy'])).stop()));

    test('gives each its own route, policy, audience and sessions', async () => {
      const [lax, held] = [await at.client(open), await at.client(strict)];
      expect((await lax.call('run', { job: 'secret-argument' })).code).toBe('ok');
      expect((await held.call('run', { job: 'denied' })).message).toContain('strict.yaml');
      const lease = await lax.lease('note', { job: 'moved' });
      expect((await held.call('note', { job: 'moved' }, lease)).code).toBe('lease_invalid');

      const greeting = { protocolVersion: lax.link.revision, capabilities: {}, clientInfo: {} };
      await lax.link.request(ownRequest('initialize', greeting));
      const tokenFor = async (url: string) =>
        (await at.must(['token', '--gate', url, '--subject', 'ana'])).token;
      const ping = async (url: string, token: string) => {
        const headers = {
          authorization: `Bearer ${token}`,
          'content-type': 'application/json',
          'mcp-session-id': lax.link.session!,
        };
        const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'ping' });
        return (await fetch(url, { method: 'POST', headers, body })).status;
      };
      const [first, second] = [await tokenFor(open), await tokenFor(strict)];
      const elsewhere = new URL('/mcp', open).href;
      const tries = [
        [open, first],
        [strict, first],
        [strict, second],
        [elsewhere, first],
      ] as const;
      const statuses = await Promise.all(tries.map(([url, token]) => ping(url, token)));
      expect(statuses).toEqual([200, 401, 404, 404]);
    });

    test('logs digests, and arguments and results only where policy asks', async () => {
      await (await at.client(open)).call('note', { job: 'kept' });
      const [kept] = await at.audit({ event: 'call', tool: 'note' });
      const answer = { result: { content: [{ text: 'did kept' }] } };
      expect(kept).toMatchObject({ route: 'open', arguments: { job: 'kept' }, answer });
      expect(JSON.stringify(await at.audit()) + gate.log()).not.toContain('secret-argument');
    });

    test("counts in labels that a caller can't add to, and logs JSON", async () => {
      const { link } = await at.client(open, 'eve\n{"level":"forged"}\x1b[2J');
      const call = await link.request(ownRequest('tools/call', { name: 'invented' }));
      expect(call.error).toMatchObject({ data: { code: 'tool_undeclared' } });
      const text = await scrape();
      expect(text).toContain(
        'acle_calls_total{server="open",tool="run",risk="high",outcome="ok"} 1',
      );
      expect(text).toContain('acle_denials_total{server="open",code="tool_undeclared"} 1');
      expect(text).toContain('acle_http_responses_total{status="401"} 1');
      expect(text).toMatch(/^acle_appraisal_age_seconds{server="open"} \d/m);
      expect(text).not.toMatch(/invented|"eve|"ana"/);

      await until(() => gate.log().includes('invented'));
      const lines = gate
        .log()
        .trimEnd()
        .split('\n')
        .map((line) => JSON.parse(line));
      const denial = { level: 'info', event: 'denial', server: 'open', code: 'tool_undeclared' };
      expect(lines.at(-1)).toMatchObject(denial);
      expect(gate.log()).not.toContain('\x1b');
    });

    test("carries the caller's trace to the server, with a span for each step", async () => {
      const client = await at.client(open);
      const { text } = await client.call('peek', {}, undefined, { _meta: { traceparent } });
      expect(JSON.parse(text).traceparent).toMatch(new RegExp(`^00-${TRACE}-(?!00f067aa)`));
      const steps = ['token', 'lease', 'sender', 'workload', 'discovery', 'bounds', 'state'];
      const sent = () => receiver.requests.map(({ body }) => body).join();
      await until(() => sent().includes('tools/call peek'));
      expect(steps.filter((step) => !sent().includes(`acle.${step}`))).toEqual([]);
      expect(sent()).toContain('our-gate');
      expect(receiver.requests[0]).toMatchObject({ headers: { 'x-tenant': 'ops' } });
      expect(sent()).not.toMatch(/secret-argument|invented/);

      receiver.close();
      expect((await client.call('peek')).code).toBe('ok');
    });

    test('keeps its admin routes off the other listeners, and behind their credential', async () => {
      const status = async (base: string, path: string) =>
        (await fetch(new URL(path, base))).status;
      expect(await status(gate.admin, '/approvals')).toBe(401);
      for (const base of [open, gate.metrics]) {
        const paths = ['/healthz', '/readyz', '/approvals'];
        expect(await Promise.all(paths.map((path) => status(base, path)))).toEqual([200, 200, 404]);
      }
      expect(await status(open, '/metrics')).toBe(404);
    });

    test('on SIGHUP takes a new policy, and keeps the old for any bad file', async () => {
      const client = await at.client(open);
      const code = async () => (await client.call('deploy', { job: 'reloaded' })).code;
      openPolicy(3, { tools: { deploy: { deny: true } } });
      expect(await gate.reload()).toContain('version 3, is in force');
      expect(await code()).toBe('out_of_bounds');

      openPolicy(4, { tools: { depoly: {} } });
      expect(await gate.reload()).toContain('Did you mean');
      openPolicy(2);
      expect(await gate.reload()).toContain('stays in force');
      openPolicy(4);
      expect(await gate.reload({ lisen: 1 })).toMatch(/lisen.*runs on as it was/);
      expect(await gate.reload({ listen: 1 })).toContain('Only a restart can change listen');
      expect(await code()).toBe('out_of_bounds');
      expect(await gate.reload({ servers: servers({ manifest: 'gone.json' }) })).toContain(
        'gone.json',
      );
      expect((await (await at.client(strict)).call('peek')).code).toBe('ok');
      expect(await scrape()).toContain('acle_reloads_total{outcome="failed"} 5');
      expect(await at.audit({ event: 'reload', outcome: 'failed' })).toHaveLength(5);
    });

    test('on SIGHUP replaces a changed server, whose calls finish, and removes one', async () => {
      const client = await at.client(strict);
      const call = client.call('deploy', { job: 'across', until: 'reloaded' });
      await until(() => at.ran().includes('across'));
      await gate.reload({ servers: { strict: servers({ policy: 'open.yaml' }).strict } });
      expect((await client.call('run', { job: 'allowed now' })).code).toBe('ok');
      expect((await fetch(`${open}/keys`)).status).toBe(404);
      const taken = (await at.audit({ event: 'policy' })).at(-1);
      expect(taken).toMatchObject({ route: 'strict', version: 4 });
      const launched = (await at.audit({ event: 'launch' })).at(-1);
      expect(launched.policy.digest).toBe(taken.digest);
      at.release('reloaded');
      expect((await call).code).toBe('ok');

      await at.sign((manifest) => (manifest.version = '1.1.0'));
      expect(await gate.reload()).toContain('1.1.0 runs on its new terms');
      expect((await client.call('run', { job: 'new manifest' })).code).toBe('ok');
    });

    test('on SIGTERM finishes its calls, takes no more, and closes its log', async () => {
      const call = (await at.client(strict)).call('run', { job: 'last', until: 'stopping' });
      const late = await at.client(strict);
      await until(() => at.ran().includes('last'));
      const stopped = gate.stop();
      await until(() => gate.log().includes('Draining'));
      expect(await late.call('peek')).toMatchObject({ code: 'unreachable', ran: false });
      const readiness = await fetch(new URL('/readyz', gate.metrics));
      expect([readiness.status, await readiness.json()]).toMatchObject([
        503,
        { failing: ['serving'] },
      ]);
      at.release('stopping');
      expect([(await call).code, await stopped]).toEqual(['ok', 0]);
      expect(await at.must(['audit', 'verify'])).toMatchObject({ unknown: 0, unsigned: 0 });
    });
  });

  test("a server can't change its neighbour's policy, nor read the gate's secrets", async () => {
    const neighbour = { ...at.server, policy: at.write('jobs/policy.yaml', policy(9)) };
    const gate = await at.serve({ servers: { first: at.server, neighbour } }, at.newHome());
    const client = await at.client(gate.url);
    const erase = async (name: string) => (await client.call('erase', { name })).code;
    expect([await erase('policy.yaml'), await erase('other')]).toEqual(['tool_error', 'ok']);
    const holding = { ...neighbour, secretFiles: { KEY: at.write('jobs/key', 'a secret') } };
    const log = await gate.reload({ servers: { first: at.server, neighbour: holding } });
    expect(log).toMatch(/could read .*jobs\/key.* first runs on as it was/);
    await gate.stop();
  });

  test('serves TLS, renews the certificate on SIGHUP, and keeps it over a bad one', async () => {
    const certify = (name: string) => {
      const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes'];
      const names = ['-subj', `/CN=${name}`, '-addext', 'subjectAltName=IP:127.0.0.1'];
      const files = ['-keyout', 'tls.key', '-out', 'tls.pem'];
      return execa('openssl', ['req', '-x509', ...key, ...names, ...files], { cwd: at.folder });
    };
    await certify('first');
    const gate = await at.serve({ tls: { cert: 'tls.pem', key: 'tls.key' } });
    const trusting = ['env', `NODE_EXTRA_CA_CERTS=${at.path('tls.pem')}`];
    const invoke = ['invoke', 'run', '--args', '{"job":"tls"}', '--gate', gate.url];
    expect((await at.run(invoke, at.home, trusting)).stdout).toBe('did tls');

    await certify('second');
    const ca = readFileSync(at.path('tls.pem'));
    await gate.reload();
    at.write('tls.key', 'no key');
    expect(await gate.reload()).toContain('not a PEM certificate and its key');
    const socket = connect({ host: '127.0.0.1', port: Number(new URL(gate.url).port), ca });
    await new Promise((yes, no) => socket.on('secureConnect', yes).on('error', no));
    expect(socket.getPeerCertificate().subject.CN).toBe('second');
    socket.destroy();
    expect(await gate.stop()).toBe(0);
  });

  test('a full disk denies with that cause and spends nothing, until there is room', async () => {
    const home = at.newHome();
    const small = ['bwrap', '--die-with-parent', '--dev-bind', '/', '/', '--size', `${2 ** 17}`];
    const terms = policy(1, { tools: { deploy: { budget: { calls: 1, per: '1h' } } } });
    const settings = { unconfined: true, policy: at.write('budget.yaml', terms) };
    const gate = await at.serve(settings, home, [...small, '--tmpfs', join(home, 'audit')]);
    const [listing = ''] = readdirSync(join(home, 'gates'));
    const { pid } = JSON.parse(readFileSync(join(home, 'gates', listing), 'utf8'));
    const filler = `/proc/${pid}/root${home}/audit/filler`;
    expect(() => writeFileSync(filler, Buffer.alloc(2 ** 18))).toThrow('ENOSPC');

    const client = await at.client(gate.url);
    let jobs = 0;
    // The file's last page has room for a few more entries.
    await until(
      async () => (await client.call('run', { job: `disk ${(jobs += 1)}` })).ran === false,
    );
    const full = {
      code: 'unreachable',
      ran: false,
      message: expect.stringContaining('disk is full'),
    };
    expect(await client.call('deploy', { job: 'no room' })).toMatchObject(full);
    expect(at.ran()).not.toContain(`disk ${jobs}`);
    const readiness = async () => (await fetch(new URL('/readyz', gate.url))).json();
    expect(await readiness()).toMatchObject({ failing: ['audit'] });

    rmSync(filler);
    await until(async () => (await readiness()).ok);
    expect((await client.call('deploy', { job: 'room' })).code).toBe('ok');
    await at.must(['audit', 'verify', '--dir', join(filler, '..')], home);
    await gate.stop('SIGKILL');
  });

  test('after each kill under load the log verifies and holds every call that ran', async () => {
    const found = await killTrial(at, 2);
    expect(found.acknowledged).toBeGreaterThan(0);
    expect(found.failed).toEqual([]);
  });
});
