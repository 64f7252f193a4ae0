import { mkdir, readFile, realpath } from 'node:fs/promises';
import { homedir } from 'node:os';
import { isAbsolute, join, resolve } from 'node:path';

import { isNewer, newerError } from '../config/format-version.js';
import { parseUserJson, reasonOf } from '../config/user-file.js';
import { AcleError, systemCode } from '../errors/errors.js';
import { objectOf } from '../json/json.js';
import { createFile } from './write-file.js';

const FORMAT = 1;

/** `$ACLE_HOME`: the keys and state of one user. Many processes may share it. */
export class Home {
  private constructor(readonly root: string) {}

  /** Opens the home, making it on first use. */
  static async open(location: string = homeLocation(process.env)): Promise<Home> {
    const root = await makeFolder(resolve(location));
    await checkMarker(root);
    return new Home(root);
  }

  /** The path of a private folder in the home, made if it is missing. */
  async folder(...segments: string[]): Promise<string> {
    return makeFolder(join(this.root, ...segments));
  }
}

export function homeLocation(env: NodeJS.ProcessEnv): string {
  const { ACLE_HOME: chosen, XDG_DATA_HOME: data } = env;
  if (chosen) return chosen;
  return join(data && isAbsolute(data) ? data : join(homedir(), '.local', 'share'), 'acle');
}

/** `home.json` gives the version of the layout, and of the files that have none inside: keys. */
async function checkMarker(root: string): Promise<void> {
  const path = join(root, 'home.json');
  const text = await readFile(path, 'utf8').catch((error: unknown) => {
    if (systemCode(error) === 'ENOENT') return undefined;
    const cause = `Can't read ${path}: ${reasonOf(error)}.`;
    throw new AcleError('input_unreadable', `${cause} Fix that, or set ACLE_HOME elsewhere.`);
  });
  if (text === undefined) {
    await createFile(path, `{ "format": ${FORMAT} }\n`, 0o600);
    return;
  }
  const marker = objectOf(await parseUserJson(text, path));
  if (isNewer(marker, FORMAT)) {
    throw newerError(root, 'Upgrade acle, or set ACLE_HOME to another folder.');
  }
  if (marker['format'] !== FORMAT) {
    throw new AcleError('input_invalid', `${path} is damaged. Restore it, or remove it.`);
  }
}

async function makeFolder(path: string): Promise<string> {
  try {
    await mkdir(path, { recursive: true, mode: 0o700 });
    return await realpath(path);
  } catch (error) {
    const cause = `Can't use ${path} for acle's state: ${reasonOf(error)}.`;
    throw new AcleError(
      'input_unreadable',
      `${cause} Set ACLE_HOME to a folder you can write.`,
      {},
      { cause: error },
    );
  }
}
