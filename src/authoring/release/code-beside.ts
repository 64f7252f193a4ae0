import { readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';

import { some } from '../../../gate-runtime/workload/sources/selection.js';
import { readUserFile } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { digestBytes } from '../../core/json/digest.js';
import type { DeclaredWorkload, Manifest } from '../../core/manifest/format.js';
import { DESCRIPTOR, digestRelease } from '../../core/manifest/packed-form.js';
import { isFile, jsonOf, namesIn } from '../../core/platform/disk.js';
import { requirePacked } from '../../core/registry/archive.js';
import { normalName, readPythonProject } from '../../core/registry/pyproject.js';
import { shellWord } from '../../core/text/text.js';
import { signDescriptor } from './packed-descriptor.js';

/**
 * Holds the code that lies beside a manifest to it, and any wheel of its release in `dist`.
 * @throws `workload_mismatch` if whoever installed that code could not run it
 */
export async function checkCodeBeside({ workload, launch }: Manifest, path: string): Promise<void> {
  if (workload === undefined || workload.package) return;
  const folder = dirname(resolve(path));
  const project =
    launch?.registry === 'pypi'
      ? await readPythonProject(folder)
      : jsonOf(join(folder, DESCRIPTOR));
  // Without its package's name, code is known only by having all the files.
  const isOurs = launch !== undefined && project?.name === launch.package;
  if (launch && project?.name !== undefined && !isOurs) return;
  const missingIn = (root: string): string[] =>
    workload.files.filter((it) => !isFile(join(root, it)));
  const below = (at: string): string[] =>
    namesIn(at)
      .filter((it) => /^(?!\.|node_modules$)/.test(it))
      .map((it) => join(at, it));
  const near =
    workload.files.includes(DESCRIPTOR) && launch
      ? []
      : [...below(folder), ...below(join(folder, 'src'))];
  const roots = [folder, join(folder, 'src'), ...near];
  const whole = roots.filter((root) => missingIn(root).length === 0);
  const refuse = (what: string): AcleError => {
    const advice = `Run "acle manifest init --update --out ${shellWord(path)} -- COMMAND". If that is other code, pass --skip-code-check.`;
    return new AcleError(
      'workload_mismatch',
      `The code beside ${path} has changed since the draft: ${what}. ${advice}`,
    );
  };
  const [root] = whole;
  if (root === undefined) {
    const [fewest = []] = roots.map(missingIn).sort((a, b) => a.length - b.length);
    if (isOurs) throw refuse(`${some(fewest)} is gone`);
    return;
  }
  if (!isSigned(root, workload)) throw refuse('a release of it would not run');
  const packed = workload.packageJson && signDescriptor({ root, files: workload.files })?.packed;
  if (packed && packed !== workload.packageJson?.packed) {
    throw refuse('a workspace package or a catalog has another version');
  }
  if (!isOurs) return;
  if ((project.version ?? launch.version) !== launch.version)
    throw refuse('its package has another version');
  for (const file of namesIn(join(folder, 'dist')).filter((it) => it.endsWith('.whl'))) {
    const [name = '', version] = file.split('-');
    if (normalName(name) !== launch.package || version !== launch.version) continue;
    const wheel = join(dirname(path), 'dist', file);
    await requirePacked(await readUserFile(wheel, 'wheel'), workload, wheel);
  }
}

function isSigned(root: string, workload: DeclaredWorkload): boolean {
  const read = (file: string): Buffer => readFileSync(join(root, file));
  const listing = new Map(workload.files.map((file) => [file, digestBytes(read(file))]));
  return digestRelease(listing, workload, () => read(DESCRIPTOR)) === workload.digest;
}
