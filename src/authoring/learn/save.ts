import { compareManifests } from '../../core/manifest/changes.js';
import { formatManifest, parseManifest } from '../../core/manifest/parse.js';
import { readManifestFile } from '../../core/manifest/reference.js';
import type { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { replaceFile } from '../../core/storage/write-file.js';
import type { Proposal } from './proposal.js';

/**
 * Adds a proposal to the manifest as it is on disk now. During a live session its author may have
 * edited it, and a client may run several sessions at once. A file that gains nothing keeps its
 * bytes, and so its signature.
 */
export async function saveProposal(proposal: Proposal, path: string, home: Home): Promise<void> {
  await withLock(await home.folder('learn'), async () => {
    const current = await parseManifest(await readManifestFile(path), path);
    const learnt = proposal.addedTo(current);
    if (compareManifests(current, learnt).length === 0) return;
    const text = formatManifest(learnt);
    await parseManifest(Buffer.from(text), 'the proposal');
    await replaceFile(path, text);
  });
}
