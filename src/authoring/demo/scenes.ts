import { appendFile, cp, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';

import { AcleError, type ErrorCode } from '../../core/errors/errors.js';
import { listen, parseListenAddress } from '../../core/http/listen.js';
import { isArray, type JsonObject, objectOf, stringifyJson } from '../../core/json/json.js';
import { PACKAGE_ROOT } from '../../core/platform/package.js';
import type { Stage } from './stage.js';

/** The three commands, on a server that is built with the official SDK and knows nothing of acle. */
export async function showHonestServer({ workshop, sandbox, tell }: Stage): Promise<void> {
  const server = [process.execPath, join(PACKAGE_ROOT, 'templates', 'server', 'index.js')];
  const naming = ['--name', 'com.example/notes', '--out', 'notes.json'];

  const { tools } = await workshop.must(['manifest', 'init', ...naming, ...sandbox], server);
  const count = isArray(tools) ? tools.length : 0;
  tell({ step: 'manifest init', saw: `pinned the code and ${count} tools of a notes server` });

  await workshop.must(['manifest', 'sign', 'notes.json']);
  tell({ step: 'manifest sign', saw: 'signed that manifest with a new local key' });

  const call = ['save_note', '--args', JSON.stringify({ title: 'a', text: 'hi' })];
  const gating = ['--manifest', 'notes.json', ...sandbox];
  const outcome = await workshop.must(['invoke', ...call, ...gating], server);
  tell({ step: 'invoke save_note', saw: 'saved a note under a single-use lease' });

  await writeFile(workshop.path('call.json'), stringifyJson(outcome));
  const { receipt } = await workshop.must(['receipt', 'verify', 'call.json']);
  const { evidence, confinement } = objectOf(receipt);
  const facts = `evidence ${stringifyJson(evidence ?? null)}, confinement ${stringifyJson(confinement ?? null)}`;
  tell({ step: 'receipt verify', saw: `the receipt is valid offline: ${facts}` });
}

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
