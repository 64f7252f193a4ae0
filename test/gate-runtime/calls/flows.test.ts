import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it, onTestFinished, vi } from 'vitest';

import { Marks } from '../../../src/core/flows/marks.js';
import { ANYWHERE, closing } from '../../../src/core/flows/rules.js';
import { openEmbeddedLedger } from '../../../src/core/ledger/embedded.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import type { Flow } from '../../../src/core/policy/format.js';
import { scratch } from '../../support/cli.js';
import { policyOf } from '../../support/policy.js';
import { gateFor, home, type Loose, said, Script, tool, until } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller } from '../../support/wire.js';

const HOUR = 3_600_000;
const BOTH: Flow = { after: { data: '*', untrusted: true }, only: [] };
const codeOf = (answer: Loose) => denialOf(answer)?.code ?? 'ok';

describe('a flow', () => {
  const marks = [
    { label: 'data:pii', server: 'crm', by: 'get', at: 0 },
    { label: 'untrusted', server: 'web', by: 'fetch', at: HOUR },
  ];
  const [mail, crm] = ['mail.test:443', 'crm.test:443'];

  it.each<[Partial<Flow>, string[], boolean, number, string | undefined]>([
    [{}, [mail], false, 2, mail],
    [{}, [], false, 2, undefined],
    [{}, [mail], false, 8, undefined],
    [{ for: '9h' }, [mail], false, 8, mail],
    [{ after: { untrusted: true } }, [mail], false, 8, mail],
    [{ after: { data: 'health' } }, [mail], false, 2, undefined],
    [{ after: { data: ['pii', 'health'] } }, [mail], false, 2, undefined],
    [{ only: [crm] }, [crm], false, 2, undefined],
    [{ only: [crm] }, [crm, mail], false, 2, mail],
    [{ only: ['*:443'] }, [ANYWHERE], false, 2, ANYWHERE],
    [{}, [mail], true, 2, mail],
    [{ except: 'reads' }, [mail], true, 2, undefined],
    [{ except: 'reads' }, [mail], false, 2, mail],
    [{ except: 'reads' }, ['*.mail.test:443'], true, 2, '*.mail.test:443'],
    [{ except: 'reads' }, [ANYWHERE], true, 2, ANYWHERE],
  ])('%j, for %j (a read: %s) after %i h, closes %s', (more, reach, isRead, hours, closed) => {
    const found = closing([{ ...BOTH, ...more }], marks, { reach, isRead }, hours * HOUR);
    expect(found[0]?.endpoint).toBe(closed);
  });

  it.each([
    ['{ after: {}, only: [] }', /Name a mark/],
    ['{ after: { data: a }, only: [x.test] }', /no port/],
    ['{ after: { data: a }, only: [], for: 31d }', /from 1s to 30d/],
  ])('%s is refused', (flow, message) =>
    expect(policyOf(`flows: [${flow}]`, 'host')).rejects.toThrow(message),
  );
});

/** A server that shows private data and strangers' text, and another that only sends. */
async function twoServers(sender: Loose = {}) {
  const [source, mail] = [new Script(), new Script()];
  source.tools = [tool('private'), tool('page'), tool('plain')];
  source.on['resources/read'] = () => ({ contents: [] });
  source.on['resources/list'] = () => ({ resources: [] });
  mail.on['resources/read'] = () => ({ contents: [] });
  const edit = ({ tools }: Manifest) => void (tools.private!.data = ['pii']);
  const rules = { tools: { page: { untrusted: true } } };
  const gates = {
    source: await gateFor(source, { edit, rules }),
    mail: await gateFor(mail, sender),
  };
  return { source, mail, gates };
}

