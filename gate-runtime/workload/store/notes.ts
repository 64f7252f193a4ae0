import { hash } from 'node:crypto';
import { join } from 'node:path';

import type { Json } from '../../../src/core/json/json.js';
import { jsonOf } from '../../../src/core/platform/disk.js';
import type { Home } from '../../../src/core/storage/home.js';
import { replaceFile } from '../../../src/core/storage/write-file.js';
import { shelf } from './cache-folders.js';

const FORMAT = 1;

/** A note only saves work or improves a message, so one that can't be read counts as absent. */
export function readNote(home: Home, key: string): Json | undefined {
  const note = jsonOf(pathOf(home, key));
  return note['format'] === FORMAT ? note['value'] : undefined;
}

export async function keepNote(home: Home, key: string, value: Json): Promise<void> {
  await replaceFile(pathOf(home, key), JSON.stringify({ format: FORMAT, value }), 0o600);
}

function pathOf(home: Home, key: string): string {
  return join(shelf(home, 'notes'), `${hash('sha256', key, 'hex')}.json`);
}
