import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';

import { Deployment, type GateProcess, policy, until } from '../support/deployment.js';
import { loopback } from '../support/loopback.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { terminal } from '../support/terminal.js';

/** Would set the title, clear the screen, go back over the line, and reverse the text. */
const CONTROLS = '\x1b]2;forged\x07\x1b[2J\r\u202e\x9b1m';
const AS_TEXT = String.raw`\u001b]2;forged\u0007\u001b[2J\r\u202e\u009b1m`;

describe.skipIf(lacks('tmux', ...SANDBOX))('in a real terminal', () => {
  let at: Deployment;
  let gate: GateProcess;
  let endpoint = '';
  const open = async (args: string[], columns?: number) => {
    const opened = await terminal(at, args, columns);
    onTestFinished(async () => void (await opened.close()));
    return opened;
  };

  beforeAll(async () => {
    endpoint = `api.jobs.test:${new URL((await loopback(() => [200, 'hi'])).url).port}`;
    at = await Deployment.open([endpoint]);
    const tools = { deploy: { approval: true }, run: { arguments: { '/job': { maxLength: 60 } } } };
    const resolve = { 'api.jobs.test': '127.0.0.1' };
    gate = await at.serve({ resolve, policy: at.write('policy.yaml', policy(1, { tools })) });
  });
  afterAll(() => at?.close());

  test('approve shows controls as text, and takes a yes only for what was read', async () => {
    const [client, screen] = [await at.client(gate.url), await open(['approve'])];
    await screen.shows(/No call waits/);
    const denied = client.call('deploy', { job: CONTROLS });
    const shown = await screen.shows(/y approve/);
    expect(shown).toContain(`"job": "${AS_TEXT}"`);
    expect(shown).toMatch(/Approve this call\?[^]*caller +ana\ntool +deploy\nendpoints +none/);
    expect(await screen.title()).not.toBe('forged');
    await screen.keys('n');
    expect((await denied).code).toBe('approval_required');

    const long = client.call('deploy', { job: 'long', padding: 'x'.repeat(3000), z: 'the end' });
    await screen.shows(/to read on/);
    await screen.keys('y');
    await screen.keys('End');
    await screen.shows(/the end[^]*y approve/);
    expect(at.ran()).toEqual([]);
    await screen.keys('y');
    expect((await long).code).toBe('ok');
    await screen.keys('q');
    expect(await screen.shows(/exit status 0/)).not.toContain('the end');
  });

  test.each([
    ['y', /did \\u001b[^]*exit status 0/],
    ['', /approval_required[^]*exit status 3/],
  ])("invoke asks for Host policy's approval, and hears %j", async (answer, ending) => {
    const host = at.write('host.yaml', policy(1, { tools: { run: { approval: true } } }));
    const args = ['--args', JSON.stringify({ job: CONTROLS }), '--host-policy', host];
    const screen = await open(['invoke', 'run', ...args, '--gate', gate.url]);
    expect(await screen.shows(/Approve this call\? \[y\/N\]/)).toContain(AS_TEXT);
    await screen.keys(answer, 'Enter');
    await screen.shows(ending);
    expect(await screen.title()).not.toBe('forged');
  });

  test('watch fits 80 and 160 columns, revokes and approves', async () => {
    const [ana, odd] = [await at.client(gate.url), await at.client(gate.url, `漢${CONTROLS}`)];
    await ana.call('download', { url: `http://${endpoint}/` });
    await odd.call('run', { job: 'x'.repeat(61) });
    const slow = ana.call('run', { job: 'slow', until: 'watched' });
    await until(() => at.ran().includes('slow'));
    const lease = await ana.lease('note', { job: 'n' });
    const waiting = ana.call('deploy', { job: 'watched' });

    const screen = await open(['watch']);
    const narrow = await screen.shows(/1 call to approve/);
    expect(narrow).toMatch(/^com\.example\/jobs +jobs v1 +\d+ +\d+ +[\d.]+ m?s +[\d.]+ m?s$/m);
    expect(narrow).toMatch(new RegExp(`^\\w{8} +1 +[\\d.]+ m?s ago +${endpoint} +ok +1$`, 'm'));
    expect(narrow).toMatch(
      /ana +run +running .*\n.*漢\\u001b.* run +out_of_bounds +tools\.run\.arg/,
    );
    expect(narrow.trimEnd().split('\n')).toHaveLength(23);
    await screen.resize(160);
    await screen.shows(
      /com\.example\/jobs +ana +run +high +\w{8} running[^]*\(policy\.yaml:\d+\)\n/,
    );
    expect(await screen.title()).not.toBe('forged');

    for (const [key, shown] of [
      ['Down', /paused/],
      ['r', /Revoke:/],
      ['c', /Revoked.*deny rule/],
    ] as const) {
      await screen.keys(key);
      await screen.shows(shown);
    }
    expect((await ana.call('note', { job: 'n' }, lease)).code).toBe('lease_revoked');
    expect(await slow).toMatchObject({ code: 'lease_revoked', ran: true });
    await screen.keys('a');
    await screen.shows(/y approve/);
    await screen.keys('y');
    at.release('watched');
    expect((await waiting).code).toBe('ok');
  });
});
