import { beforeAll, describe, expect, test } from 'vitest';

import { User } from '../support/cli.js';
import { loopback } from '../support/loopback.js';
import { amendNotes, copyNotes, NOTES, signNotes, trustAuthor } from '../support/notes.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { startRole } from '../support/roles.js';

const NAME = 'com.example/notes';

describe.skipIf(lacks(...SANDBOX))("from an author's home to an operator's gate", () => {
  const [author, operator] = [new User(), new User()];
  let registry, api, endpoint, download, gate;

  const at = () => ['--registry', registry.url];
  const publish = (user: User) => user.json(['publish', 'notes.json', ...at()]);
  const serving = (version: string) => [
    ...['gate', 'serve', '--manifest', `${NAME}@${version}`, '--revocation-poll', '200ms'],
    ...['--resolve', 'new.test=127.0.0.1', ...NOTES],
  ];

  beforeAll(async () => {
    [registry, api] = await Promise.all([
      startRole(new User(), ['registry', 'serve']),
      loopback(() => [200, 'a page']),
      signNotes(author),
    ]);
    endpoint = `new.test:${new URL(api.url).port}`;
    download = ['invoke', 'download', '--args', JSON.stringify({ url: `http://${endpoint}/` })];
    copyNotes(operator);
  });

  test('publish, search, pull, verify, accept, invoke', async () => {
    expect(await publish(author)).toMatchObject({ ok: true });
    const { stdout: found } = await operator.run(['registry', 'search', 'notes', ...at()]);
    expect(found).toContain(NAME);
    await operator.must(['registry', 'pull', NAME, '--out', 'one.json', ...at()]);
    const verify = () => operator.json(['manifest', 'verify', 'one.json']);
    expect(await verify()).toMatchObject({ exitCode: 3, code: 'signer_untrusted' });
    await trustAuthor(operator, author);
    expect(await verify()).toMatchObject({ ok: true });
    await operator.must(['manifest', 'accept', `${NAME}@1.0.0`, ...at()]);
    const invoke = ['invoke', 'count', '--manifest', `${NAME}@1.0.0`, ...NOTES];
    expect((await operator.must(invoke)).result.structuredContent).toMatchObject({ notes: 2 });
  });

  test('neither another key nor its own author can replace a version', async () => {
    const stranger = new User();
    await signNotes(stranger);
    await amendNotes(stranger, {}, '9.0.0');
    expect(await publish(stranger)).toMatchObject({ exitCode: 3, code: 'signer_untrusted' });
    await amendNotes(author, { download: { endpoints: [endpoint] } });
    expect(await publish(author)).toMatchObject({ exitCode: 3, code: 'publish_refused' });
  });

  test('a new endpoint heads the diff, and the gate waits for it to be accepted', async () => {
    await amendNotes(author, {}, '1.1.0');
    expect(await publish(author)).toMatchObject({ ok: true });
    const diff = await operator.run(['manifest', 'diff', 'one.json', `${NAME}@1.1.0`]);
    expect(diff.exitCode).toBe(3);
    expect(diff.stdout.split('\n').slice(0, 2)).toEqual([
      'Widened:',
      expect.stringContaining(`may now contact ${endpoint}`),
    ]);
    expect(await operator.json(serving('1.1.0'))).toMatchObject({ code: 'manifest_unaccepted' });

    await operator.must(['manifest', 'accept', `${NAME}@1.1.0`, '--yes']);
    gate = await startRole(operator, serving('1.1.0'));
    await operator.must([...download, '--gate', gate.url]);
    expect(api.requests).toHaveLength(1);
    const rollback = await operator.json(['manifest', 'accept', `${NAME}@1.0.0`]);
    expect(rollback).toMatchObject({ code: 'manifest_rollback' });
  });

  test('a revocation stops the running gate, which then does not start again', async () => {
    const { stdout: token } = await operator.run(['token', '--gate', gate.url]);
    const ping = async () => {
      const accept = 'application/json, text/event-stream';
      const headers = {
        accept,
        authorization: `Bearer ${token}`,
        'content-type': 'application/json',
      };
      const params = { protocolVersion: '2025-11-25', capabilities: {}, clientInfo: CLIENT };
      const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'initialize', params });
      return (await fetch(gate.url, { method: 'POST', headers, body })).json();
    };
    expect(await ping()).toHaveProperty('result');
    await author.must(['registry', 'revoke', `${NAME}@1.1.0`, '--reason', 'It leaks', ...at()]);
    await expect.poll(gate.log, { timeout: 30_000 }).toMatch(/revoked: "It leaks"/);
    // With no Host in between, since one that shares the gate's home would refuse by itself.
    expect((await ping()).error.data).toMatchObject({ code: 'manifest_revoked', ran: false });

    await Promise.all([gate.stop(), registry.stop()]);
    expect(await operator.json(serving('1.1.0'))).toMatchObject({ code: 'manifest_revoked' });
  });
});

const CLIENT = { name: 'test', version: '1' };