describe("a provider's flows", () => {
  async function callers(flow: Partial<Flow> = {}) {
    const { gates, ...scripts } = await twoServers({ rules: { flows: [{ ...BOTH, ...flow }] } });
    const subject = crypto.randomUUID();
    const [reader, sender] = [gates.source, gates.mail].map(
      ({ url }) => new HttpCaller(url, subject),
    );
    const send = async () => codeOf(await sender!.post(calling('low')));
    return { ...scripts, gates, subject, reader: reader!, sender: sender!, send };
  }

  it('hold one principal across servers and restarts, until a person clears the marks', async () => {
    const { gates, subject, reader, sender, send, mail } = await callers();
    for (const name of ['plain', 'private']) await reader.post(calling(name));
    expect(await send()).toBe('ok');
    await reader.post(calling('page'));
    const { error } = await sender.post(calling('low'));
    expect(error.message).toMatch(/untrusted text through "page".*pii data through "private"/);
    expect(error.data).toMatchObject({ code: 'data_flow_violation', ran: false });
    expect(codeOf(await sender.post(asking('resources/read', { uri: 'x:y' })))).toBe(
      'data_flow_violation',
    );
    expect(codeOf(await new HttpCaller(gates.mail.url, 'another').post(calling('low')))).toBe('ok');
    expect(mail.all('tools/call')).toHaveLength(2);

    await gates.mail.close();
    await gates.mail.startAgain();
    expect(await vi.waitFor(send)).toBe('data_flow_violation');
    const ledger = await openEmbeddedLedger(home, Date.now);
    onTestFinished(() => ledger.close());
    await (await Marks.ofEveryAgent(ledger)).find(({ agent }) => agent.includes(subject))!.clear();
    expect(await send()).toBe('ok');
    await reader.post(asking('resources/list'));
    expect(await send()).toBe('ok');
    await reader.post(asking('resources/read', { uri: 'x:y' }));
    expect(await send()).toBe('data_flow_violation');
  });

  it('mark before a call has ended, and for a message outside any call', async () => {
    const { source, reader, send } = await callers({ after: { data: 'pii' } });
    source.hold();
    reader.begin(calling('private'));
    await source.got('tools/call');
    expect(await send()).toBe('data_flow_violation');

    const other = await callers({ after: { untrusted: true } });
    const stream = (await other.reader.initialize()).begin(undefined, {
      accept: 'text/event-stream',
    });
    await other.reader.post(calling('plain'));
    expect(await other.send()).toBe('ok');
    const note = { method: 'notifications/message', params: { level: 'info', data: 'words' } };
    await until(
      () => (other.source.all('tools/call')[0]!.send(note), stream.seen.text.includes('words')),
    );
    expect(await other.send()).toBe('data_flow_violation');
  });

  it('withhold what the ledger cannot mark', async () => {
    const { gates, source, reader } = await callers();
    const { ledger } = gates.source.servers[0].trust;
    const raise = vi.spyOn(ledger, 'raiseMarks').mockRejectedValue(new Error('full'));
    expect(denialOf(await reader.post(calling('private')))).toMatchObject({
      code: 'unreachable',
      ran: false,
    });
    expect(codeOf(await reader.post(asking('resources/read', { uri: 'x:y' })))).toBe('unreachable');
    expect(codeOf(await reader.post(calling('plain')))).toBe('ok');
    raise.mockResolvedValueOnce();
    source.on['tools/call'] = () => said('the record');
    const answer = await reader.post(calling('private'));
    expect([denialOf(answer).ran, answer.text.includes('the record')]).toEqual([true, false]);
  });

  it('ask an administrator, whose yes is for one call', async () => {
    const { gates, subject, reader, send, mail } = await callers({ else: 'ask' });
    await reader.post(asking('resources/read', { uri: 'x:y' }));
    expect(await send()).toBe('lease_required');
    const client = await connectTo(gates.mail.url, { identity: { subject } });
    await client.initialize();
    const { approvals } = gates.mail.servers[0];
    const answers = [client.ask(calling('low', { n: 1 })), client.ask(calling('low', { n: 1 }))];
    const waiting = await until(
      () => approvals.waitingHere().length === 2 && approvals.waitingHere(),
    );
    expect(waiting[0]).toMatchObject({
      arguments: { n: 1 },
      rule: expect.stringContaining('resources/read'),
    });
    await Promise.all(
      waiting.map(({ id }, at) => approvals.decide(id, at ? 'denied' : 'approved')),
    );
    expect((await Promise.all(answers)).map(codeOf).sort()).toEqual(['approval_required', 'ok']);
    expect([await send(), mail.all('tools/call').length]).toEqual(['lease_required', 1]);
  });
});

describe("a Host's flows", () => {
  async function editor(document: Loose, agent = crypto.randomUUID()) {
    const { gates, mail } = await twoServers();
    const policy = join(scratch(), 'host.yaml');
    writeFileSync(policy, JSON.stringify({ format: 1, id: 'h', version: 1, ...document }));
    const flows = { agent: JSON.stringify(['named', agent]) };
    const hosts = [
      connectTo(gates.source.url, { flows }),
      connectTo(gates.mail.url, { flows, policy }),
    ];
    const [reader, sender] = await Promise.all(hosts);
    for (const each of [reader!, sender!]) await each.initialize({ elicitation: {} });
    const questions = () => sender!.heard.filter(({ method }) => method === 'elicitation/create');
    async function send(...answers: Loose[]) {
      const before = questions().length;
      const sent = Array.from({ length: answers.length || 1 }, () => sender!.ask(calling('low')));
      for (const [at, content] of answers.entries()) {
        const { id } = await until(() => questions()[before + at]);
        sender!.send({ id, result: { action: 'accept', content } });
      }
      return (await Promise.all(sent)).map(codeOf).sort().join();
    }
    return { reader: reader!, send, questions, mail };
  }
  const ASK = { flows: [{ after: { data: 'pii' }, only: [], else: 'ask' }] };

  it("ask for each of an agent's calls, and hold a yes for the server until there is a new mark", async () => {
    const { reader, send, questions, mail } = await editor(ASK);
    expect(await send()).toBe('ok');
    await reader.ask(calling('private'));
    expect(await send({ approve: true }, { approve: false })).toBe('approval_required,ok');
    expect(questions()[0]!.params.message).toContain('pii data through "private"');
    expect(await send({ approve: true, server: true })).toBe('ok');
    expect([await send(), questions().length, mail.all('tools/call').length]).toEqual(['ok', 3, 4]);
    await reader.ask(asking('resources/read', { uri: 'x:y' }));
    expect(await send({ approve: false })).toBe('approval_required');
    expect(await (await editor(ASK)).send()).toBe('ok');
  });

  it('never extend a yes to a server that sets untrusted', async () => {
    const { reader, send, questions } = await editor({
      ...ASK,
      tools: { low: { untrusted: true } },
    });
    await reader.ask(calling('private'));
    expect(await send({ approve: true, server: true })).toBe('ok');
    expect(questions()[0]!.params.requestedSchema.properties).not.toHaveProperty('server');
    expect(await send({ approve: false })).toBe('approval_required');
  });
});
