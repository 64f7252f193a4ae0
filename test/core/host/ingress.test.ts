import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';

import { expect, onTestFinished, test } from 'vitest';

import { User } from '../../support/cli.js';

test('a gate that is down behind an ingress is not called a wrong URL', async () => {
  const ingress = createServer((_, out) => out.writeHead(502).end('<html>')).listen(0, '127.0.0.1');
  onTestFinished(() => void ingress.close());
  await once(ingress, 'listening');
  const gate = `http://127.0.0.1:${(ingress.address() as AddressInfo).port}/team/mcp`;
  expect(await new User().json(['invoke', 'echo', '--gate', gate])).toMatchObject({
    code: 'unreachable',
    message: expect.stringContaining('HTTP 502. A proxy in front of it got no answer'),
  });
});
