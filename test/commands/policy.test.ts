import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, test } from 'vitest';

import { digestJson } from '../../src/core/json/digest.js';
import { openEmbeddedLedger } from '../../src/core/ledger/embedded.js';
import { Home } from '../../src/core/storage/home.js';
import { ROOT, User } from '../support/cli.js';

const user = new User();
cpSync(join(ROOT, 'templates/policies'), user.cwd, { recursive: true });
const MANIFEST = ['--manifest', 'manifest.json'];

function write(name: string, body: string) {
  writeFileSync(user.path(name), `format: 1\nid: mine\nversion: 1\n${body}\n`);
  return name;
}

describe('policy check', () => {
  const check = ['policy', 'check'];

  test('passes two policies that agree', async () => {
    const args = [...check, 'comment-on-issue.yaml', '--host-policy', 'host.yaml', ...MANIFEST];
    expect(await user.must(args)).toMatchObject({
      policies: [{ owner: 'provider', id: 'comment-on-issue' }, { owner: 'host' }],
      warnings: [],
    });
  });

  test('finds a misspelt tool, or says that it could not look', async () => {
    const path = write('typo.yaml', 'tools:\n  post_coment: { deny: true }');
    const found = await user.run([...check, path, ...MANIFEST]);
    expect([found.exitCode, found.stdout]).toEqual([2, '']);
    expect(found.stderr).toMatch(/typo.yaml:5:3: .*Did you mean "post_comment"\?$/);
    const blind = await user.run([...check, path]);
    expect([blind.exitCode, blind.stderr]).toEqual([0, expect.stringContaining('--manifest')]);
  });

  test('names both rules of a conflict', async () => {
    const host = write('h.yaml', 'tools: { run_report: { arguments: { /limit: { min: 2000 } } } }');
    const args = [...check, 'database-report.yaml', '--host-policy', host, ...MANIFEST];
    const rules = ['database-report.yaml:14', 'h.yaml:4'].map((at) => expect.stringContaining(at));
    expect(await user.json(args)).toMatchObject({ exitCode: 3, code: 'policy_conflict', rules });
  });
});

describe('policy explain', () => {
  const explain = ['policy', 'explain', 'run_report', ...MANIFEST, '--tenant', 'acme'];
  const policies = ['--policy', 'database-report.yaml', '--host-policy', 'host.yaml'];
  const report = (limit: unknown) => JSON.stringify({ table: 'orders', tenant: 'acme', limit });

  test('gives each part with its rule', async () => {
    const { stdout } = await user.run([...explain, ...policies, '--args', report(500)]);
    expect(stdout).toMatch(/^risk +high +provider policy database-report, tools.run_report.1.risk/);
    expect(stdout).toMatch(/^bound +\/tenant equals "acme" +provider policy/m);
    expect(stdout).toMatch(/^budget +1 of 50 per 1d /m);
  });

  test('shows the boundary of a call that it refuses', async () => {
    const input = report(5000);
    expect(await user.json([...explain, ...policies, '--args', '-'], { input })).toMatchObject({
      exitCode: 3,
      code: 'out_of_bounds',
      message: expect.stringContaining('/limit 5000 is above the maximum of 1000'),
      boundary: { tool: 'run_report' },
    });
  });

  test('needs no policy, and holds the call to its input schema', async () => {
    writeFileSync(user.path('args.json'), report(5));
    expect((await user.must([...explain, '--args', '@args.json'])).risk).toBe('medium');
    expect((await user.json([...explain, '--args', report('5')])).code).toBe('arguments_invalid');
  });
});

test('policy reset lets a lower version in, and records who, when and why', async () => {
  const ledger = await openEmbeddedLedger(await Home.open(user.home), Date.now);
  const note = (version: number) =>
    ledger.notePolicy('com.example/a', 'provider', { id: 'notes', version, digest: digestJson(1) });
  await note(3);
  const { message } = await note(2).catch((error) => error);
  const advised = /"acle (.*)"/.exec(message)[1].split(' ');
  const misspelt = await user.json(advised.with(2, 'ntoes'));
  expect([misspelt.exitCode, misspelt.message]).toEqual([2, expect.stringContaining('"notes"?')]);
  const { resets } = await user.must(advised);
  const by = expect.stringMatching(/.@./);
  expect(resets).toMatchObject([{ from: 3, to: 2, reason: 'WHY', by, at: expect.any(String) }]);
  await note(2);
});
