import { mkdir, readFile, realpath } from 'node:fs/promises';
import { homedir } from 'node:os';
import { isAbsolute, join, resolve } from 'node:path';

import { AcleError } from './errors.js';
import { objectOf } from './json.js';
import { parseUserJson, reasonOf } from './user-file.js';
import { createFile } from './write-file.js';

const FORMAT = 1;

/** `$ACLE_HOME`: the keys and state of one user. Many processes may share it. */
export class Home {
  private constructor(readonly root: string) {}

  /** Opens the home, making it on first use. */
  static async open(location: string = homeLocation(process.env)): Promise<Home> {
    const root = await makeFolder(resolve(location));
    const marker = join(root, 'home.json');
    const text = await readFile(marker, 'utf8').catch(() => undefined);
    if (text === undefined) {
      await createFile(marker, `{ "format": ${FORMAT} }\n`, 0o600);
    } else if (objectOf(await parseUserJson(text, marker))['format'] !== FORMAT) {
      const advice = 'Upgrade acle, or set ACLE_HOME to another folder.';
      throw new AcleError('input_invalid', `${root} was written by a newer acle. ${advice}`);
    }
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

async function makeFolder(path: string): Promise<string> {
  try {
    await mkdir(path, { recursive: true, mode: 0o700 });
    return await realpath(path);
  } catch (error) {
    const cause = `Can't use ${path} for acle's state: ${reasonOf(error)}.`;
    throw new AcleError('input_unreadable', `${cause} Set ACLE_HOME to a folder you can write.`);
  }
}
