import { once } from 'node:events';
import type { Socket } from 'node:net';

import { beforeEach, describe, expect, it } from 'vitest';

import { inspectedDesk } from '../../../support/desk.js';

const { api, other, gate, answerWith, open, send } = await inspectedDesk();

describe('a connection to an inspected endpoint', () => {
  /** For each request, the real server's end of the gate's connection. */
  let sockets: Socket[];
  beforeEach(() => {
    sockets = [];
    answerWith(({ socket }) => (sockets.push(socket!), [200]));
  });

  it('is kept, and made anew once the real server has ended it', async () => {
    await send(api, 'GET /open');
    await send(api, 'GET /open');
    await once(sockets[0]!.end(), 'close');
    expect((await send(api, 'GET /open')).status).toBe(200);
    expect(sockets.map((it) => it === sockets[0])).toEqual([true, true, false]);
  });

  it("ends with the server's own", async () => {
    const outgoing = open(api, 'GET /open').end();
    const [reply] = await once(outgoing, 'response');
    await once(reply.resume(), 'end');
    outgoing.socket!.destroy();
    await once(sockets[0]!.setTimeout(0), 'end');
    expect(gate.warnings).toEqual([]);
  });

  it('counts as a contact of each call that uses it', async () => {
    const contacted = [];
    for (const isUsed of [true, false, true]) {
      const { end } = gate.begin('relay');
      if (isUsed) await send(other, 'GET /');
      contacted.push((await end()).contacted);
    }
    expect(contacted).toEqual([[other.endpoint], [], [other.endpoint]]);
    expect(sockets[1]).toBe(sockets[0]);
  });

  it('fails its request if it closes while the ledger is charged', async () => {
    await send(api, 'GET /open');
    async function charge() {
      await once(sockets[0]!.end(), 'close');
      // By the end of another exchange, the gate has seen its side close.
      await send(other, 'GET /');
    }
    gate.begin('comment', { issue: 17 }, { charge });
    const status = send(api, 'POST /issues/17/comments').then(
      (it) => it.status,
      (error) => error.code,
    );
    expect([await status, api.requests.length]).toEqual([502, 1]);
  });
});
