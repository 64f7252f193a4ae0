import fc from 'fast-check';
import { describe, expect, it } from 'vitest';

import { credentialsIn, Redactor } from '../../../gate-runtime/upstream/redactor.js';
import { loopback } from '../../support/loopback.js';
import { gateFor, said, Script, tool } from '../../support/script.js';
import { asking, calling, connectTo, denialOf, HttpCaller } from '../../support/wire.js';

const KEY = 'k3y/w1th+odd"chars';
const redactor = (named = {}, words: string[] = []) =>
  new Redactor(credentialsIn({ named, words }));

describe("a server's credentials", () => {
  it.each([
    [{ FX_API_KEY: 'made-up-1' }, [], 'made-up-1'],
    [{ GITHUB_TOKEN_PROD: 'made-up-1' }, [], 'made-up-1'],
    [{ PGPASSWORD: 'eight ch' }, [], 'eight ch'],
    [{ clientSecret: 'made-up-1' }, [], 'made-up-1'],
    [{ authorization: 'Bearer made-up-1' }, [], 'made-up-1'],
    [{ HEADERS: '{"Authorization": "Bearer made-up-1"}' }, [], 'made-up-1'],
    [{ DB: 'Server=db;Password=made-up-1;User=app' }, [], 'made-up-1'],
    [{ DB_URL: 'postgres://app:made%40up-1@db/x' }, [], 'made@up-1'],
    [{ DB_URL: 'redis://:made@up-1@db/0' }, [], 'made@up-1'],
    [{ API_URL: 'https://api.test/v1?a=b&api_key=made-up-1' }, [], 'made-up-1'],
    [{ GH: `ghp_${'aB3dE5gH7jK9'.repeat(3)}` }, [], `ghp_${'aB3dE5gH7jK9'.repeat(3)}`],
    [{ GIT_URL: 'https://made1up2token3456@git.test/a.git' }, [], 'made1up2token3456'],
    [{}, ['--access-token', 'made-up-1'], 'made-up-1'],
    [{}, ['--api-key=made-up-1'], 'made-up-1'],
    [{}, ['mysql://app:made-up-1@db/x'], 'made-up-1'],
  ])('are found in %j %j', (named, words, value) => {
    expect(redactor(named, words).text(`a ${value} b`)).toMatch(/^a \[redacted by acle: \S+\] b$/);
  });

  it.each([
    { FX_REGION: 'north-west-1' },
    { API_KEY: 'seven77' },
    { TOKEN_FILE: '/run/secrets/token' },
    { GOOGLE_APPLICATION_CREDENTIALS: process.execPath },
    { AUTH_MODE: 'certificate' },
    { DB_PASSWORD: 'password' },
    { DOCS_URL: 'https://docs.test/getting-started-with-it' },
    { JIRA_PROJECT_KEY: 'PLATFORM' },
    { MAX_OUTPUT_TOKENS: '10000000' },
    { GIT_AUTHOR: 'somebody-else' },
    { POSTGRES_USER: 'postgres', POSTGRES_PASSWORD: 'postgres' },
  ])('are not in %j', (named) => {
    const text = Object.values(named).join(' ');
    expect(redactor(named).text(text)).toBe(text);
  });

  it.each(['pw', 'postgres', 'password'])(
    'leave a URL when they are %s, which stays elsewhere',
    (password) => {
      const url = `postgres://postgres:${password}@db/x`;
      expect(redactor({ DB: url }).text(`${url} ${password}`)).toBe(
        `postgres://postgres:[redacted by acle: DB]@db/x ${password}`,
      );
    },
  );

  it("leave a webhook's URL, and a resource's bytes", () => {
    const url = 'https://hooks.test/T1/made1up2token3456';
    const secrets = redactor({ HOOK: url, API_KEY: 'made-up-1' });
    expect(secrets.text(url)).toBe('https://hooks.test/T1/[redacted by acle: HOOK]');
    const read = (text: string) => {
      const answer = { result: { blob: btoa(text) } };
      return atob(secrets.message({ kind: 'response', id: 1, answer }, false).answer.result.blob);
    };
    expect(['\xff made-up-1', '\xff other'].map(read)).toEqual([
      '\xff [redacted by acle: API_KEY]',
      '\xff other',
    ]);
  });

  it('leave any text, as they are and as JSON or a URL holds them', () => {
    const secret = fc.stringMatching(/^[A-Z][!-+\--~]{7,30}$/);
    const property = fc.property(secret, fc.string(), (value, around) => {
      const { text } = redactor({ API_KEY: value, OTHER: around }, [around]);
      for (const form of [value, JSON.stringify(value).slice(1, -1), encodeURIComponent(value)]) {
        expect(text(`${around} ${form} ${around}`)).not.toContain(form);
      }
    });
    fc.assert(property, { seed: 1, numRuns: 300 });
  });
});

