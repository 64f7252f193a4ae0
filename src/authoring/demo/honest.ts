import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';

import { AcleError } from '../../core/errors/errors.js';
import { isArray, objectOf, stringifyJson } from '../../core/json/json.js';
import type { Stage } from './stage.js';

const SERVER = '@modelcontextprotocol/server-filesystem';

/** The three commands, on a real server that knows nothing of acle. */
export async function showHonestServer({ workshop, sandbox, tell }: Stage): Promise<void> {
  const notes = workshop.path('notes');
  await mkdir(notes, { recursive: true });
  const entry = createRequire(import.meta.url).resolve(`${SERVER}/dist/index.js`);
  const server = [process.execPath, entry, notes];

  const naming = ['--name', 'com.example/files', '--out', 'files.json', '--write', notes];
  const { tools } = await workshop.must(['manifest', 'init', ...naming, ...sandbox], server);
  const count = isArray(tools) ? tools.length : 0;
  tell({ step: 'manifest init', saw: `pinned the code and ${count} tools of ${SERVER}` });

  await workshop.must(['manifest', 'sign', 'files.json']);
  tell({ step: 'manifest sign', saw: 'signed that manifest with a new local key' });

  const path = workshop.path('notes', 'a.txt');
  const call = ['write_file', '--args', JSON.stringify({ path, content: 'hi' })];
  const gating = ['--manifest', 'files.json', ...sandbox];
  const outcome = await workshop.must(['invoke', ...call, ...gating], server);
  if ((await readFile(path, 'utf8')) !== 'hi') throw new AcleError('internal', 'No file was made.');
  tell({ step: 'invoke write_file', saw: 'wrote notes/a.txt under a single-use lease' });

  await writeFile(workshop.path('call.json'), stringifyJson(outcome));
  const { receipt } = await workshop.must(['receipt', 'verify', 'call.json']);
  const { evidence, confinement } = objectOf(receipt);
  const facts = `evidence ${stringifyJson(evidence ?? null)}, confinement ${stringifyJson(confinement ?? null)}`;
  tell({ step: 'receipt verify', saw: `the receipt is valid offline: ${facts}` });
}
