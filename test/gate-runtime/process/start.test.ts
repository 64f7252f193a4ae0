import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { beforeAll, describe, expect, it, onTestFinished, vi } from 'vitest';

import { checkEncrypted } from '../../../gate-runtime/process/addresses.js';
import { readConfig } from '../../../gate-runtime/process/config.js';
import { silentLog } from '../../../src/core/errors/log.js';
import { openHost } from '../../../src/core/host/open.js';
import { settingsIn } from '../../../src/ui/flags/gate.js';
import { copyNotes } from '../../support/notes.js';
import { Operator } from '../../support/operator.js';
import { lacks } from '../../support/programs.js';
import { gateFor, home, said, Script } from '../../support/script.js';
import { serve } from '../../support/serving.js';

const operator = new Operator();
beforeAll(async () => {
  copyNotes(operator);
  await operator.draft(['node', 'notes.mjs'], 'com.example/notes', ['--unconfined']);
  await operator.sign();
});
const SERVE = ['gate', 'serve', '--manifest', 'm.json', '--unconfined'];

describe('beyond loopback', () => {
  const tls = { cert: 'c', key: 'k' };

  it.each([
    [{ listen: '0.0.0.0:1' }, /tokens/],
    [{ listen: '[::]:1', publicUrl: 'http://gate.test/mcp' }, /tokens/],
    [{ adminListen: 'gate.test:1', publicUrl: 'https://gate.test/mcp' }, /admin routes/],
  ])('%j is refused', (settings, cause) => {
    expect(() => checkEncrypted(settings)).toThrow(cause);
  });

  it.each([
    { listen: 8080, adminListen: '[::1]:1' },
    { listen: '0.0.0.0:1', publicUrl: 'https://gate.test/mcp' },
    { listen: '0.0.0.0:1', adminListen: '0.0.0.0:2', tls },
  ])('%j may start', (settings) => {
    expect(() => checkEncrypted(settings)).not.toThrow();
  });

  it('gate serve refuses before it listens, and a Host before it connects', async () => {
    expect(await operator.on(...SERVE, '--listen', '0.0.0.0:0')).toMatchObject({ code: 'usage' });
    const opening = openHost({ url: new URL('http://gate.invalid/mcp'), home, log: silentLog });
    await expect(opening).rejects.toThrow(/unencrypted/);
  });

  it.skipIf(lacks('openssl'))('the admin routes speak TLS, which acle pins', async () => {
    const request =
      'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=gate.test';
    const make = (name: string) =>
      execa('openssl', [...request.split(' '), '-keyout', `${name}.key`, '-out', `${name}.pem`], {
        cwd: operator.cwd,
      });
    await Promise.all([make('ours'), make('other')]);
    const flags = [
      '--tls-cert',
      'ours.pem',
      '--tls-key',
      'ours.key',
      '--admin-listen',
      '0.0.0.0:0',
    ];
    const gate = await serve(operator, [...SERVE.slice(2), ...flags, '--', ...operator.command]);
    onTestFinished(async () => void (await gate.stop()));
    const revoke = () => operator.json(['lease', 'revoke', '--id', 'a', '--gate', gate.url]);
    expect(await revoke()).toMatchObject({ ok: true });

    const path = join(operator.home, 'gates', readdirSync(join(operator.home, 'gates'))[0]);
    const listing = JSON.parse(readFileSync(path, 'utf8'));
    expect(listing.admin).toMatch(/^https:/);
    const certificate = readFileSync(operator.path('other.pem'), 'utf8');
    writeFileSync(path, JSON.stringify({ ...listing, certificate }));
    expect(await revoke()).toMatchObject({ code: 'unreachable' });
  });
});

it('a gate that ran under a policy starts without one only once it is told to', async () => {
  const startAndStop = async (...flags: string[]) =>
    (await operator.serve('--unconfined', ...flags)).stop();
  const refused = { code: 'policy_downgrade', message: expect.stringContaining('--no-policy') };
  writeFileSync(operator.path('policy.yaml'), 'format: 1\nid: strict\nversion: 3\n');
  await startAndStop();
  await startAndStop('--policy', 'policy.yaml');
  expect(await operator.on(...SERVE)).toMatchObject(refused);
  await startAndStop('--no-policy');
  await startAndStop();
  expect(await operator.audited('policy_dropped')).toMatchObject([{ earlier: 'strict version 3' }]);
  await startAndStop('--policy', 'policy.yaml');
  expect(await operator.on(...SERVE)).toMatchObject(refused);
});

describe('acle.yaml', () => {
  const config = (text: string) => {
    writeFileSync(operator.path('acle.yaml'), `format: 1\n${text}\n`);
    return operator.path('acle.yaml');
  };

  it("gives a server its values as they were typed, and acle's own as numbers", async () => {
    const values = '{ PORT: 1.10, MODE: 0755, HEX: 0x1F, BIG: 1e3, ON: True, SAME: *port }';
    const text = `listen: &port 8080\nservers: { a: { command: [run, 3.10, 007], env: ${values} } }`;
    const env = { PORT: '1.10', MODE: '0755', HEX: '0x1F', BIG: '1e3', ON: 'True', SAME: '8080' };
    expect(await readConfig(config(text))).toMatchObject({
      listen: 8080,
      servers: { a: { command: ['run', '3.10', '007'], env } },
    });
  });

  it('fills in variables, and names one that has no value', async () => {
    vi.stubEnv('DB_URL', 'db://$&/${KEPT}');
    onTestFinished(() => void vi.unstubAllEnvs());
    const text = 'command: [run, "${UNSET_HERE:-x}"]\nenv:\n  A: ${DB_URL}\n  B: $${DB_URL} $5';
    expect(await readConfig(config(text))).toMatchObject({
      command: ['run', 'x'],
      env: { A: 'db://$&/${KEPT}', B: '${DB_URL} $5' },
    });
    const missing = readConfig(config('env:\n  A: ${UNSET_HERE}'));
    await expect(missing).rejects.toThrow(/acle.yaml:3:3.* needs the variable UNSET_HERE/);
    await expect(readConfig(config('env: { A: "${env:X}" }'))).rejects.toThrow(/names no variable/);
  });

  it('needs no value for what a flag overrides, or for another server', async () => {
    const env = '{ A: "${UNSET_HERE}" }';
    const flags = { config: config(`env: ${env}\nservers: { a: {}, b: { env: ${env} } }`) };
    const chosen = { ...flags, server: 'a', env: ['A=given'] };
    expect((await settingsIn(chosen, [])).env).toEqual({ A: 'given' });
    await expect(settingsIn({ ...chosen, server: 'b' }, [])).rejects.toThrow(/UNSET_HERE/);
  });
});

it("invoke gives a pipe a tool's text byte for byte", async () => {
  const text = 'a\u200cb\u200dc\r\n\u001b[0md\r\n';
  const script = new Script();
  script.on['tools/call'] = () => said(text);
  const { url } = await gateFor(script);
  const child = operator.run(['invoke', 'low', '--gate', url], { env: { ACLE_HOME: home.root } });
  let piped = '';
  child.stdout.on('data', (chunk) => (piped += chunk));
  await child;
  expect(piped).toBe(text);
});
