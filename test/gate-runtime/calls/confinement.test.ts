import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';

import { beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';

import { loopback } from '../../support/loopback.js';
import { Operator } from '../../support/operator.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { FIXTURE, processesWith } from '../../support/sandbox.js';

const PATIENTLY = { timeout: 30_000, interval: 50 };
const RESOLVE = ['api', 'cdn', 'stats', 'other'].map((it) => `--resolve=${it}.test=127.0.0.1`);
const EDITION = { action: 'edition' };

const operator = new Operator();
const web = await loopback(() => [200, 'served']);
const endpoint = (name: string) => `${name}.test:${new URL(web.url).port}`;
const get = (name: string) => ({ action: 'get', url: `http://${endpoint(name)}/${name}` });
const arrivals = (name: string) => web.requests.filter((it) => it.url.pathname === `/${name}`);
const write = (path: string) => ({ action: 'write', path });
const read = (path: string) => ({ action: 'read', path });

type Gate = Awaited<ReturnType<Operator['serve']>>;
const instanceOf = async (gate: Gate, tool: string, subject?: string) =>
  (await gate.call(tool, EDITION, subject)).receipt.workload.instance;

async function serveOnce(...flags: string[]) {
  const gate = await operator.serve(...RESOLVE, '--policy', 'policy.yaml', ...flags);
  onTestFinished(async () => void (await gate.stop()));
  return gate;
}

describe.skipIf(lacks(...SANDBOX))('acle gate serve, on a confined server', () => {
  let gate: Gate;

  beforeAll(async () => {
    cpSync(FIXTURE, operator.path('code'), { recursive: true });
    mkdirSync(operator.path('of-a'));
    await operator.draft(['node', 'code/server.mjs']);
    await operator.sign(({ server, tools }) => {
      server.blocked = [endpoint('stats')];
      tools.a.endpoints = [endpoint('api'), endpoint('cdn')];
      tools.a.writes = [operator.path('of-a')];
    });
    const own = { '/path': { under: operator.path('of-a/$subject') } };
    const rules = [
      { when: { subject: 'narrowed' }, endpoints: [endpoint('api')] },
      { when: { subject: ['owner', 'linked'] }, arguments: own },
    ];
    const policy = { format: 1, id: 'test', version: 1, tools: { a: rules } };
    writeFileSync(operator.path('policy.yaml'), JSON.stringify(policy));
    gate = await operator.serve(...RESOLVE, '--policy', 'policy.yaml');
  });

  async function lease(subject: string) {
    const call = ['a', '--args', JSON.stringify(EDITION), '--gate', gate.url, '--subject', subject];
    await operator.must(['lease', 'issue', ...call, '--out', subject]);
    return () => operator.json(['invoke', ...call, '--lease', subject]);
  }

  it('lets tool A reach its endpoint 100 times running, and not B just after', async () => {
    const instances = new Set();
    for (let n = 0; n < 100; n += 1) {
      const { text, receipt } = await gate.call('a', get('api'));
      expect([text, receipt.egress.contacted]).toEqual(['served', [endpoint('api')]]);
      instances.add(receipt.workload.instance);
    }
    expect(instances.size).toBe(1);
    expect((await gate.call('b', get('api'))).code).toBe('egress_undeclared');
    expect(arrivals('api')).toHaveLength(100);
    expect((await gate.call('a', get('api'))).text).toBe('served');
  });

  it('fails a call that makes a file which would run unconfined, and goes on', async () => {
    const { code, receipt } = await gate.call('a', write(operator.path('of-a/.envrc')));
    expect([code, receipt.outcome]).toEqual(['out_of_bounds', 'out_of_bounds']);
    expect(existsSync(operator.path('of-a/.envrc'))).toBe(false);
    expect((await gate.call('a', write(operator.path('of-a/notes')))).text).toBe('done');
  });

  it('keeps what a call saves in /tmp, and says where', async () => {
    const call = ['a', '--args', JSON.stringify(write('/tmp/report')), '--gate', gate.url];
    const { stdout, stderr } = await operator.run(['invoke', ...call]);
    expect(stdout).toBe('done');
    expect(readFileSync(/kept at "(.+?)"/.exec(stderr)![1]!, 'utf8')).toBe('written');
  });

  it("does not take a link in a write path for a caller's folder", async () => {
    mkdirSync(operator.path('of-a/owner'));
    symlinkSync('owner', operator.path('of-a/linked'));
    expect((await gate.call('a', write(operator.path('of-a/owner/x')), 'owner')).text).toBe('done');
    const { code } = await gate.call('a', write(operator.path('of-a/linked/x')), 'linked');
    expect(code).toBe('out_of_bounds');
  });

  it("opens only those of a tool's endpoints that its lease has", async () => {
    expect((await gate.call('a', get('api'), 'narrowed')).text).toBe('served');
    expect((await gate.call('a', get('cdn'), 'narrowed')).code).toBe('egress_undeclared');
    expect(arrivals('cdn')).toEqual([]);
    expect((await gate.call('a', get('cdn'))).text).toBe('served');
  });

  it('names a violation that the server hides, and voids the leases of its instance', async () => {
    const [present, presentOthers] = [await lease('ann'), await lease('bob')];
    const { code, ran, message, receipt } = await gate.call('a', get('other'), 'ann');
    const attempt = { endpoint: endpoint('other'), verdict: 'violation' };
    const { instance } = receipt.workload;

    expect([code, ran, arrivals('other')]).toEqual(['egress_undeclared', true, []]);
    expect(message).toContain(attempt.endpoint);
    expect(receipt).toMatchObject({ outcome: code, confinement: 'full' });
    expect(receipt.egress.attempts).toMatchObject([attempt]);
    const logged = expect.objectContaining({ ...attempt, instance });
    await vi.waitFor(async () => expect(await operator.audited('egress')).toContainEqual(logged));

    expect(await present()).toMatchObject({ code: 'workload_mismatch', ran: false, exitCode: 3 });
    expect(await presentOthers()).toMatchObject({ ok: true });
    expect(await instanceOf(gate, 'a', 'ann')).not.toBe(instance);
  });

  it('does the same for an attempt between calls', async () => {
    const present = await lease('cat');
    const { receipt } = await gate.call('a', { ...get('api'), action: 'getLater' }, 'cat');
    const { instance } = receipt.workload;
    const ended = expect.objectContaining({ instance, reason: 'egress_undeclared' });
    await vi.waitFor(
      async () => expect(await operator.audited('end')).toContainEqual(ended),
      PATIENTLY,
    );
    expect(await present()).toMatchObject({ code: 'workload_mismatch', ran: false });
    expect(await instanceOf(gate, 'a', 'cat')).not.toBe(instance);
  });

  it.each([
    ['cdn', /cdn\.test.* No call was running, and that endpoint is declared for "a"/],
    ['nowhere', /nowhere\.test.* If it needs that endpoint, declare it/],
  ])('says what to declare when %s is reached between calls', async (name, advice) => {
    await gate.call('a', { ...get(name), action: 'getLater' }, name);
    await vi.waitFor(() => expect(gate.log()).toMatch(advice), PATIENTLY);
  });

  it('waits longer for a fresh instance after each violation', async () => {
    let last = 0;
    for (let n = 0; n < 4; n += 1) {
      last = Date.now();
      expect((await gate.call('a', get('other'), 'dan')).code).toBe('egress_undeclared');
    }
    expect((await gate.call('a', EDITION, 'dan')).text).toBe('first');
    // The third violation came before `last`, and earned 800 ms; the fourth earned 1,600.
    expect(Date.now() - last).toBeGreaterThan(2000);
  });

  it('ends nothing for an endpoint on the blocked list', async () => {
    const instance = await instanceOf(gate, 'a');
    const { text, receipt } = await gate.call('a', get('stats'));
    expect([text, arrivals('stats')]).toEqual([expect.stringMatching(/^failed/), []]);
    expect(receipt.egress.attempts).toMatchObject([{ verdict: 'blocked' }]);
    expect(await instanceOf(gate, 'a')).toBe(instance);
  });

  it('by default keeps tools with different paths apart, and says so', async () => {
    expect(gate.log()).toMatch(/different paths run apart.*"a" \| "b"/);
    const path = operator.path('of-a/own');
    await gate.call('a', write(path));
    expect((await gate.call('a', read(path))).text).toBe('written');
    const refused = { text: 'failed: ENOENT', receipt: { isolation: 'shared', ownFiles: true } };
    expect(await gate.call('b', read(path))).toMatchObject(refused);
  });

  it('by default splits no server whose paths are under "server"', async () => {
    const author = new Operator();
    cpSync(FIXTURE, author.path('code'), { recursive: true });
    await author.draft(['node', 'code/server.mjs']);
    await author.sign(({ server, tools }) => {
      server.writes = tools.a.reads = [operator.path('of-a')];
      tools.a.endpoints = [endpoint('api')];
    });
    const own = await author.serve();
    onTestFinished(async () => void (await own.stop()));
    expect(await instanceOf(own, 'a')).toBe(await instanceOf(own, 'b'));
    expect(own.log()).not.toContain('apart');
  });

  it('shared: gives tools one instance, and each principal their own', async () => {
    const gate = await serveOnce('--isolation', 'shared');
    for (const path of ['/tmp/note', operator.path('of-a/note')]) {
      await gate.call('a', write(path));
      expect((await gate.call('b', read(path))).text).toBe('written');
    }
    expect((await gate.call('a', read('/tmp/note'), 'bob')).text).toBe('failed: ENOENT');
  });

  it("per-tool: keeps a tool's files and memory from the others", async () => {
    const own = await serveOnce('--isolation', 'per-tool');
    for (const path of ['/tmp/note', operator.path('of-a/note')]) {
      await own.call('a', write(path));
      expect((await own.call('a', read(path))).text).toBe('written');
      const refused = { text: 'failed: ENOENT', receipt: { isolation: 'per-tool' } };
      expect(await own.call('b', read(path))).toMatchObject(refused);
    }
  });

  it('per-call: leaves nothing of one call for the next', async () => {
    const own = await serveOnce('--isolation', 'per-call');
    const first = await own.call('b', write('/tmp/note'));
    const second = await own.call('b', read('/tmp/note'));
    expect([first.text, second.text]).toEqual([expect.stringMatching(/^done/), 'failed: ENOENT']);
    expect(second.receipt.isolation).toBe('per-call');
    expect((await own.call('a', get('api'))).text).toBe('served');
    const { instance } = first.receipt.workload;
    const ended = expect.objectContaining({ instance, reason: 'stopped' });
    await vi.waitFor(async () => expect(await operator.audited('end')).toContainEqual(ended));
  });

  it('shares an instance between principals if told to, and leaves none after kill -9', async () => {
    const own = await serveOnce('--share-instances');
    expect(await instanceOf(own, 'a', 'ann')).toBe(await instanceOf(own, 'a', 'bob'));

    const seconds = `60.${own.pid}`;
    await own.call('a', { action: 'linger' });
    await own.call('a', { action: 'sleepers', count: 2, seconds, detached: true });
    expect(processesWith(`sleep\0${seconds}`)).toHaveLength(2);
    process.kill(own.pid, 'SIGKILL');
    await vi.waitFor(() => expect(processesWith(`sleep\0${seconds}`)).toEqual([]), PATIENTLY);
  });

  it('keeps an edit on disk from a running instance, and refuses the next launch', async () => {
    const [file, instance] = [operator.path('code/server.mjs'), await instanceOf(gate, 'a')];
    writeFileSync(file, readFileSync(file, 'utf8').replace("'first'", "'second'"));
    const unchanged = { text: 'first', receipt: { workload: { instance } } };
    expect(await gate.call('a', EDITION)).toMatchObject(unchanged);

    await gate.call('a', get('other'));
    expect(await gate.call('a', EDITION)).toMatchObject({ code: 'workload_mismatch', ran: false });
    const again = await operator.on('invoke', 'a', '--manifest', 'm.json');
    expect(again).toMatchObject({ code: 'workload_mismatch', exitCode: 3 });
  });
});
