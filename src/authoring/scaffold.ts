import { mkdir, readdir, readFile } from 'node:fs/promises';
import { basename, join, resolve } from 'node:path';

import { execa } from 'execa';
import { parseDocument } from 'yaml';

import { reasonOf } from '../core/config/user-file.js';
import { AcleError } from '../core/errors/errors.js';
import type { Log } from '../core/errors/log.js';
import { homeKey } from '../core/identity/keys.js';
import { formatManifest } from '../core/manifest/parse.js';
import { signManifestFile } from '../core/manifest/sign.js';
import { PACKAGE_ROOT } from '../core/platform/package.js';
import type { Home } from '../core/storage/home.js';
import { createFile } from '../core/storage/write-file.js';
import { shellWord } from '../core/text/text.js';
import { draftFromServer } from './draft.js';

const TEMPLATES = join(PACKAGE_ROOT, 'templates');
const COMMAND = ['node', 'index.js'];

/** Writes an `acle.yaml` from the template. What is not given stays as the template has it. */
export async function scaffoldConfig(
  path: string,
  given: { manifest?: string; command?: readonly string[]; unconfined?: boolean },
): Promise<void> {
  const document = parseDocument(await readFile(join(TEMPLATES, 'acle.yaml'), 'utf8'));
  for (const [key, value] of Object.entries<unknown>(given)) {
    if (value !== undefined) document.set(key, document.createNode(value, { flow: true }));
  }
  if (await createFile(path, document.toString({ flowCollectionPadding: false }))) return;
  throw new AcleError('usage', `${path} exists. Edit it, or move it away and try again.`);
}

/** Makes a folder with a small server, its dependencies, a signed manifest and an `acle.yaml`. */
export async function scaffoldServer(
  folder: string,
  { home, log, unconfined }: { home: Home; log: Log; unconfined: boolean | undefined },
): Promise<void> {
  await makeEmptyFolder(folder);
  const name = packageName(folder);
  for (const file of await readdir(join(TEMPLATES, 'server'))) {
    const text = await readFile(join(TEMPLATES, 'server', file), 'utf8');
    await createFile(join(folder, file), text.replaceAll('my-server', name));
  }
  await scaffoldConfig(join(folder, 'acle.yaml'), { unconfined });

  const out = join(folder, 'manifest.json');
  try {
    await install(folder);
    const target = { command: COMMAND, cwd: resolve(folder), unconfined };
    const drafting = { target, server: {}, out, lowestRisk: 'low', home, log } as const;
    await createFile(out, formatManifest((await draftFromServer(drafting)).manifest));
  } catch (error) {
    if (!(error instanceof AcleError)) throw error;
    const steps = `npm install && acle manifest init -- ${COMMAND.join(' ')} && acle manifest sign manifest.json`;
    const advice = `The server's files are written. To finish, run: cd ${shellWord(folder)} && ${steps}`;
    throw new AcleError(error.code, `${error.message}\n${advice}`);
  }
  await signManifestFile(out, await homeKey(home, 'manifest'));
}

async function makeEmptyFolder(folder: string): Promise<void> {
  const entries = await mkdir(folder, { recursive: true })
    .then(() => readdir(folder))
    .catch((error: unknown) => {
      const why = `Can't make the folder ${folder}: ${reasonOf(error)}.`;
      throw new AcleError('input_unreadable', `${why} Choose another.`);
    });
  if (entries.every((entry) => entry === '.git')) return;
  throw new AcleError('usage', `${folder} is not empty. Name a new folder.`);
}

function packageName(folder: string): string {
  const words = basename(resolve(folder))
    .toLowerCase()
    .match(/[a-z0-9]+/g);
  return words?.join('-').slice(0, 100) ?? 'server';
}

async function install(cwd: string): Promise<void> {
  const args = ['install', '--ignore-scripts', '--no-audit', '--no-fund', '--loglevel=error'];
  const { failed, stderr, shortMessage } = await execa('npm', args, { cwd, reject: false });
  if (!failed) return;
  const said = (stderr || (shortMessage ?? '')).slice(0, 1000);
  throw new AcleError('unreachable', `npm couldn't install the server's dependencies:\n${said}`);
}
