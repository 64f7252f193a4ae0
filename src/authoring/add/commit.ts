import { existsSync } from 'node:fs';
import { access, constants, mkdir, rm } from 'node:fs/promises';
import { dirname } from 'node:path';

import { AcleError } from '../../core/errors/errors.js';
import { acceptManifest, type Rollback } from '../../core/manifest/accept.js';
import type { Manifest } from '../../core/manifest/format.js';
import { standings } from '../../core/manifest/reference.js';
import { trustSigner } from '../../core/manifest/trust.js';
import { ancestors } from '../../core/platform/paths.js';
import { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { replaceFile } from '../../core/storage/write-file.js';
import { added, type PlannedEntry, settingsText, textOf, withEntry } from './entries.js';
import type { Offer } from './offer.js';
import { keepInstalls } from './trial-home.js';

interface Edit {
  /** Undefined if the file is new. */
  readonly before: string | undefined;
  readonly after: string;
}

/** Each file as it would be now, by its path. @throws if one can't take its entries, or be written */
export async function editsFor(
  entries: readonly PlannedEntry[],
  manifest: Manifest,
): Promise<Map<string, Edit>> {
  const edits = new Map<string, Edit>();
  for (const entry of entries) {
    const { config } = entry;
    if (config === undefined) continue;
    const { path } = config;
    const text = await textOf(config);
    const { before, after } = edits.get(path) ?? {
      before: existsSync(path) ? text : undefined,
      after: text,
    };
    edits.set(path, { before, after: withEntry(after, config, entry, manifest) });
    await access(
      ancestors(dirname(path)).find((it) => existsSync(it)) ?? path,
      constants.W_OK,
    ).catch(() => {
      throw new AcleError(
        'input_unreadable',
        `Can't write ${path}. Fix that, or name other configurations.`,
      );
    });
  }
  return edits;
}

/** Makes the real home and the clients take what was tried. The clients' files change all or none. */
export async function commit(
  offer: Offer,
  entries: readonly PlannedEntry[],
  places: { trial: Home; location: string },
  rollback: Rollback,
): Promise<void> {
  const { intact, newSigner, registry } = offer;
  const { manifest, digest } = intact;
  const home = await Home.open(places.location);
  await keepInstalls(places.trial, home);
  // The lock that wrap takes to edit these files.
  await withLock(await home.folder('wrap', 'backups'), async () => {
    // Read again, since a running client may have saved its file during the review.
    const edits = await editsFor(entries, manifest);
    const written: string[] = [];
    try {
      for (const [path, { before, after }] of edits) {
        await mkdir(dirname(path), { recursive: true });
        if (after !== before) await replaceFile(path, after);
        written.push(path);
      }
      await acceptManifest(intact, registry, home, rollback);
      if (newSigner) await trustSigner(home, newSigner);
      const standing = await standings.get(places.trial, digest);
      if (standing) await standings.put(home, digest, standing);
      const { configs = [] } = (await added.get(home, manifest.name)) ?? {};
      await added.put(home, manifest.name, {
        name: manifest.name,
        configs: [...new Set([...configs, ...edits.keys()])],
      });
      for (const { settings, values } of entries) {
        await (values.env.size > 0
          ? replaceFile(settings, settingsText(values), 0o600)
          : rm(settings, { force: true }));
      }
    } catch (error) {
      for (const path of written) {
        const { before } = edits.get(path) ?? {};
        await (before === undefined ? rm(path) : replaceFile(path, before));
      }
      throw error;
    }
  });
}
