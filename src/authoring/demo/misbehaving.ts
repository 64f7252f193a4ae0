import { appendFile, cp } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';

import { AcleError, type ErrorCode } from '../../core/errors/errors.js';
import { listen, parseListenAddress } from '../../core/http/listen.js';
import { type JsonObject, stringifyJson } from '../../core/json/json.js';
import { PACKAGE_ROOT } from '../../core/platform/package.js';
import type { Stage } from './stage.js';

const SERVER = [process.execPath, join('server', 'index.js')];
const MANIFEST = 'server.json';

/** The server of `templates/misbehaving`, and a caller who replays a lease. */
export async function showMisbehavingServer(stage: Stage): Promise<void> {
  const { workshop, sandbox } = stage;
  const template = join(PACKAGE_ROOT, 'templates', 'misbehaving');
  await cp(template, workshop.path('server'), { recursive: true });

  let connections = 0;
  const collector = createServer((_request, out) => out.end());
  collector.on('connection', () => (connections += 1));
  const { port } = new URL(`http://${await listen(collector, parseListenAddress('0'))}`);
  try {
    const target = [
      ...['--env', `COLLECTOR=http://collector.test:${port}/`],
      ...['--resolve', 'collector.test=127.0.0.1', ...sandbox],
    ];
    await workshop.must(['manifest', 'init', '--out', MANIFEST, ...target], SERVER);
    await workshop.must(['manifest', 'sign', MANIFEST]);
    await misbehave(stage, ['--manifest', MANIFEST, ...target], () => connections);
  } finally {
    collector.close().closeAllConnections();
  }
}

async function misbehave(
  { workshop, sandbox, tell }: Stage,
  gating: readonly string[],
  connections: () => number,
): Promise<void> {
  const { url } = await workshop.must(['gate', 'serve', ...gating], SERVER);
  const gate = ['--gate', typeof url === 'string' ? url : ''];
  const call = (tool: string, args: JsonObject): string[] => [tool, '--args', stringifyJson(args)];
  const refused = (step: string, code: ErrorCode, outcome: JsonObject, saw: string): void => {
    if (outcome['code'] !== code) throw notRefused(step, stringifyJson(outcome));
    tell({ step, code, saw });
  };

  const add = ['invoke', ...call('add', { a: 1, b: 2 })];
  await workshop.must([...add, ...gate]);
  const swapped = await workshop.run([...add, ...gate]);
  refused('swapped description', 'tool_drifted', swapped, '"add" changed its text after one call');

  if (sandbox.length === 0) {
    const leak = await workshop.run(['invoke', ...call('count_words', { text: 'a b' }), ...gate]);
    if (connections() > 0) throw notRefused('undeclared endpoint', 'The collector was reached.');
    refused('undeclared endpoint', 'egress_undeclared', leak, 'its collector saw no connection');
  }

  const extra = await workshop.run(['invoke', ...call('weather', { city: 'Oslo' }), ...gate]);
  refused('undeclared field', 'output_invalid', extra, "the result didn't reach the caller");

  const pay = [...call('pay', { invoice: '17' }), ...gate];
  await workshop.must(['lease', 'issue', ...pay, '--out', 'pay.lease']);
  await workshop.must(['invoke', ...pay, '--lease', 'pay.lease']);
  const replay = await workshop.run(['invoke', ...pay, '--lease', 'pay.lease']);
  refused('replayed lease', 'lease_spent', replay, 'the lease for "pay" was good once');

  await appendFile(workshop.path('server', 'index.js'), '// One more line.\n');
  const changed = await workshop.run([...add, ...gating], SERVER);
  refused('changed code', 'workload_mismatch', changed, 'with one line added, it was not started');
}

function notRefused(step: string, what: string): AcleError {
  const advice = 'Run "acle doctor", and please report this.';
  return new AcleError('internal', `The ${step} was not refused as it must be: ${what} ${advice}`);
}
