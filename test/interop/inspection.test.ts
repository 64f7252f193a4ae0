import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';

import { execa } from 'execa';
import { describe, expect, it, onTestFinished } from 'vitest';

import { Authority } from '../../gate-runtime/guards/inspect/authority.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { signManifestFile } from '../../src/core/manifest/sign.js';
import { Home } from '../../src/core/storage/home.js';
import { ROOT } from '../support/cli.js';
import { Operator } from '../support/operator.js';
import { ownNetwork } from '../support/own-network.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { standIn } from '../support/stand-in.js';
import { pythonEnv } from '../support/tools.js';

const TOKEN = `ghp_${'a1B2c3D4e5F6'.repeat(3)}`;
const FIXTURES = join(ROOT, 'test', 'fixtures', 'inspected');
const authority = await Authority.create();

function operatorWith(secret: string) {
  const operator = new Operator();
  writeFileSync(operator.path('ca.pem'), authority.pem);
  Object.assign(operator.env, { NODE_EXTRA_CA_CERTS: operator.path('ca.pem'), [secret]: TOKEN });
  return operator;
}

/** In this process, which saves starting one. */
async function sign(operator: Operator) {
  const key = await homeKey(await Home.open(operator.home), 'manifest');
  await signManifestFile(operator.path('m.json'), key);
}

function descendantsOf(pid: number | string): string[] {
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'latin1').match(/\d+/g) ?? [];
  return children.flatMap((child) => [child, ...descendantsOf(child)]);
}

describe.skipIf(lacks(...SANDBOX, 'nsenter'))('inspected egress', () => {
  it('lets server-github comment on the leased issue with a token that it never has', async () => {
    // The server only ever uses port 443.
    const network = await ownNetwork(443);
    const github = await standIn(
      'api.github.com',
      authority,
      ({ headers }, response) =>
        response
          .writeHead(201, { 'content-type': 'application/json', 'content-encoding': 'gzip' })
          .end(gzipSync(JSON.stringify({ id: 1, seen: headers.authorization }))),
      network.listener,
    );
    onTestFinished(github.close);
    const name = 'GITHUB_PERSONAL_ACCESS_TOKEN';
    const operator = operatorWith(name);
    operator.wrapper = network.wrapper;
    await operator.draft(['mcp-server-github'], 'com.example/github', [
      '--secret',
      `${name}=${github.endpoint}`,
    ]);
    const comment = (issue_number: number) => ({ owner: 'o', repo: 'r', issue_number, body: 'Hi' });
    const calls = [{ name: 'add_issue_comment', arguments: comment(1) }];
    writeFileSync(operator.path('calls.json'), JSON.stringify(calls));
    const reach = ['--resolve', github.resolve];
    const learning = ['--calls', 'calls.json', '--allow', github.endpoint, ...reach];
    await operator.on('manifest', 'learn', 'm.json', ...learning);
    expect(operator.manifest.tools.add_issue_comment.requests).toMatchObject([
      {
        match: 'POST /repos/{owner}/{repo}/issues/{issue_number}/comments',
        body: { body: '{body}' },
      },
    ]);
    await sign(operator);

    const gate = await operator.serve(...reach);
    const on = (issue: number) => [
      ...['add_issue_comment', '--gate', gate.url],
      ...['--args', JSON.stringify(comment(issue))],
    ];
    await operator.must(['lease', 'issue', ...on(17), '--out', 'lease']);
    const invoke = (issue: number) => operator.json(['invoke', ...on(issue), '--lease', 'lease']);
    expect(await invoke(18)).toMatchObject({ exitCode: 3, code: 'out_of_bounds' });
    const done = await invoke(17);
    expect(done.result.content[0].text).toContain('"seen": "Bearer acle_');
    expect(github.heard.slice(1)).toMatchObject([
      { url: '/repos/o/r/issues/17/comments', headers: { authorization: `Bearer ${TOKEN}` } },
    ]);

    const sandboxed = descendantsOf(gate.pid);
    const visible = sandboxed.flatMap((pid) => [`/proc/${pid}/environ`, `/proc/${pid}/cmdline`]);
    const stored = [operator.home, `/proc/${sandboxed.at(-1)}/root/dev/acle`]
      .flatMap((folder) => readdirSync(folder, { recursive: true, withFileTypes: true }))
      .filter((entry) => entry.isFile())
      .map(({ parentPath, name }) => join(parentPath, name));
    const holding = (text: string) =>
      [...visible, ...stored].filter((path) => readFileSync(path).includes(text));
    expect(holding(`${name}=acle_`)).not.toEqual([]);
    expect([holding(TOKEN), JSON.stringify(done).includes(TOKEN)]).toEqual([[], false]);
  });

  async function postWith(clients: string[], prepare: (it: Operator) => Promise<string[]>) {
    const api = await standIn('api.test', authority, ({ headers, body }, response) =>
      response
        .writeHead(200, { 'content-encoding': 'gzip' })
        .end(gzipSync(`${gunzipSync(body)} from ${headers.authorization}`)),
    );
    onTestFinished(api.close);
    const operator = operatorWith('API_TOKEN');
    const declared = ['--secret', `API_TOKEN=${api.endpoint}`, '--endpoint', api.endpoint];
    await operator.draft(await prepare(operator), 'com.example/poster', declared);
    await sign(operator);
    const gate = await operator.serve('--resolve', api.resolve);
    for (const client of clients) {
      const { text } = await gate.call('post', { client, url: api.url, text: 'hello' });
      expect(text).toMatch(/^hello from Bearer acle_\w+$/);
    }
    return api.heard.map(({ headers }) => headers.authorization);
  }

  it.skipIf(lacks('python3'))("serves Python's clients", { timeout: 600_000 }, async () => {
    const heard = await postWith(['httpx', 'requests', 'urllib'], async (operator) => {
      copyFileSync(join(FIXTURES, 'server.py'), operator.path('server.py'));
      return [(await pythonEnv('httpx', 'requests')).python, 'server.py'];
    });
    expect(heard).toEqual(Array(3).fill(`Bearer ${TOKEN}`));
  });

  it.skipIf(lacks('go'))("serves Go's client", { timeout: 600_000 }, async () => {
    const heard = await postWith(['go', 'go'], async (operator) => {
      // With a cold cache the standard library is built too, and these flags save a third of that.
      const hasty = ['-gcflags=all=-N -l -dwarf=false', '-ldflags=-s -w'];
      const build = ['build', ...hasty, '-o', operator.path('poster'), join(FIXTURES, 'server.go')];
      await execa('go', build, { env: { CGO_ENABLED: '0', GOGC: '400' } });
      return ['./poster'];
    });
    expect(heard).toEqual(Array(2).fill(`Bearer ${TOKEN}`));
  });
});
