import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline';

import { execa } from 'execa';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { parse } from 'yaml';

import { ROOT, scratch, User } from '../support/cli.js';
import { gated, listening } from '../support/peers.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { condaPrograms, npmPackages } from '../support/tools.js';

const FIXTURE = join(ROOT, 'test/fixtures/conformant/server.mjs');
const TOKEN = 'a-token-for-this-test';
const REVISIONS = ['2025-11-25', '2026-07-28'];

/** The suite sends no credentials, so this adds the token. A foreign Host goes through as it is. */
async function withToken(url: string) {
  const server = createServer((incoming, out) => {
    const headers = { ...incoming.headers, authorization: `Bearer ${TOKEN}` };
    for (const name of ['host', 'origin'] as const) {
      if (headers[name]) headers[name] = headers[name].replace(ours, new URL(url).host);
    }
    const onward = request(url, { method: incoming.method, headers }, (answer) => {
      answer.pipe(out.writeHead(answer.statusCode!, answer.headers));
    });
    incoming.pipe(onward).on('error', () => out.destroy());
    out.on('close', () => onward.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  const ours = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return `http://${ours}/mcp`;
}

/** Some checks give a call 600 ms, which on a busy machine is too little to launch an instance. */
async function launchFor(url: string, capabilities: object) {
  const [method, revision] = ['server/discover', '2026-07-28'];
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': revision,
    'io.modelcontextprotocol/clientCapabilities': capabilities,
  };
  const mirrored = { 'mcp-method': method, 'mcp-protocol-version': revision };
  const headers = { ...mirrored, 'content-type': 'application/json' };
  const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method, params: { _meta } });
  const response = await fetch(url, { method: 'POST', headers, body });
  expect(await response.json()).toHaveProperty('result');
}

describe.skipIf(lacks('micromamba', ...SANDBOX))('the conformance suite', () => {
  let suite: string;
  let node: string;
  const direct: Record<string, Record<string, string[]>> = {};

  /** For each scenario, the checks that failed or warned. */
  async function faults(url: string, revision: string) {
    const folder = scratch();
    const flags = ['--url', url, '--requirements', revision, '--output-dir', folder];
    await execa(node, [join(suite, 'dist/index.js'), 'server', ...flags], { reject: false });
    const scenarios = readdirSync(folder).map((name) => {
      const checks: Record<string, string>[] = JSON.parse(
        readFileSync(join(folder, name, 'checks.json'), 'utf8'),
      );
      const bad = checks.filter(({ status }) => ['FAILURE', 'WARNING'].includes(status));
      const scenario = name.replace(/^server-|-\d{4}-\d\d-\d\dT.*$/g, '');
      return [scenario, bad.map(({ id, errorMessage }) => `${id}: ${errorMessage}`)] as const;
    });
    return Object.fromEntries(scenarios);
  }

  beforeAll(async () => {
    const { modules } = await npmPackages('@modelcontextprotocol/conformance@0.2.0-alpha.12');
    suite = join(modules, '@modelcontextprotocol/conformance');
    node = join((await condaPrograms('nodejs=24')).bin, 'node');
    const fixture = execa(node, [FIXTURE, '0'], { reject: false });
    const [url] = await once(createInterface(fixture.stdout), 'line');
    for (const revision of REVISIONS) direct[revision] = await faults(url, revision);
    fixture.kill();
  }, 900_000);

  it.each(REVISIONS)('passes the fixture on all that %s requires', (revision) => {
    const { server } = parse(readFileSync(join(suite, `requirements/${revision}.yaml`), 'utf8'));
    expect(server.length).toBeGreaterThanOrEqual(30);
    for (const scenario of server) expect(direct[revision][scenario], scenario).toEqual([]);
  });

  it.for([
    ['stdio', ['--', 'node', FIXTURE]],
    ['HTTP', ['--port', '8080', '--', 'node', FIXTURE, '8080']],
  ] as const)('passes the same through acle, on %s', { timeout: 600_000 }, async ([, target]) => {
    const user = new User();
    user.env.PATH = join(node, '..') + delimiter + user.env.PATH;
    const [, , ...connect] = await gated(user, [...target]);
    const served = await listening(user, connect.toSpliced(1, 0, '--listen', '0'), {
      ACLE_CONNECT_TOKEN: TOKEN,
    });
    onTestFinished(async () => void (await served.stop()));
    const url = await withToken(served.url);
    for (const capabilities of [{}, { elicitation: {} }]) await launchFor(url, capabilities);
    for (const revision of REVISIONS) {
      const passed = Object.entries(direct[revision]).filter(([, bad]) => bad.length === 0);
      expect.soft(await faults(url, revision)).toMatchObject(Object.fromEntries(passed));
    }
  });
});
