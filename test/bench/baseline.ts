import { existsSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';

import { PACKAGE_ROOT } from '../../src/core/platform/package.js';

const RELEASE = '4045d6a';

/** The program of the release that figures are compared with, built from this repository's history. */
export async function baselineBin(): Promise<string> {
  const folder = join(PACKAGE_ROOT, '.cache', 'tools', `acle-${RELEASE}`);
  if (!existsSync(folder)) {
    const draft = `${folder}.${process.pid}`;
    mkdirSync(draft, { recursive: true });
    try {
      await execa('git', ['archive', RELEASE], {
        cwd: PACKAGE_ROOT,
        buffer: { stdout: false },
      }).pipe('tar', ['-x', '-C', draft]);
      await execa(process.execPath, ['bin/setup.js', 'build'], { cwd: draft });
      renameSync(draft, folder);
    } finally {
      rmSync(draft, { recursive: true, force: true });
    }
  }
  return join(folder, 'bin', 'run.js');
}
