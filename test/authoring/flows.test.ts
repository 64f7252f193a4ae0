import { readFileSync, writeFileSync } from 'node:fs';

import { describe, expect, it, onTestFinished } from 'vitest';

import { type Party, pathsAmong } from '../../src/authoring/flows/paths.js';
import { seemsToRead, suggestLabels } from '../../src/authoring/flows/suggest.js';
import { ANYWHERE } from '../../src/core/flows/rules.js';
import { EditorUser } from '../support/editor.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { terminal } from '../support/terminal.js';

const takesUrl = { inputSchema: { properties: { url: {} } } };
const manifestOf = (server: object, tools: Record<string, object> = {}) => ({
  server,
  tools: Object.fromEntries(
    Object.entries(tools).map(([name, it]) => [name, { risk: 'high', definition: {}, ...it }]),
  ),
});

describe('a suggestion', () => {
  it.each([
    [{}, {}, []],
    [{ reads: ['${arg1}'] }, {}, ['data:private']],
    [{ reads: ['/opt/chrome', '/home/u/.cache/browsers'] }, {}, []],
    [{}, { hasCredential: true }, ['data:private']],
    [{ endpoints: ['localhost:5432'] }, {}, ['data:private']],
    [{ endpoints: ['*:443'] }, {}, ['untrusted']],
    [{}, { isRemote: true }, ['untrusted']],
    [{}, { open: 'network' }, ['untrusted']],
    [{}, { open: 'files and network' }, ['data:private', 'untrusted']],
  ])('for %j with %j is %j', (server, setting, labels) => {
    const found = suggestLabels(manifestOf(server), { open: 'nothing', ...setting });
    expect(found.map(({ label }) => label)).toEqual(labels);
  });

  it.each([
    ['get_issue', {}, true],
    ['listCommits', {}, true],
    ['create_list', {}, false],
    ['get_or_create', {}, false],
    ['get_page', { definition: takesUrl, operation: 'read' }, false],
    ['get_paid', { definition: { annotations: { readOnlyHint: false } } }, false],
    ['query', { operation: 'read' }, true],
  ])('takes %s %j as a read: %s', (name, profile, isRead) => {
    expect(seemsToRead(manifestOf({}, { [name]: profile, a: {}, b: {} }), name)).toBe(isRead);
  });

  it('looks past a word that every name begins with', () => {
    const manifest = manifestOf({}, { chat_list: {}, chat_post: {}, chat_get_user: {} });
    const reads = Object.keys(manifest.tools).filter((it) => seemsToRead(manifest, it));
    expect(reads).toEqual(['chat_list', 'chat_get_user']);
  });
});

describe('a path', () => {
  const party = (name: string, more: Partial<Party>): Party => ({
    ...{ name, labels: [], unmarked: [], acts: [], policies: [] },
    ...more,
  });
  const both = { after: { data: '*', untrusted: true }, only: [] };
  const [mail, send] = ['mail.test:443', { by: 'send', isRead: false }];
  const suggested = { labels: [], unmarked: [{ label: 'data:private', why: '' }] };

  it.each([
    ['no rule', [], [mail], {}, true],
    ['the rule', [both], [mail], {}, false],
    ['the rule, and a server that can reach anything', [both], [ANYWHERE], {}, false],
    ['a rule that leaves a named endpoint', [{ ...both, only: [mail] }], [mail], {}, false],
    ['a rule that leaves every host', [{ ...both, only: ['*:443'] }], ['*:443'], {}, true],
    ['a rule about one of two classes', [{ ...both, after: { data: 'pii' } }], [mail], {}, true],
    ['the rule, but no label', [both], [mail], suggested, true],
  ])('with %s is open or not', (_, flows, reach, holder, open) => {
    const paths = pathsAmong([
      party('crm', { labels: ['data:pii', 'data:health'], ...holder }),
      party('web', { labels: ['untrusted'], acts: [{ by: 'get', isRead: true, reach: [mail] }] }),
      party('mail', { acts: [{ ...send, reach }], policies: [{ flows, cite: (it) => it }] }),
    ]);
    expect(paths).toMatchObject([
      {
        private: 'crm',
        untrusted: 'web',
        through: 'mail',
        open,
        rule: open ? undefined : '/flows/0',
      },
    ]);
  });
});

