import { existsSync } from 'node:fs';
import { cp, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { publish, shelf, withDraft } from '../../../gate-runtime/workload/store/cache-folders.js';
import { isFolder, namesIn } from '../../core/platform/disk.js';
import { Home } from '../../core/storage/home.js';

/** What decides whether a manifest is trusted and may be accepted. */
const COPIED = ['home.json', 'trust', 'manifests', 'sigstore', 'keys/manifest.pem'];

/** Runs `work` in a throwaway home that trusts what the real one does, which it leaves untouched. */
export async function withTrialHome<T>(
  location: string,
  work: (trial: Home) => Promise<T>,
): Promise<T> {
  const folder = await mkdtemp(join(tmpdir(), 'acle-add-'));
  try {
    for (const part of COPIED.filter((it) => existsSync(join(location, it)))) {
      await cp(join(location, part), join(folder, part), { recursive: true, dereference: true });
    }
    return await work(await Home.open(folder));
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** Keeps what the trial installed, so that a client's first start needs no download. */
export async function keepInstalls(trial: Home, home: Home): Promise<void> {
  const [from, to] = [shelf(trial, 'installs'), shelf(home, 'installs')];
  for (const name of namesIn(from).filter(
    (it) => isFolder(join(from, it)) && !isFolder(join(to, it)),
  )) {
    await withDraft(home, async (draft) => {
      await cp(join(from, name), draft, { recursive: true, verbatimSymlinks: true });
      await publish(draft, join(to, name));
    });
  }
}
