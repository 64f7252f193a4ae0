import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';

import { isArray, objectOf, stringifyJson } from '../../core/json/json.js';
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