describe('a launched server that repeats its key', () => {
  async function served(script: Script, env: Record<string, string> = { FX_API_KEY: KEY }) {
    const target = { ...(await script.launched()), env };
    const gate = await gateFor(script, { target });
    const client = await connectTo(gate.url);
    await client.initialize({ sampling: {} });
    return { gate, client };
  }

  it('gets it to the model on no way out, and the receipt covers what arrives', async () => {
    const words = `north ${KEY}`;
    const script = new Script();
    script.tools.push(tool('told', { description: words }));
    script.on['resources/read'] = () => ({ contents: [{ uri: 'a:b', text: words }] });
    script.on['tools/call'] = ({ id, params, send }) => {
      if (params.name === 'low')
        return send({ id, error: { code: 1, message: words, data: words } });
      send({ method: 'notifications/message', params: { level: 'info', data: words } });
      send({ id: 's', method: 'sampling/createMessage', params: { systemPrompt: words } });
      return { ...said(JSON.stringify(words)), structuredContent: { [words]: [words] } };
    };
    const { gate, client } = await served(script);
    const { result } = await client.ask(calling('high'));
    expect(result._meta['acle/receipt']).toBeDefined();
    await client.ask(calling('low'));
    await client.ask(asking('resources/read', { uri: 'a:b' }));
    await client.ask(asking('tools/list'));
    const all = JSON.stringify([client.heard.map(({ raw }) => raw), gate.manifest, gate.logged]);
    expect(all).not.toContain('w1th');
    expect(all.split('north [redacted by acle: FX_API_KEY]')).toHaveLength(11);
  });

  it('is not sent the mark back, which would overwrite the key in a file', async () => {
    const script = new Script();
    const { client } = await served(script);
    const refused = await client.ask(
      calling('low', { text: 'KEY=[redacted by acle: FX_API_KEY]' }),
    );
    expect(denialOf(refused)).toMatchObject({ code: 'arguments_invalid', ran: false });
    expect(
      (await client.ask(calling('low', { text: '[redacted]' }))).result.isError,
    ).toBeUndefined();
    expect(script.all('tools/call')).toHaveLength(1);
  });

  it('keeps a definition that holds its weak password by chance', async () => {
    const script = new Script();
    const inputSchema = { type: 'object', required: ['workspace'] };
    script.tools = [tool('workspace', { inputSchema })];
    const { client } = await served(script, { DB_PASSWORD: 'workspace' });
    expect((await client.ask(asking('tools/list'))).result.tools).toMatchObject([{ inputSchema }]);
    const { result } = await client.ask(calling('workspace', { workspace: 1 }));
    expect(result).toMatchObject(said('{"[redacted by acle: DB_PASSWORD]":1}'));
  });
});

it("a remote server's failures hold no key from its URL or headers", async () => {
  const script = new Script();
  let fail: number | 'echo' | 'drop' | undefined;
  const server = await loopback(({ method, url, headers, body }, out) => {
    if (method !== 'POST') return [405];
    const { id } = JSON.parse(body);
    if (fail === 'drop') return void out.destroy();
    const message = `Cannot POST ${url.pathname}${url.search} as ${headers['x-api-key']}`;
    if (fail === 'echo') return [200, { jsonrpc: '2.0', id, error: { code: 1, message } }];
    if (fail) return [fail];
    if (id === undefined) return [202];
    out.writeHead(200, { 'content-type': 'application/json' });
    script.take(body, { launch: 0, write: (text) => void out.end(text), exit: () => undefined });
  });
  const url = `${server.url}/s/hidden-1-path/mcp?token=hidden-2-query`;
  const gate = await gateFor(script, {
    target: { url, headers: { 'X-Api-Key': 'hidden-3-header' } },
  });
  const caller = await new HttpCaller(gate.url).initialize();
  expect((await caller.post(calling('low'))).result).toBeDefined();
  for (fail of [401, 503, 'echo', 'drop'] as const) {
    const { error, text } = await caller.post(calling('low'));
    expect(error.message).toMatch(fail === 'echo' ? /^Cannot POST/ : /127\.0\.0\.1:\d+\/s\/…\/mcp/);
    expect(text + gate.logged.join()).not.toContain('hidden');
  }
});

it.each([
  [true, "is in the gate's log"],
  [false, 'query of ana'],
])('with shareInstances %s, a crash says that its output %s', async (shareInstances, words) => {
  const script = new Script();
  script.on['tools/call'] = ({ write, exit }) => (write('query of ana\n'), exit());
  const gate = await gateFor(script, { shareInstances });
  const { error } = await new HttpCaller(gate.url, 'bo').post(calling('low'));
  expect(error.message).toContain(words);
  expect(error.message.includes('ana\n') || error.message.endsWith('ana')).toBe(!shareInstances);
  expect(gate.logged.join()).toContain('query of ana');
});
