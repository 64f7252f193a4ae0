import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';

import { execa } from 'execa';
import { beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';

import { lacks, SANDBOX } from '../support/programs.js';
import { FIXTURE, launched, mapped } from '../support/sandbox.js';
import { pythonEnv } from '../support/tools.js';
import { Site } from '../support/workloads.js';

const routing = mapped('a.test');

describe.skipIf(lacks(...SANDBOX, 'openssl', 'python3'))('a pooling HTTP client', () => {
  const site = new Site({ 'server.py': readFileSync(join(FIXTURE, 'httpx_server.py'), 'utf8') });
  const servers: Record<string, Awaited<ReturnType<typeof launched>>> = {};
  let identity: { key: string; cert: string };

  beforeAll(async () => {
    const keys = new Site();
    const [key, cert] = [keys.path('key.pem'), keys.path('cert.pem')];
    const subject = ['-subj', '/CN=a.test', '-addext', 'subjectAltName=DNS:a.test'];
    const kind = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes'];
    await execa('openssl', ['req', '-x509', ...kind, ...subject, '-keyout', key, '-out', cert]);
    identity = { key: readFileSync(key, 'utf8'), cert: readFileSync(cert, 'utf8') };

    const { python } = await pythonEnv('httpx');
    const { workload } = await site.draft([python, 'server.py', identity.cert]);
    servers.httpx = await launched({ workload }, { routing });
    vi.stubEnv('NODE_EXTRA_CA_CERTS', cert);
    servers.fetch = await launched({}, { routing });
    vi.unstubAllEnvs();
  }, 600_000);

  it.each([
    ['fetch', 'http'],
    ['fetch', 'https'],
    ['httpx', 'http'],
    ['httpx', 'https'],
  ])(
    '%s over %s serves tool A 100 times running, and not tool B after it',
    async (name, scheme) => {
      let requests = 0;
      const answer: RequestListener = (_, response) => response.end(`answer ${(requests += 1)}`);
      const web = scheme === 'http' ? createServer(answer) : createSecureServer(identity, answer);
      onTestFinished(() => web.close().closeAllConnections());
      await once(web.listen(0, '127.0.0.1'), 'listening');
      const endpoint = `a.test:${(web.address() as AddressInfo).port}`;
      const call = (open: string[]) =>
        servers[name]!.call('get', { url: `${scheme}://${endpoint}/` }, { open });

      for (let n = 1; n <= 100; n += 1) {
        const honest = { text: `answer ${n}`, contacted: [endpoint], attempts: [] };
        expect(await call([endpoint])).toMatchObject(honest);
      }
      const { text, attempts } = await call([]);
      expect([text, requests]).toEqual([expect.stringMatching(/^failed/), 100]);
      expect(attempts[0]).toMatchObject({ endpoint, verdict: 'violation' });
      expect((await call([endpoint])).text).toBe('answer 101');
    },
  );
});
