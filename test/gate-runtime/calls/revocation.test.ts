import { describe, expect, it } from 'vitest';

import { openEmbeddedLedger } from '../../../src/core/ledger/embedded.js';
import { User } from '../../support/cli.js';
import { gateFor, home, said, Script, until } from '../../support/script.js';
import { calling, connectTo, denialOf } from '../../support/wire.js';

async function running(shareInstances: boolean) {
  const script = new Script().hold();
  const gate = await gateFor(script, { shareInstances });
  const calls = [];
  for (const subject of ['ana', 'bo']) {
    const client = await connectTo(gate.url, { identity: { subject } });
    const answer = client.ask(calling('high'));
    calls.push({ answer, received: await script.got('tools/call', calls.length + 1) });
  }
  return { script, gate, ana: calls[0], bo: calls[1] };
}

describe("revoking a subject's leases", () => {
  it('ends its running call and its instance, and says how to keep it out', async () => {
    const { gate, ana, bo } = await running(false);
    const revoke = ['lease', 'revoke', '--subject', 'ana', '--gate', gate.url];
    const { stderr } = await new User().run(revoke, { env: { ACLE_HOME: home.root } });
    expect(stderr).toContain('- { deny: true, when: { subject: "ana" } }');
    const receipt = expect.any(String);
    expect(denialOf(await ana.answer)).toMatchObject({ code: 'lease_revoked', ran: true, receipt });
    await until(() => gate.servers[0].pool.instances().length === 1);
    bo.received.reply(said('done'));
    expect((await bo.answer).result).toMatchObject(said('done'));
  });

  it('from another process cancels its call, and leaves a shared instance to the others', async () => {
    const { script, gate, ana, bo } = await running(true);
    const ledger = await openEmbeddedLedger(home, Date.now);
    await ledger.revoke(gate.manifest.name, { subject: 'ana' }).finally(() => ledger.close());
    expect(denialOf(await ana.answer)).toMatchObject({ code: 'lease_revoked' });
    expect((await script.got('notifications/cancelled')).params.requestId).toBe(ana.received.id);
    bo.received.reply(said('done'));
    expect((await bo.answer).result).toMatchObject(said('done'));
  });
});
