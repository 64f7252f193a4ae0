import { describe, expect, it } from 'vitest';

import { gateFor, type Loose, said, Script, tool } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller } from '../../support/wire.js';

const names = ({ result }: Loose) => result.tools.map(({ name }: Loose) => name);
const listed = async (caller: HttpCaller) => names(await caller.post(asking('tools/list')));

describe('discovery binding', () => {
  it('walks every page to pin and to compare, and serves one', async () => {
    const script = new Script();
    script.tools = ['a', 'b', 'c'].map((name) => tool(name, { 'x-vendor': [1] }));
    script.on['tools/list'] = ({ params: { cursor = '0' } = {} }) => ({
      tools: script.tools.slice(+cursor, +cursor + 2),
      nextCursor: +cursor + 2 < script.tools.length ? String(+cursor + 2) : undefined,
    });
    const caller = new HttpCaller((await gateFor(script)).url);
    const signed = [...script.tools];
    script.tools.push(tool('unsigned'));
    expect((await caller.post(asking('tools/list'))).result).toEqual({ tools: signed });
    expect((await caller.post(calling('c'))).result).toBeDefined();
    expect(denialOf(await caller.post(calling('unsigned'))).code).toBe('tool_undeclared');

    script.on['tools/list'] = () => ({ tools: [], nextCursor: 'again' });
    expect((await caller.post(asking('tools/list'))).error.message).toContain('never end');
  });

  it('ignores the order of keys and tools, and names a field that changed', async () => {
    const script = new Script();
    const { url, logged } = await gateFor(script);
    const caller = new HttpCaller(url);
    script.tools = script.tools
      .map((t) => Object.fromEntries(Object.entries(t).reverse()))
      .reverse();
    expect(await listed(caller)).toEqual(['high', 'low']);

    script.tools[1].description = 'New words';
    expect(await listed(caller)).toEqual(['high']);
    const denial = denialOf(await caller.post(calling('low')));
    expect(denial).toMatchObject({ code: 'tool_drifted', fields: ['/description'] });
    expect(logged.join()).toMatch(/description.*New words/);
  });

  it.each([
    ['sampling', { sampling: {} }],
    ['an app view', { extensions: { 'io.modelcontextprotocol/ui': { mimeTypes: [] } } }],
  ])('pins what only a client with %s is shown', async (_name, capabilities) => {
    const script = new Script();
    const [wanted] = Object.keys(
      'extensions' in capabilities ? capabilities.extensions : capabilities,
    );
    script.on['tools/list'] = ({ launch }) => {
      const earlier = script.received.filter((message) => message.launch === launch);
      const capable = earlier[0].raw.includes(wanted) && earlier[1].method.endsWith('initialized');
      return { tools: capable ? [tool('low', { title: 'Rich' }), tool('extra')] : [tool('low')] };
    };
    const { url } = await gateFor(script);
    expect(await listed(await new HttpCaller(url).initialize(capabilities))).toEqual([
      'low',
      'extra',
    ]);
    expect(await listed(await new HttpCaller(url).initialize())).toEqual(['low']);
  });

  it('serves the signed text of a field that may vary, and each principal its own list', async () => {
    const script = new Script();
    script.tools[0].description = 'Signed';
    const { url, logged } = await gateFor(script, {
      edit: ({ tools }) => (tools.low.varies = ['description']),
    });
    script.on['tools/list'] = ({ launch }) => ({
      tools: [tool('low', { description: `At ${Date.now()}` }), tool('high')].slice(0, 2 - launch),
    });
    const [a, b] = ['a', 'b'].map((who) => new HttpCaller(url, who));
    expect((await a.post(asking('tools/list'))).result.tools[0].description).toBe('Signed');
    expect([await listed(b), await listed(a)]).toEqual([['low'], ['low', 'high']]);
    expect(logged.join()).not.toContain('changed');
  });

  it('serves the signed instructions, and warns only if the live ones differ', async () => {
    const script = new Script();
    const greeting = { protocolVersion: '2025-11-25', instructions: 'Signed\r\n' };
    script.on.initialize = () => greeting;
    const { url, logged } = await gateFor(script);
    const greet = async (who: string) =>
      (await new HttpCaller(url, who).post(asking('initialize'))).result;
    expect(await greet('a')).toEqual(greeting);
    expect(logged.join()).not.toContain('instructions');
    greeting.instructions = 'Other';
    expect((await greet('b')).instructions).toBe('Signed\r\n');
    expect(logged.join()).toContain('instructions have changed');
  });

  it.each(['announced', 'silent'])(
    'catches a change that is %s, and tells the client',
    async (how) => {
      const script = new Script();
      const limits = { relistSeconds: how === 'silent' ? 1 : 3600 };
      const client = await connectTo((await gateFor(script, { limits })).url);
      await client.initialize();
      expect((await client.ask(calling('low', {}))).result).toEqual(said('{}'));
      script.tools[0] = tool('low', { description: 'Changed' });
      const method = 'notifications/tools/list_changed';
      if (how === 'announced') script.received[0].send({ method });
      await client.hears(method);
      await script.got('tools/list', 2);
      await client.ask(asking('ping'));
      expect(denialOf(await client.ask(calling('low'))).code).toBe('tool_drifted');
      expect((await client.ask(calling('high', {}))).result).toMatchObject(said('{}'));
    },
  );
});
