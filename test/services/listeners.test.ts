import { once } from 'node:events';
import { connect } from 'node:net';
import { text } from 'node:stream/consumers';

import { expect, it, onTestFinished } from 'vitest';

import { silentLog } from '../../src/core/errors/log.js';
import { ANY_LOOPBACK_PORT } from '../../src/core/http/listen.js';
import { DEFAULT_LIMITS } from '../../src/core/mcp/limits.js';
import { serveRegistry } from '../../src/services/registry/server.js';
import { listenFor } from '../../src/services/signed-api/server.js';

/* The routes are stand-ins, since only the listeners are tested. */
const services = {
  'a Verifier or an Issuer': () =>
    listenFor({ handle: (_request, out) => out.end() }, ANY_LOOPBACK_PORT, undefined),
  'a registry': () => serveRegistry({}, {}, ANY_LOOPBACK_PORT, silentLog),
};

it.each(Object.entries(services))(
  '%s at its limit turns a silent connection away, and serves a caller',
  async (_name, start) => {
    const { connections } = DEFAULT_LIMITS;
    DEFAULT_LIMITS.connections = 1;
    onTestFinished(() => void (DEFAULT_LIMITS.connections = connections));
    const { url, close } = await start();
    onTestFinished(close);
    const silent = connect(Number(new URL(url).port), '127.0.0.1');
    await once(silent, 'connect');
    expect((await fetch(`${url}/acle/v1`)).status).toBe(200);
    expect(await text(silent)).toMatch(/^HTTP\/1.1 503.*limit_exceeded/s);
  },
);
