import { once } from 'node:events';
import { cpSync, readFileSync } from 'node:fs';
import { createServer, type RequestListener, type Server } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';

import { execa } from 'execa';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';

import { scratch } from '../support/cli.js';
import { Operator } from '../support/operator.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { FIXTURE } from '../support/sandbox.js';
import { pythonEnv } from '../support/tools.js';

const COMMANDS = {
  fetch: async () => ['node', 'code/server.mjs'],
  httpx: async () => [(await pythonEnv('httpx')).python, 'code/httpx_server.py'],
};

describe.skipIf(lacks(...SANDBOX, 'openssl', 'python3'))('behind acle gate serve', () => {
  const [key, cert] = [join(scratch(), 'key.pem'), join(scratch(), 'cert.pem')];
  const sites: Record<string, Server> = {};
  const endpointOf = (scheme: string) => `a.test:${(sites[scheme]!.address() as AddressInfo).port}`;
  let requests = 0;

  beforeAll(async () => {
    const subject = ['-subj', '/CN=a.test', '-addext', 'subjectAltName=DNS:a.test'];
    const kind = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes'];
    await execa('openssl', ['req', '-x509', ...kind, ...subject, '-keyout', key, '-out', cert]);
    const answer: RequestListener = (_, response) => response.end(`answer ${(requests += 1)}`);
    sites.http = createServer(answer);
    sites.https = createSecureServer({ key: readFileSync(key), cert: readFileSync(cert) }, answer);
    for (const site of Object.values(sites)) await once(site.listen(0, '127.0.0.1'), 'listening');
  });
  afterAll(() => Object.values(sites).forEach((site) => site.close().closeAllConnections()));

  describe.each(Object.entries(COMMANDS))('%s, which pools its connections,', (_, command) => {
    let gate: Awaited<ReturnType<Operator['serve']>>;

    beforeAll(async () => {
      const operator = new Operator();
      Object.assign(operator.env, { NODE_EXTRA_CA_CERTS: cert, SSL_CERT_FILE: cert });
      cpSync(FIXTURE, operator.path('code'), { recursive: true });
      await operator.draft(await command());
      await operator.sign(({ tools }) => (tools.a.endpoints = Object.keys(sites).map(endpointOf)));
      gate = await operator.serve('--resolve', 'a.test=127.0.0.1');
    }, 600_000);

    it.each(['http', 'https'])('serves tool A 100 times over %s, and not B', async (scheme) => {
      const endpoint = endpointOf(scheme);
      const call = (tool: string) =>
        gate.call(tool, { action: 'get', url: `${scheme}://${endpoint}/` });
      requests = 0;
      for (let n = 1; n <= 100; n += 1) {
        const egress = { contacted: [endpoint], attempts: [] };
        expect(await call('a')).toMatchObject({ text: `answer ${n}`, receipt: { egress } });
      }
      const { code, receipt } = await call('b');
      expect([code, requests]).toEqual(['egress_undeclared', 100]);
      expect(receipt.egress.attempts[0]).toMatchObject({ endpoint, verdict: 'violation' });
      expect((await call('a')).text).toBe('answer 101');
    });
  });
});
