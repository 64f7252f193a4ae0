import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { request } from 'node:https';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import tls, { type ConnectionOptions, type TLSSocket } from 'node:tls';

import { afterEach, describe, expect, it, onTestFinished, vi } from 'vitest';

import { Authority } from '../../../../gate-runtime/guards/inspect/authority.js';
import { inspectedDesk, PLACEHOLDER, PUBLIC, VALUE } from '../../../support/desk.js';
import { standIn } from '../../../support/stand-in.js';

const { api, gate, doorOf, detour } = await inspectedDesk();
const [trusted, stranger] = [await Authority.create(), await Authority.create()];
const NAME = 'api.desk.test';

afterEach(() => void (vi.restoreAllMocks(), vi.unstubAllEnvs(), vi.useRealTimers()));

describe('the real server', () => {
  /** Node reads NODE_EXTRA_CA_CERTS only at its start, so this adds the root in its stead. */
  function trust(ca: string) {
    const { createSecureContext } = tls;
    vi.spyOn(tls, 'createSecureContext').mockImplementation((it) =>
      createSecureContext({ ca, ...it }),
    );
  }

  it.each([
    ['its own name', NAME, trusted, undefined],
    ['another name', 'other.test', trusted, /ERR_TLS_CERT_ALTNAME_INVALID/],
    ['an unknown authority', NAME, stranger, /UNABLE_TO_VERIFY_LEAF.*NODE_EXTRA_CA_CERTS/],
  ])('gets the secret only if its certificate verifies: %s', async (_, name, authority, code) => {
    const site = await standIn(name, authority);
    onTestFinished(site.close);
    trust(trusted.pem);
    vi.stubEnv('NODE_TLS_REJECT_UNAUTHORIZED', '0');
    vi.spyOn(process, 'emitWarning').mockReturnValue();
    const { call } = gate.begin('relay');
    const door = await detour(PUBLIC, site.endpoint.split(':')[1]!);
    const headers = { host: NAME, authorization: PLACEHOLDER };
    // The name in the workload's hello must decide nothing.
    const to = { ...doorOf(door), servername: 'other.test', agent: false };
    const [reply] = await once(request({ ...to, headers }).end(), 'response');
    expect([reply.statusCode, site.heard, gate.refusals]).toMatchObject(
      code ? [502, [], []] : [200, [{ headers: { authorization: VALUE } }], []],
    );
    expect(door.failures.map(String)).toEqual(code ? [expect.stringMatching(code)] : []);
    expect(call.observed.secrets).toEqual(code ? [] : ['KEY']);
  });
});

describe("the gate's end of TLS", () => {
  async function handshake(options: ConnectionOptions): Promise<TLSSocket> {
    const socket = tls.connect({ ca: gate.ca, ...options });
    onTestFinished(() => void socket.destroy());
    return once(socket, 'secureConnect').then(() => socket);
  }

  it('has a certificate for that endpoint alone, which lasts a day and signs nothing', async () => {
    const door = doorOf(await detour(PUBLIC, ''));
    const site = (await handshake({ ...door, servername: NAME })).getPeerX509Certificate()!;
    const hoursLeft = Math.round((Date.parse(site.validTo) - Date.now()) / 3_600_000);
    expect([site.subjectAltName, site.ca, hoursLeft]).toEqual([`DNS:${NAME}`, false, 24]);
    expect(Date.parse(new X509Certificate(gate.ca).validTo) - Date.now()).toBeGreaterThan(
      365 * 86_400_000,
    );
    await expect(handshake({ ...door, servername: 'other.test' })).rejects.toThrow('altnames');
  });

  it('speaks only HTTP/1, also at an address', async () => {
    const socket = await handshake({ ...doorOf(api), ALPNProtocols: ['h2', 'http/1.1'] });
    expect([socket.alpnProtocol, gate.warnings]).toEqual(['http/1.1', []]);
    await expect(handshake({ ...doorOf(api), ALPNProtocols: ['h2'] })).rejects.toThrow();
    await expect.poll(() => gate.warnings.join()).toContain('needs HTTP/1');
  });

  it("is trusted through no other instance's authority", async () => {
    await expect(handshake({ ...doorOf(api), ca: stranger.pem })).rejects.toThrow('verify');
  });

  it('has an authority whose key cannot be exported', async () => {
    expect((await Authority.create())['keys'].privateKey.extractable).toBe(false);
  });

  it('renews a certificate halfway through its day, however often it is used', async () => {
    const [authority, start] = [await Authority.create(), performance.now()];
    const contexts: unknown[] = [];
    for (const hours of [0, 11, 13]) {
      vi.spyOn(performance, 'now').mockReturnValue(start + hours * 3_600_000);
      contexts.push(await authority.contextFor(NAME));
      // The cache reads its clock at most once a millisecond.
      await sleep(5);
    }
    expect(contexts.map((it) => it === contexts[0])).toEqual([true, true, false]);
  });

  it('hangs up on a client that waits to be greeted, and not on one that has spoken', async () => {
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
    const silent = connect(doorOf(api)).resume();
    await once(silent, 'connect');
    const spoken = await handshake(doorOf(api));
    vi.runAllTimers();
    await once(silent, 'close');
    expect(gate.warnings.join()).toContain('nothing was sent');
    spoken.write('GET / HTTP/1.1\r\nHost: other.test\r\n\r\n');
    expect(await text(spoken)).toContain('403 Forbidden');
  });
});
