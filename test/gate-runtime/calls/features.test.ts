import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { readAudit } from '../../../gate-runtime/audit/history.js';
import { scratch } from '../../support/cli.js';
import { gateFor, home, type Loose, Script } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller } from '../../support/wire.js';

const ref = { type: 'ref/prompt', name: 'sum' };
const REQUESTS = {
  'resources/read': { uri: 'db://app:pw@records/42?key=hidden' },
  'resources/subscribe': { uri: 'db://records/42' },
  'prompts/get': { name: 'sum' },
  'completion/complete': { ref, argument: { name: 'id', value: '' } },
  'vendor/dump': {},
};

function server() {
  const script = new Script();
  const { initialize } = script.on;
  const capabilities = { tools: {}, prompts: {}, resources: {} };
  script.on.initialize = (received) => ({ ...initialize(received), capabilities });
  script.on['prompts/list'] = () => ({ prompts: [{ name: 'sum' }] });
  script.on['resources/list'] = () => ({ resources: [{ uri: 'db://records/42', name: '42' }] });
  script.on['resources/templates/list'] = () => ({ resourceTemplates: [] });
  for (const method of Object.keys(REQUESTS)) script.on[method] = () => ({ data: 'private' });
  return script;
}

const gateWith = (script: Script, rule: Loose) =>
  gateFor(script, {
    rules: { rules: [{ deny: true, ...rule }], methods: ['vendor/dump'] },
    edit: ({ tools }) => void (tools.high.data = ['pii']),
  });

describe('a deny rule', () => {
  it('covers resources, prompts, completions and named methods, which are all logged', async () => {
    const script = server();
    const gate = await gateWith(script, { when: { subject: 'bo' } });
    const [ana, bo] = ['ana', 'bo'].map((subject) => new HttpCaller(gate.url, subject));
    for (const [method, params] of Object.entries(REQUESTS)) {
      const refused = denialOf(await bo.post(asking(method, params)));
      expect(refused).toMatchObject({ code: 'out_of_bounds', ran: false });
      expect(script.all(method)).toEqual([]);
      expect((await ana.post(asking(method, params))).result).toEqual({ data: 'private' });
    }
    for (const kind of ['resources', 'prompts']) {
      expect((await bo.post(asking(`${kind}/list`))).result[kind]).toEqual([]);
      expect((await ana.post(asking(`${kind}/list`))).result[kind]).toHaveLength(1);
    }
    expect((await bo.post(asking('ping'))).result).toEqual({});

    await gate.close();
    const logged = [];
    for await (const it of readAudit(home)) if (it.server === gate.manifest.name) logged.push(it);
    for (const [event, subject] of Object.entries({ access: 'ana', denial: 'bo' })) {
      const entries = logged.filter((it) => it.event === event);
      expect(entries).toMatchObject(Object.keys(REQUESTS).map((method) => ({ subject, method })));
      expect(entries.map((it) => it.uri ?? it.prompt)).toEqual([
        ...['db://records/42', 'db://records/42', 'sum', 'sum', undefined],
      ]);
    }
  });

  it.each([
    [{ unless: { group: 'staff' } }, true],
    [{ unless: { tool: 'low' } }, true],
    [{ when: { data: 'pii' } }, true],
    [{ unless: { data: 'pii' } }, true],
    [{ when: { operation: 'read' } }, true],
    [{ when: { feature: 'resources' } }, true],
    [{ unless: { subject: 'local' } }, false],
    [{ unless: { operation: 'read' } }, false],
    [{ when: { tool: 'high' } }, false],
    [{ when: { risk: 'high' } }, false],
    [{ when: { feature: 'prompts' } }, false],
    [{ when: { feature: 'tools' }, unless: { tool: 'low' } }, false],
  ])('%j denies a resource: %s', async (rule, denies) => {
    const caller = new HttpCaller((await gateWith(server(), rule)).url);
    const answer = await caller.post(asking('resources/read', { uri: 'a:b' }));
    expect(denialOf(answer)?.code).toBe(denies ? 'out_of_bounds' : undefined);
  });

  it("of a Host's own policy covers them too, and one on resources leaves tools alone", async () => {
    const policy = join(scratch(), 'host.yaml');
    const rules = [{ deny: true, when: { feature: 'resources' } }];
    writeFileSync(policy, JSON.stringify({ format: 1, id: 'h', version: 1, rules }));
    const client = await connectTo((await gateFor(server())).url, { policy });
    const refused = await client.ask(asking('resources/read', { uri: 'a:b' }));
    expect(denialOf(refused).code).toBe('out_of_bounds');
    expect((await client.ask(asking('prompts/get', ref))).result).toEqual({ data: 'private' });
    expect(denialOf(await client.ask(calling('low')))).toBeUndefined();
  });
});