describe.skipIf(lacks(...SANDBOX))('wrapped entries', () => {
  const user = new EditorUser();
  const path = user.saveServers({
    notes: { command: 'node', args: ['@SERVER@', '@NOTES@'], env: { API_URL: 'https://a.test' } },
    other: { command: 'no-such-program' },
  });
  const flowsAfter = async (...flags: string[]) => (await user.must(['wrap', ...flags])).flows;

  it('are reported, labelled, corrected and left alone again', async () => {
    expect(await flowsAfter()).toMatchObject({ on: false, open: 1 });
    const { stdout, stderr } = await user.run(['flow', 'report']);
    expect(stdout).toMatch(/Out through notes, to a.test:443: open[^]*other: no flow sees it/);
    expect(stderr).toContain('acle wrap --flows');
    expect(await flowsAfter('--flows', '--dry-run')).toMatchObject({ on: true, open: 0 });
    expect(await flowsAfter()).toMatchObject({ on: false });
    expect(await flowsAfter('--flows')).toMatchObject({ on: true, open: 0 });
    expect((await user.must(['flow', 'report'])).agents[0].paths).toMatchObject([
      { open: false, rule: expect.stringContaining('flows.yaml:5') },
    ]);
    expect((await flowsAfter('--server', 'notes', '--label', 'private')).servers).toEqual([
      { name: 'notes', labels: ['data:private'] },
    ]);
    expect(await flowsAfter('--no-flows')).toMatchObject({ on: false, open: 0 });
  });

  it.skipIf(lacks('tmux'))('have their labels corrected on a terminal', async () => {
    const at = { path: (it: string) => user.path(it), home: user.home, folder: user.cwd };
    const args = ['wrap', '--server', 'notes', '--flows'];
    const screen = await terminal(at, args, 200, 50, { HOME: user.account });
    onTestFinished(async () => void (await screen.close()));
    for (const question of [/correct any/, /Correct "notes"/, /return private/, /strangers/]) {
      await screen.shows(question);
      await screen.keys('y', 'Enter');
    }
    await screen.shows(/exit status 0/);
    expect((await flowsAfter()).servers[0].labels).toEqual(['data:private', 'untrusted']);
  });

  it("are reported from a gate's configuration, and what the report says to add closes them", async () => {
    const { args } = user.entry(path, 'notes');
    const manifest = args[args.indexOf('--manifest') + 1];
    const policy = user.save(user.path('p.yaml'), 'format: 1\nid: p\nversion: 1\n');
    const servers = { notes: { manifest, policy, command: ['${UNSET}'] } };
    user.save(user.path('acle.yaml'), JSON.stringify({ format: 1, servers }));
    const report = () => user.must(['flow', 'report', '--config', 'acle.yaml']);
    const { open, agents } = await report();
    writeFileSync(policy, readFileSync(policy, 'utf8') + agents[0].additions[0].add.join('\n'));
    expect([open, await report()]).toMatchObject([
      1,
      { open: 0, agents: [{ paths: [{ open: false }] }] },
    ]);
  });

  it('stay open at a gate while any call can go unmarked', async () => {
    const { args } = user.entry(path, 'notes');
    const manifest = args[args.indexOf('--manifest') + 1];
    const [tool] = Object.keys(JSON.parse(readFileSync(manifest, 'utf8')).tools);
    const flows = [{ after: { data: '*', untrusted: true }, only: [] }];
    const [data, untrusted] = [{ data: 'private' }, { untrusted: true }];
    const openUnder = async (rules: object[], key = 'policy') => {
      const policy = JSON.stringify({ format: 1, id: 'p', version: 1, rules, flows });
      const settings = { format: 1, manifest, [key]: user.save(user.path('p.yaml'), policy) };
      user.save(user.path('acle.yaml'), JSON.stringify(settings));
      return (await user.must(['flow', 'report', '--config', 'acle.yaml'])).open;
    };
    const one = { ...data, when: { tool } };
    expect(await openUnder([data, untrusted])).toBe(0);
    expect(await openUnder([one, untrusted, { deny: true, unless: { tool } }])).toBe(0);
    expect(await openUnder([one, untrusted])).toBe(1);
    expect(await openUnder([data, { ...untrusted, when: { tool } }])).toBe(1);
    expect(await openUnder([{ ...data, when: { subject: 'ben' } }, untrusted])).toBe(1);
    expect(await openUnder([data, { ...untrusted, unless: { group: 'leads' } }])).toBe(1);
    expect(await openUnder([data, untrusted], 'hostPolicy')).toBe(1);
  });

  it("stay open under an entry's own policy while any call can go unmarked", async () => {
    const { args, ...entry } = user.entry(path, 'notes');
    const policy = user.path('host.yaml');
    const edited = args.toSpliced(args.indexOf('--manifest'), 0, '--host-policy', policy);
    const config = user.save(
      user.path('own.json'),
      JSON.stringify({ mcpServers: { notes: { ...entry, args: edited } } }),
    );
    const openUnder = async (rules: object[]) => {
      const flows = [{ after: { data: '*', untrusted: true }, only: [] }];
      user.save(policy, JSON.stringify({ format: 1, id: 'h', version: 1, rules, flows }));
      return (await user.must(['flow', 'report', config])).open;
    };
    await user.must(['wrap', '--no-flows']);
    expect(await openUnder([{ data: 'private' }, { untrusted: true }])).toBe(0);
    expect(
      await openUnder([{ data: 'private', when: { tool: 'list' } }, { untrusted: true }]),
    ).toBe(1);
  });
});
