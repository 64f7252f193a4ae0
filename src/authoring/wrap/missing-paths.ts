import { mkdirSync, readlinkSync, openSync, closeSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';

import { bytesAt, O_PATH } from '../../../gate-runtime/sandbox/paths.js';
import {
  filesIn,
  type PrivateHome,
  privateHomeOf,
  stateFolder,
  storedAt,
} from '../../../gate-runtime/sandbox/private-home.js';
import { AcleError } from '../../core/errors/errors.js';
import type { Need } from '../../core/errors/need.js';
import { principalId } from '../../core/identity/access-token.js';
import { DEFAULT_SUBJECT } from '../../core/identity/authority.js';
import { isFolder, statOf } from '../../core/platform/disk.js';
import type { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { isPath } from './path-needs.js';

/** Where a wrapped server's private home is stored. Its caller is always this home's own user. */
export function stateOf(manifest: string, home: Home): string {
  return stateFolder(home, manifest, principalId('urn:acle:authority:', DEFAULT_SUBJECT));
}

/** The same, if the server has kept anything there. */
export function usedStateOf(manifest: string, home: Home): string | undefined {
  const folder = stateOf(manifest, home);
  const files = filesIn({ at: folder, folder }, [folder]);
  return [...files.keys()].some((it) => statOf(it)?.size) ? folder : undefined;
}

/**
 * Only what exists can be mounted. A write path that the server has made in its private home is
 * made in the real one, and a file is copied there.
 * @throws `input_unreadable` for any other path that is missing
 */
export function makeGranted(
  needs: readonly Need[],
  manifest: string,
  home: Home | undefined,
): void {
  const privateHome: PrivateHome | undefined = home && privateHomeOf(stateOf(manifest, home), []);
  for (const { flag, value } of needs.filter((it) => isPath(it) && !statOf(it.value))) {
    const stored = flag === '--write' && privateHome ? storedAt(privateHome, value) : undefined;
    if (stored === undefined) {
      throw new AcleError(
        'input_unreadable',
        `The path ${quote(value, 400)} does not exist. Create it.`,
      );
    }
    mkdirSync(isFolder(stored) ? value : dirname(value), { recursive: true });
    if (!isFolder(stored)) writeFileSync(value, contentOf(stored), { flag: 'wx' });
  }
}

/** The server may still be running, and may have put a link there by now. */
function contentOf(stored: string): Buffer | string {
  const descriptor = openSync(stored, O_PATH);
  try {
    const opened = `/proc/self/fd/${descriptor}`;
    return (readlinkSync(opened) === stored ? bytesAt(opened) : undefined) ?? '';
  } finally {
    closeSync(descriptor);
  }
}
