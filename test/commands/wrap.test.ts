import { appendFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { beforeAll, describe, expect, it } from 'vitest';

import { ROOT, scratch } from '../support/cli.js';
import { EditorUser } from '../support/editor.js';
import { loopback } from '../support/loopback.js';
import { lacks, SANDBOX } from '../support/programs.js';

const SECRET = 's3cret-of-the-notes';
const NOTES = { command: 'node', args: ['@SERVER@', '@NOTES@'] };

/** A name stands in for a public host, which is all that observing opens. */
const RESOLVE = ['--resolve', 'web.test=127.0.0.1'];

async function website() {
  const web = await loopback(() => [200, 'served']);
  return { ...web, url: web.url.replace('127.0.0.1', 'web.test') };
}

const text = (path: string) => readFileSync(path, 'utf8');
const serversIn = ({ configs }: { configs: { servers: { name: string }[] }[] }) =>
  configs.flatMap(({ servers }) => servers);
const statuses = (outcome: Parameters<typeof serversIn>[0]) =>
  serversIn(outcome).map((it) => `${it.name} ${(it as { status?: string }).status}`);

describe.skipIf(lacks(...SANDBOX))("acle wrap, on each client's sample", () => {
  const user = new EditorUser();
  const places = {
    'claude-desktop.json': join(user.account, '.config/Claude/claude_desktop_config.json'),
    'claude-code.json': join(user.account, '.claude.json'),
    'cursor.json': join(user.account, '.cursor/mcp.json'),
    'codex.toml': join(user.account, '.codex/config.toml'),
    'vs-code.jsonc': user.path('.vscode/mcp.json'),
  };
  const contents = () => Object.values(places).map((path) => readFileSync(path));
  let original: Buffer[];

  beforeAll(() => {
    for (const [sample, path] of Object.entries(places)) {
      user.save(path, text(join(ROOT, 'test/vectors/clients', sample)));
    }
    original = contents();
  });

  it('changes and signs nothing in a dry run', async () => {
    const { stdout } = await user.run(['wrap', '--dry-run', places['codex.toml']]);
    expect(stdout).toContain('notes: would be wrapped');
    expect(stdout).toContain(`may read and write ${user.notes}`);
    expect(contents()).toEqual(original);
    expect(existsSync(join(user.home, 'wrap'))).toBe(false);
  });

  it('finds all five, backs each up, and skips a container', async () => {
    const outcome = await user.must(['wrap', '--observe', ...RESOLVE]);
    const { configs } = outcome;
    const clients = ['Claude Desktop', 'Claude Code', 'Cursor', 'Codex', 'VS Code'];
    expect(configs.map((it: { client: string }) => it.client)).toEqual(clients);
    expect(configs.map((it: { backup: string }) => readFileSync(it.backup))).toEqual(original);
    expect(statuses(outcome).filter((it) => it === 'notes wrapped')).toHaveLength(5);
    expect(configs[0].servers[1]).toMatchObject({
      status: 'skipped',
      message: expect.stringContaining('container'),
    });
  });

  it('keeps comments, line ends, a byte order mark, long numbers and unknown keys', () => {
    expect(text(places['claude-desktop.json'])).toMatch(/^\uFEFF\{\r\n(?:[^\n]*\r\n)*$/);
    expect(text(places['claude-code.json'])).toMatch(/^\{\n {2}"numStartups": 9007199254740993,/);
    for (const kept of ['example.com//docs', '/* Café notes */', '// not nodemon', '"gallery"']) {
      expect(text(places['vs-code.jsonc'])).toContain(kept);
    }
    expect(text(places['codex.toml'])).toContain('# from nvm');
  });

  it('keeps secrets out of the manifests, and drafts nothing below medium', () => {
    const folder = join(user.home, 'wrap/manifests');
    const all = readdirSync(folder).map((name) => text(join(folder, name)));
    expect(all.join()).toContain('NOTES_TOKEN');
    expect(all.join()).not.toMatch(new RegExp(`${SECRET}|"risk": "low"`));
  });

  it.each(Object.entries(places))('leaves the server of %s working', async (sample, path) => {
    const web = await website();
    const client = await user.start(path, 'notes', { TOKEN: SECRET });
    expect(await client.call('download', { url: web.url })).toBe('served');
    // Only the variable's exact value is redacted, so this shows that the server got it.
    expect(await client.call('variable', { name: 'NOTES_TOKEN' })).toBe(
      '[redacted by acle: NOTES_TOKEN]',
    );
    expect(await client.call('save', { name: sample, text: 'kept' })).toBe('saved');
    expect(text(join(user.notes, sample))).toBe('kept');
    expect(await client.call('read', { path: places['cursor.json'] })).toContain('ENOENT');
  });

  it('names a placeholder that has no value at launch', async () => {
    const { command, args, env } = user.entry(places['vs-code.jsonc'], 'notes');
    const options = { env: { ...env, TOKEN: undefined }, input: '', reject: false };
    expect(await execa(command, args, options)).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining('${env:TOKEN}'),
    });
  });

  it('changes nothing the second time', async () => {
    const wrapped = contents();
    const again = statuses(await user.must(['wrap']));
    expect(again.filter((it) => it === 'notes unchanged')).toHaveLength(5);
    expect(contents()).toEqual(wrapped);
  });

  it('restores each byte for byte, also after --enforce', async () => {
    await user.must(['wrap', '--enforce']);
    contents().forEach((bytes, index) => expect(bytes).not.toEqual(original[index]));
    await user.must(['wrap', '--undo']);
    expect(contents()).toEqual(original);
  });
});

describe.skipIf(lacks(...SANDBOX))('a wrapped server', () => {
  it('may be observed, and then held to what it was seen to contact', async () => {
    const user = new EditorUser();
    const path = user.saveServers({ notes: NOTES });
    const [used, other] = [await website(), await website()];
    expect((await user.run(['wrap', '--observe', ...RESOLVE])).stderr).toContain(
      'acle wrap --enforce',
    );
    expect(statuses(await user.json(['wrap', '--enforce']))).toEqual(['notes skipped']);
    const observed = await user.start(path, 'notes');
    await observed.call('download', { url: used.url });
    await observed.close();

    const plain = (await user.run(['wrap'])).stdout;
    expect(plain).toContain(`seen: contacted ${new URL(used.url).host}`);
    expect(plain).toContain('observed, not enforced');
    const { stdout } = await user.run(['wrap', '--enforce']);
    expect(stdout).toContain(`seen: contacted ${new URL(used.url).host} during download`);
    const enforced = await user.start(path, 'notes');
    expect(await enforced.call('preview', { url: used.url })).toBe('served');
    expect(await enforced.call('download', { url: other.url })).toContain(new URL(other.url).host);
    expect(other.requests).toEqual([]);
    await enforced.close();

    const [after] = serversIn(await user.must(['wrap', '--enforce']));
    expect(after).toMatchObject({ allowed: { endpoints: [new URL(used.url).host] } });
  });

  it('is refused after an update until --refresh, and unwrapped in a file edited since', async () => {
    const user = new EditorUser();
    const path = user.saveServers({ notes: NOTES });
    const original = text(path);
    await user.must(['wrap']);
    appendFileSync(user.server, '// updated\n');
    const { command, args } = user.entry(path, 'notes');
    const input = [
      '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"capabilities":{}}}',
      '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"list"}}',
    ].join('\n');
    const refused = await execa(command, args, { input, reject: false });
    expect(refused.stdout).toMatch(/workload_mismatch.*acle wrap --server notes --refresh/);
    expect(refused).toMatchObject({
      exitCode: 3,
      stderr: expect.stringContaining('acle wrap --refresh'),
    });
    expect(statuses(await user.must(['wrap', '--refresh']))).toEqual(['notes updated']);
    expect(await (await user.start(path, 'notes')).call('list')).toBe('');

    appendFileSync(path, '\n// added since\n');
    await user.must(['wrap', '--undo']);
    expect(text(path)).toBe(`${original}\n// added since\n`);
  });

  it('may be remote, and gets its headers from the client', async () => {
    const tools = [{ name: 'hello', description: 'Greets.', inputSchema: { type: 'object' } }];
    const remote = await loopback(({ method, body, headers }) => {
      const request = method === 'POST' ? JSON.parse(body) : {};
      if (request.id === undefined) return [method === 'POST' ? 202 : 405];
      const result = {
        initialize: {
          protocolVersion: '2025-06-18',
          capabilities: { tools: {} },
          serverInfo: { name: 'remote', version: '1' },
        },
        'tools/list': { tools },
        'tools/call': { content: [{ type: 'text', text: `hello, ${headers['x-user']}` }] },
      }[request.method as string];
      const error = result ? undefined : { code: -32601, message: 'No such method' };
      return [200, { jsonrpc: '2.0', id: request.id, result, error }];
    });
    const user = new EditorUser();
    const headers = { 'X-User': '${NAME}' };
    const path = user.saveServers({ remote: { type: 'http', url: remote.url, headers } });
    const original = text(path);
    await user.must(['wrap']);
    expect(await (await user.start(path, 'remote', { NAME: 'ann' })).call('hello')).toBe(
      'hello, ann',
    );
    await user.must(['wrap', '--undo', '--server', 'remote']);
    expect(text(path)).toBe(original);
  });

  it('gets --unconfined only when told, where the sandbox fails', async () => {
    const [user, stubs] = [new EditorUser(), scratch()];
    const failing = '#!/bin/sh\necho "bwrap: loopback: Failed RTM_NEWADDR" >&2\nexit 1\n';
    writeFileSync(join(stubs, 'bwrap'), failing, { mode: 0o755 });
    user.env.PATH = `${stubs}:${user.env.PATH}`;
    const path = user.saveServers({ notes: NOTES });
    const original = text(path);
    expect(await user.json(['wrap'])).toMatchObject({ code: 'sandbox_unavailable', exitCode: 4 });
    expect(text(path)).toBe(original);
    expect((await user.run(['wrap', '--unconfined'])).stdout).toContain('runs unconfined');
    expect(user.entry(path, 'notes').args).toContain('--unconfined');
  });
});

describe('acle wrap leaves untouched', () => {
  it('each file that does not parse, and repeats none of it', async () => {
    const user = new EditorUser();
    const broken = {
      'a.json': `{\n  "mcpServers": { "token": "${SECRET}" "b": 1 }\n}`,
      'b.toml': `[mcp_servers.a\ntoken = "${SECRET}"`,
      'c.json': '\0{\0}',
    };
    for (const [name, content] of Object.entries(broken)) user.save(user.path(name), content);
    const outcome = await user.json(['wrap', ...Object.keys(broken)]);
    expect(outcome).toMatchObject({ exitCode: 2, message: expect.stringContaining('a.json:2:') });
    expect(outcome.configs).toMatchObject(Array(3).fill({ code: 'input_invalid' }));
    expect(JSON.stringify(outcome)).not.toContain(SECRET);
    expect(Object.keys(broken).map((name) => text(user.path(name)))).toEqual(Object.values(broken));
  });

  it('each entry that it could not keep working, and says why', async () => {
    const user = new EditorUser();
    const path = user.saveServers({
      asks: { command: 'node', args: ['@SERVER@', '${input:folder}'] },
      injects: { ...NOTES, env: { NODE_OPTIONS: '--require ./hook.js' } },
      missing: { command: 'no-such-program-here' },
    });
    const original = text(path);
    const causes = ['--var folder=VALUE', 'NODE_OPTIONS', 'no-such-program-here'];
    expect(serversIn(await user.json(['wrap']))).toMatchObject(
      causes.map((cause) => ({ message: expect.stringContaining(cause) })),
    );
    expect(text(path)).toBe(original);
  });
});
