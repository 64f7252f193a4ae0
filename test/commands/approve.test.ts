import { readdirSync, readFileSync, readlinkSync } from 'node:fs';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { ElicitRequestSchema, type ElicitResult } from '@modelcontextprotocol/sdk/types.js';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';

import { Admin } from '../../gate-runtime/process/admin/client.js';
import { Home } from '../../src/core/storage/home.js';
import { BIN, Deployment, type GateProcess, policy, until } from '../support/deployment.js';
import { lacks, SANDBOX } from '../support/programs.js';

function listeningPorts(pid: number) {
  const held = readdirSync(`/proc/${pid}/fd`).map((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`));
  return readFileSync(`/proc/${pid}/net/tcp`, 'utf8')
    .split('\n')
    .map((line) => line.trim().split(/ +/))
    .filter((row) => row[3] === '0A' && held.includes(`socket:[${row[9]}]`))
    .map(([, address]) => parseInt(address.split(':')[1], 16));
}

describe.skipIf(lacks(...SANDBOX))('approvals', () => {
  let at: Deployment;
  let gate: GateProcess;
  let admin: Admin;
  const waiting = () => until(async () => (await admin.pending())[0]);

  beforeAll(async () => {
    at = await Deployment.open();
    at.write('policy.yaml', policy(1, { tools: { deploy: { approval: true } } }));
    at.write('host.yaml', policy(1, { rules: [{ approval: true }] }));
    gate = await at.serve({ policy: 'policy.yaml' });
    admin = await Admin.open(await Home.open(at.home));
  });
  afterAll(async () => {
    await admin?.close();
    await at?.close();
  });

  test('one yes covers one call with exactly those arguments', async () => {
    const [client, args] = [await at.client(gate.url), { job: 'a\x1b[2J\u202e' }];
    const asking = client.lease('deploy', args);
    const { id } = await waiting();
    const listed = (await at.run(['approve'])).stdout;
    expect(listed).toContain(String.raw`"job": "a\u001b[2J\u202e"`);
    await at.must(['approve', id]);
    const lease = await asking;
    const codes = [];
    for (const sent of [{ job: 'other' }, args, args]) {
      codes.push((await client.call('deploy', sent, lease)).code);
    }
    expect(codes).toEqual(['out_of_bounds', 'ok', 'lease_spent']);
    expect(await at.audit({ event: 'approval' })).toMatchObject([
      { approval: id, verdict: 'approved' },
    ]);
  });

  test("a caller's token can't approve, and a no is final", async () => {
    const call = (await at.client(gate.url)).call('deploy', { job: 'refused' });
    const pending = await waiting();
    const { token } = await at.must(['token', '--gate', gate.url]);
    const body = JSON.stringify({ id: pending.id, verdict: 'approved' });
    const request = { method: 'POST', headers: { authorization: `Bearer ${token}` }, body };
    expect((await fetch(`${gate.admin}/approvals`, request)).status).toBe(401);
    await admin.decide(pending, 'denied');
    await expect(admin.decide(pending, 'approved')).rejects.toThrow('No call waits');
    expect(await call).toMatchObject({ code: 'approval_required', ran: false });
  });

  test("connect asks its client for the Host's approval, which is not the provider's", async () => {
    const client = new Client({ name: 't', version: '1' }, { capabilities: { elicitation: {} } });
    const questions: string[] = [];
    const answers: ElicitResult[] = [
      { action: 'decline' },
      { action: 'accept', content: { approve: false } },
    ];
    client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
      questions.push(params.message);
      return answers.shift() ?? { action: 'accept', content: { approve: true } };
    });
    const args = [BIN, 'connect', '--gate', gate.url, '--host-policy', at.path('host.yaml')];
    const env = { ACLE_HOME: at.home };
    await client.connect(new StdioClientTransport({ command: process.execPath, args, env }));
    onTestFinished(() => client.close());
    const call = (name: string, job: string) =>
      client.callTool({ name, arguments: { job } }).then(JSON.stringify, String);

    expect(await call('run', 'declined\u202e')).toContain('it was denied');
    expect(await call('run', 'unticked')).toContain('it was denied');
    expect(await call('run', 'ticked')).toContain('did ticked');
    expect(questions[0]).toContain(String.raw`{"job":"declined\u202e"}`);
    const both = call('deploy', 'both');
    await admin.decide(await waiting(), 'denied');
    expect([await both, questions.length]).toEqual([expect.stringContaining('it was denied'), 4]);
    expect(at.ran().slice(1)).toEqual(['ticked']);
  });

  test('piped, watch prints a plain line an event, with no arguments', async () => {
    const watch = at.run(['watch']);
    let lines = '';
    watch.stdout.on('data', (chunk) => (lines += chunk));
    await until(() => lines.includes('denial approval_required'));
    await (await at.client(gate.url, 'e\nve ok')).call('run', { job: 'private' });
    await until(() => /Z call ok .* subject="e\\nve ok" tool=run risk=high .* ms=\d/.test(lines));
    watch.kill('SIGINT');
    expect([(await watch).exitCode, lines.includes('private')]).toEqual([0, false]);
  });

  test('a gate inside connect has no listener for clients, and is still administered', async () => {
    const home = at.newHome();
    await at.must(['manifest', 'accept', 'jobs.json'], home);
    const config = at.write('inside.yaml', { format: 1, ...at.server, policy: 'policy.yaml' });
    const connect = at.run(['connect', '--config', config], home);
    const inside = await Admin.open(await Home.open(home));
    onTestFinished(() => inside.close());
    let heard = '';
    connect.stdout.on('data', (chunk) => (heard += chunk));
    const params = { name: 'deploy', arguments: { job: 'inside', until: 'never' } };
    connect.stdin.write(
      `${JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params })}\n`,
    );

    const { id, gate: listing } = await until(async () => (await inside.pending())[0]);
    expect(listeningPorts(connect.pid!)).toEqual([Number(new URL(listing.admin).port)]);
    await at.must(['approve', id], home);
    await until(() => at.ran().includes('inside'));
    expect(JSON.stringify(await inside.status(listing, 0, 10))).toContain('deploy');
    await at.must(['lease', 'revoke', '--subject', 'local', '--gate', listing.urls[0]], home);
    await until(() => heard.includes('lease_revoked'));
    connect.stdin.end();
    expect((await connect).exitCode).toBe(0);
  });

  test('silence denies', async () => {
    const brief = await at.serve({ policy: 'policy.yaml', limits: { approvalSeconds: 1 } });
    const { code, message } = await (await at.client(brief.url)).call('deploy', { job: 'silent' });
    expect([code, message]).toEqual(['approval_required', expect.stringContaining('within 1 s')]);
  });
});
