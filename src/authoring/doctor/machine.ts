import { rm } from 'node:fs/promises';
import { join } from 'node:path';

import { descriptorLimit, descriptorsFor } from '../../../gate-runtime/process/descriptors.js';
import { asAcleError } from '../../core/errors/errors.js';
import { randomId } from '../../core/json/digest.js';
import { Home } from '../../core/storage/home.js';
import { createFile } from '../../core/storage/write-file.js';
import type { Layer } from './diagnosis.js';

/** Writes a file in the home, and removes it. */
export async function checkHome(): Promise<Layer> {
  try {
    const { root } = await Home.open();
    const path = join(root, `doctor-${randomId()}`);
    await createFile(path, Buffer.alloc(64 * 1024), 0o600).finally(() =>
      rm(path, { force: true }).catch(() => undefined),
    );
    return { name: 'home', works: true, detail: `A file was written in ${root}.` };
  } catch (error) {
    const fix =
      'A gate denies every call until its home can be written. Fix that, or set ACLE_HOME.';
    return { name: 'home', works: false, detail: asAcleError(error).message, fix };
  }
}

export function checkDescriptors(connections: number): Layer {
  const [name, limit, needed] = ['descriptors', descriptorLimit(), descriptorsFor(connections)];
  const what = `${connections} connections (limits.connections)`;
  if (limit >= needed) return { name, works: true, detail: `There are enough for ${what}.` };
  const detail = `A process may open ${limit} files, and ${what} need ${needed}.`;
  const fix = `A gate then takes fewer. Raise "ulimit -n" or LimitNOFILE to ${needed}.`;
  return { name, works: false, detail, fix };
}
