import { readdirSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';

import { Deployment, until } from '../support/deployment.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { freePort } from '../support/redis.js';
import { debianPrograms, pythonEnv } from '../support/tools.js';

const TRACE = '4bf92f3577b34da6a3ce929d0e0e4736';
const STEPS = ['token', 'lease', 'sender', 'workload', 'discovery', 'bounds', 'state'];

describe.skipIf(lacks('apt-get', 'python3', ...SANDBOX))('telemetry', () => {
  let at: Deployment;
  beforeAll(async () => void (at = await Deployment.open()));
  afterAll(() => at?.close());

  test('promtool finds no fault in the metrics', async () => {
    const { bin } = await debianPrograms('prometheus');
    const gate = await at.serve({ metricsListen: 0 });
    const client = await at.client(gate.url);
    const lease = await client.lease('run', { job: 'a' });
    for (let n = 0; n < 2; n += 1) await client.call('run', { job: 'a' }, lease);
    await gate.reload();
    const input = await (await fetch(gate.metrics)).text();
    expect(input).toContain('code="lease_spent"');
    const { all } = await execa(join(bin, 'promtool'), ['check', 'metrics'], { input, all: true });
    expect(all).toBe('');
    await gate.stop();
  });

  test("the Rotel collector gets a span for each step, in the script's own trace", async () => {
    const lib = join((await pythonEnv('rotel==0.0.1a15')).root, 'lib');
    const agent = join(lib, readdirSync(lib)[0]!, 'site-packages', 'rotel', 'rotel-agent');
    const [http, grpc] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
    const listening = ['--otlp-http-endpoint', http, '--otlp-grpc-endpoint', grpc];
    const printing = ['--debug-log', 'traces', '--debug-log-verbosity', 'detailed'];
    const words = ['start', ...listening, ...printing, '--exporter', 'blackhole'];
    const collector = execa(agent, words, { all: true, reject: false });
    onTestFinished(() => void collector.kill());
    let received = '';
    collector.all.on('data', (chunk) => (received += chunk));

    const gate = await at.serve({ otlp: `http://${http}` });
    const traced = ['env', `TRACEPARENT=00-${TRACE}-00f067aa0ba902b7-01`];
    const invoke = ['invoke', 'run', '--args', '{"job":"b"}', '--gate', gate.url];
    expect((await at.run(invoke, at.home, traced)).stdout).toBe('did b');
    await gate.stop();
    await until(() => received.includes('tools/call run'));
    const spans = received.split(/Span #\d+/).slice(1);
    const names = spans.map((span) => /Name\s*: (.*)/.exec(span)?.[1]);
    const steps = [...STEPS, 'issue', 'intent', 'execute', 'result'].map((step) => `acle.${step}`);
    expect(names).toEqual(expect.arrayContaining([...steps, 'acle/lease run', 'tools/call run']));
    expect(spans.filter((span) => !span.includes(TRACE))).toEqual([]);
  });
});
