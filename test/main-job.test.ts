import { cpSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { beforeAll, describe, expect, it } from 'vitest';

import { generateKey } from '../src/core/identity/keys.js';
import { GateTransport, verifyManifest, verifyReceipt } from '../src/index.js';
import { ROOT, User } from './support/cli.js';
import { lacks, SANDBOX } from './support/programs.js';
import { serve } from './support/serving.js';

describe.skipIf(lacks(...SANDBOX))('the real server-filesystem', () => {
  const user = new User();
  const notes = user.path('notes');
  const server = ['--', 'mcp-server-filesystem', notes];
  const gated = ['--manifest', 'files.json', ...server];
  const writing = (name: string, content = 'hi') => ({ path: join(notes, name), content });
  const call = (args: object) => ['write_file', '--args', JSON.stringify(args)];

  beforeAll(async () => {
    mkdirSync(notes);
    const naming = ['--name', 'com.example/files', '--out', 'files.json'];
    await user.must(['manifest', 'init', ...naming, '--write', notes, ...server]);
    await user.must(['manifest', 'sign', 'files.json']);
  });

  it('writes a file, with a receipt that anyone can check offline', async () => {
    const { stdout } = await user.run(['invoke', '--json', ...call(writing('a.txt')), ...gated]);
    expect(readFileSync(join(notes, 'a.txt'), 'utf8')).toBe('hi');
    const { ok, result, receipt } = JSON.parse(stdout);
    expect([ok, result.content[0].text]).toEqual([true, expect.stringContaining('a.txt')]);

    const auditor = new User();
    writeFileSync(auditor.path('keys.json'), (await user.run(['key', 'show', '--gate'])).stdout);
    const verify = (input: string) =>
      auditor.json(['receipt', 'verify', '-', '--key', 'keys.json'], { input });
    expect(await verify(stdout)).toMatchObject({
      resultChecked: true,
      receipt: { tool: 'write_file', outcome: 'ok', evidence: 'software', confinement: 'full' },
    });
    const at = receipt.length - 10;
    const altered =
      receipt.slice(0, at) + (receipt[at] === 'A' ? 'B' : 'A') + receipt.slice(at + 1);
    for (const input of [altered, stdout.replace('a.txt', 'b.txt')]) {
      expect(await verify(input)).toMatchObject({ code: 'receipt_invalid', exitCode: 3 });
    }
  });

  it('is not started under an edited manifest', async () => {
    const text = readFileSync(user.path('files.json'), 'utf8');
    writeFileSync(user.path('edited.json'), text.replace('"risk": "high"', '"risk": "low"'));
    cpSync(user.path('files.json.sigstore.json'), user.path('edited.json.sigstore.json'));
    const edited = ['invoke', ...call(writing('b.txt')), '--manifest', 'edited.json', ...server];
    expect(await user.json(edited)).toMatchObject({ code: 'signature_invalid', exitCode: 3 });
    expect(existsSync(join(notes, 'b.txt'))).toBe(false);
  });

  describe('behind a running gate', () => {
    let gate: Awaited<ReturnType<typeof serve>>;
    beforeAll(async () => void (gate = await serve(user, gated)));

    it('runs a lease once of 50 times at once, and only with its own arguments and key', async () => {
      const agent = await gate.agent();
      // Each run of this edit leaves one more "x".
      const { path } = writing('count.txt');
      const edit = { path, edits: [{ oldText: '.', newText: 'x.' }] };
      writeFileSync(path, '.');
      const lease = await agent.lease('edit_file', edit);
      const present = async (args = edit, how = {}) =>
        (await agent.present('edit_file', args, { lease, ...how })).code;

      expect(await present({ ...edit, edits: [] })).toBe('out_of_bounds');
      expect(await present(edit, { key: await generateKey() })).toBe('sender_mismatch');
      expect(await present(edit, { lease: undefined })).toBe('lease_required');
      const codes = await Promise.all(Array.from({ length: 50 }, () => present()));
      expect(codes.sort()).toEqual([...Array(49).fill('lease_spent'), 'ok']);
      expect(readFileSync(path, 'utf8')).toBe('x.');
    });

    it('gives nothing to a caller on loopback who lacks the home', async () => {
      const { stdout: token } = await new User().run(['token', '--gate', gate.url]);
      const { headers, body } = (await gate.agent()).write('list_allowed_directories', {});
      const statusWith = async (authorization: string) =>
        (await fetch(gate.url, { method: 'POST', headers: { ...headers, authorization }, body }))
          .status;
      const statuses = ['', `Bearer ${token}`, headers.authorization].map(statusWith);
      expect(await Promise.all(statuses)).toEqual([401, 401, 200]);
    });

    it("serves the SDK's client through the library", async () => {
      const client = new Client({ name: 'test', version: '1' });
      await client.connect(new GateTransport(gate.url, { home: user.home }));
      const result = await client.callTool({ name: 'write_file', arguments: writing('lib.txt') });
      const refused = await client.callTool({ name: 'write_file', arguments: {} }).catch((e) => e);
      await client.close();
      expect(refused).toMatchObject({ code: -31001, data: { code: 'arguments_invalid' } });

      const jwks = JSON.parse((await user.run(['key', 'show', '--gate'])).stdout);
      const receipt = await verifyReceipt(result, jwks);
      await expect(verifyReceipt({ ...result, content: [] }, jwks)).rejects.toMatchObject({
        code: 'receipt_invalid',
      });

      const bytes = readFileSync(user.path('files.json'));
      const bundle = readFileSync(user.path('files.json.sigstore.json'), 'utf8');
      const signer = { key: (await user.run(['key', 'show'])).stdout };
      expect((await verifyManifest(bytes, bundle, signer)).digest).toBe(receipt.manifest);
      await expect(verifyManifest(bytes.subarray(1), bundle, signer)).rejects.toMatchObject({
        code: 'signature_invalid',
      });
    });

    it('refuses a revoked lease, and any lease after a restart', async () => {
      const asking = [...call(writing('c.txt')), '--gate', gate.url];
      const use = () => user.json(['invoke', ...asking, '--lease', 'a.lease']);
      await user.must(['lease', 'issue', ...asking, '--out', 'a.lease']);
      expect((await user.run(['lease', 'inspect', 'a.lease'])).stdout).toMatch(/calls +1\n/);
      await user.must(['lease', 'revoke', 'a.lease', '--gate', gate.url]);
      expect(await use()).toMatchObject({ code: 'lease_revoked', exitCode: 3, ran: false });

      const lease = await (await gate.agent()).lease('write_file', writing('c.txt'));
      await gate.stop('SIGKILL');
      const again = await serve(user, ['--listen', new URL(gate.url).host, ...gated]);
      const { code } = await (
        await again.agent()
      ).present('write_file', writing('c.txt'), { lease });
      expect(code).toBe('workload_mismatch');
      await again.stop();
      expect(await use()).toMatchObject({ code: 'unreachable', exitCode: 4 });
      expect(existsSync(join(notes, 'c.txt'))).toBe(false);
    });
  });

  it('lets one principal write under one subfolder, five times an hour', async () => {
    for (const folder of ['ana', 'ana-x']) mkdirSync(join(notes, folder));
    const policy = (version: number, calls: number) => `format: 1
id: notes
version: ${version}
rules:
  - { deny: true, when: { tool: write_file }, unless: { subject: ana } }
tools:
  write_file:
    arguments: { /path: { under: ${notes}/ana } }
    budget: { calls: ${calls}, per: 1h }
`;
    writeFileSync(user.path('policy.yaml'), policy(2, 5));
    const gate = await serve(user, ['--policy', 'policy.yaml', ...gated]);
    const [ana, bo] = [await gate.agent({ subject: 'ana' }), await gate.agent({ subject: 'bo' })];
    const write = (name: string, agent = ana) =>
      agent.call('write_file', { path: `${notes}/${name}`, content: 'hi' });

    for (const name of ['ana/../out.txt', 'ana-x/out.txt']) {
      const { code, message } = await write(name);
      expect([code, message]).toEqual(['out_of_bounds', expect.stringContaining(name)]);
      expect(message).toContain('policy.yaml:8');
      expect(existsSync(join(notes, name))).toBe(false);
    }
    expect((await write('ana/bo.txt', bo)).code).toBe('out_of_bounds');
    for (const n of [1, 2, 3, 4, 5]) expect((await write(`ana/${n}.txt`)).code).toBe('ok');
    expect((await write('ana/6.txt')).code).toBe('budget_exhausted');

    // A reload takes neither a broken policy nor an older one.
    const reload = async (text: string, words: RegExp) => {
      writeFileSync(user.path('policy.yaml'), text);
      const logged = gate.logs(words);
      process.kill(gate.pid, 'SIGHUP');
      await logged;
      return (await write('ana/6.txt')).code;
    };
    const misspelt = policy(3, 6).replace('budget', 'budgte');
    expect(await reload(misspelt, /policy\.yaml:9.*budget/s)).toBe('budget_exhausted');
    expect(await reload(policy(1, 6), /2 was in force/)).toBe('budget_exhausted');
    expect(existsSync(join(notes, 'ana/6.txt'))).toBe(false);
    expect(await reload(policy(3, 6), /version 3/)).toBe('ok');
  });

  describe('and bad input', () => {
    const invoking = (...args: string[]) => ['invoke', 'write_file', ...args];
    const nowhere = ['--gate', 'http://127.0.0.1:1/mcp'];
    beforeAll(() => {
      const manifest = readFileSync(user.path('files.json'));
      const files = { empty: '', broken: '{\n  "format": 1,,\n}', 'a.json': manifest };
      for (const [name, text] of Object.entries(files)) writeFileSync(user.path(name), text);
      writeFileSync(user.path('b.json'), manifest);
      writeFileSync(user.path('b.json.sigstore.json'), files.broken);
    });

    it.each([
      ['no manifest', invoking('--manifest', 'none', ...server), /none.*acle manifest init/],
      ['a broken manifest', ['manifest', 'sign', 'broken'], /broken:2:/],
      ['an empty manifest', ['manifest', 'sign', 'empty'], /empty is empty/],
      ['no bundle', invoking('--manifest', 'a.json', ...server), /a\.json.*acle manifest sign/],
      ['a broken bundle', invoking('--manifest', 'b.json', ...server), /b\.json\.sigstore\.json/],
      ['an empty lease', invoking('--lease', 'empty', ...nowhere), /empty.*acle lease issue/],
      ['a broken lease', invoking('--lease', 'broken', ...nowhere), /broken.*acle lease issue/],
      ['broken arguments', invoking('--args', '@broken', ...nowhere), /broken:2:/],
      ['a misspelt tool', ['invoke', 'writefile', ...gated], /write_file/],
      ['a manifest in the way', ['manifest', 'init', '--out', 'a.json', ...server], /--force/],
    ])('names the cause and the next step for %s', async (_name, args, words) => {
      const { exitCode, stdout, stderr } = await user.run(args);
      expect([2, 3]).toContain(exitCode);
      expect([stdout, stderr]).toEqual(['', expect.stringMatching(words)]);
      expect(stderr).not.toMatch(/\n +at /);
    });

    it("shows the last words of a server that won't start", async () => {
      const wrong = ['--manifest', 'files.json', '--', 'mcp-server-filesystem', '/nowhere'];
      const { exitCode, stderr } = await user.run(['invoke', ...call(writing('d.txt')), ...wrong]);
      expect([exitCode, stderr]).toEqual([4, expect.stringMatching(/nowhere|accessible/)]);
    });
  });
});

describe.skipIf(lacks(...SANDBOX))('acle demo', () => {
  it('sees each misbehaviour refused, and leaves the home alone', async () => {
    const user = new User();
    const { exitCode, stdout } = await user.run(['demo']);
    const codes = 'tool_drifted egress_undeclared output_invalid lease_spent workload_mismatch';
    expect(stdout).toMatch(new RegExp(codes.replaceAll(' ', '.*\n.*')));
    expect([exitCode, existsSync(user.home)]).toEqual([0, false]);
  });
});

describe.skipIf(lacks(...SANDBOX))('the example policies', () => {
  const user = new User();
  const COMMENT = { issue: 'acme/app#17', body: 'Fixed in 1.2.' };
  const gateFor = (policy: string) => {
    const flags = ['--manifest', 'manifest.json', '--policy', `${policy}.yaml`];
    return serve(user, [...flags, '--', 'node', 'server/index.js']);
  };
  beforeAll(async () => {
    cpSync(join(ROOT, 'templates', 'policies'), user.cwd, { recursive: true });
    await user.must(['manifest', 'sign', 'manifest.json']);
  });

  it.each([
    ['summarise-files', 'summarise_files', { paths: ['/srv/docs/plan.md'] }, { paths: ['/srv'] }],
    [
      'database-report',
      'run_report',
      { table: 'orders', tenant: 'acme', limit: 9 },
      { tenant: 'x' },
    ],
    ['cluster-status', 'cluster_status', { namespace: 'staging' }, { namespace: 'production' }],
  ])('let %s through, and nothing wider', async (policy, tool, args, wider) => {
    const gate = await gateFor(policy);
    const agent = await gate.agent({ tenant: 'acme' }, user.path('host.yaml'));
    const { code, result } = await agent.call(tool, args);
    expect([code, result?.['isError']]).toEqual(['ok', undefined]);
    expect(await agent.call(tool, { ...args, ...wider })).toMatchObject({
      code: 'out_of_bounds',
      message: expect.stringContaining(`${policy}.yaml:`),
    });
    await gate.stop();
  });

  it('let a validated comment through, and refuse each misuse by its rule', async () => {
    const agent = await (await gateFor('comment-on-issue')).agent();
    const refused = (outcome: object, code: string, rule: RegExp) =>
      expect(outcome).toMatchObject({ code, ran: false, message: expect.stringMatching(rule) });
    const WORKFLOW = /comment-on-issue\.yaml:19/;
    const validate = () => agent.call('validate_comment', COMMENT);
    const post = (lease?: string) => agent.present('post_comment', COMMENT, { lease });

    const deleting = await agent.call('delete_file', { path: '/srv/docs/plan.md' });
    refused(deleting, 'out_of_bounds', /comment-on-issue\.yaml:7/);
    refused(await agent.call('post_comment', COMMENT), 'out_of_order', WORKFLOW);

    await validate();
    const early = await agent.lease('post_comment', COMMENT);
    await agent.call('retitle_issue', { issue: COMMENT.issue, title: 'Another' });
    refused(await post(early), 'out_of_order', WORKFLOW);

    refused(await post(await agent.lease('validate_comment', COMMENT)), 'out_of_bounds', /Rule/);

    await validate();
    refused(await post(), 'lease_required', /Rule/);
    const lease = await agent.lease('post_comment', COMMENT);
    expect(JSON.stringify(await post(lease))).toContain('Posted comment 1.');
    refused(await post(lease), 'lease_spent', /Rule/);
    refused(await agent.call('post_comment', COMMENT), 'out_of_order', WORKFLOW);
  });
});
