import { hash } from 'node:crypto';
import { readdir, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';

import type { Static, TSchema } from '@sinclair/typebox';

import { isNewer, newerError, refuseNewerFile } from '../config/format-version.js';
import { parseUserJson, reasonOf } from '../config/user-file.js';
import { AcleError, systemCode } from '../errors/errors.js';
import { type JsonObject, objectOf, stringifyJson } from '../json/json.js';
import { Shape } from '../json/shape.js';
import type { Home } from './home.js';
import { replaceFile } from './write-file.js';

const FORMAT = 1;

/**
 * A folder of the home with one JSON file for each record. Each is replaced whole, so processes
 * need no lock, and is named by its key's hash, so published text never becomes a path.
 */
export class Records<T extends TSchema & { static: JsonObject }> {
  readonly #shape: Shape<T>;

  constructor(
    private readonly folder: readonly string[],
    schema: T,
  ) {
    this.#shape = new Shape(schema);
  }

  async get(home: Home, key: string): Promise<Static<T> | undefined> {
    return this.#read(this.#path(home, key));
  }

  async list(home: Home): Promise<Static<T>[]> {
    const folder = await home.folder(...this.folder);
    const names = (await readdir(folder)).filter((name) => /^[0-9a-f]{64}\.json$/.test(name));
    const records: Static<T>[] = [];
    for (const name of names.sort()) {
      const record = await this.#read(join(folder, name));
      if (record) records.push(record);
    }
    return records;
  }

  async put(home: Home, key: string, record: T['static']): Promise<void> {
    await home.folder(...this.folder);
    const text = stringifyJson({ format: FORMAT, ...record }, 2);
    const path = this.#path(home, key);
    await refuseNewerFile(path, FORMAT);
    await replaceFile(path, `${text}\n`, 0o600);
  }

  async remove(home: Home, key: string): Promise<void> {
    const path = this.#path(home, key);
    await refuseNewerFile(path, FORMAT);
    await rm(path, { force: true });
  }

  #path(home: Home, key: string): string {
    return join(home.root, ...this.folder, `${hash('sha256', key, 'hex')}.json`);
  }

  async #read(path: string): Promise<Static<T> | undefined> {
    const text = await readFile(path, 'utf8').catch((error: unknown) => {
      if (systemCode(error) === 'ENOENT') return undefined;
      throw new AcleError('input_unreadable', `Can't read ${path}: ${reasonOf(error)}. Fix that.`);
    });
    if (text === undefined) return undefined;
    const { format, ...record } = objectOf(await parseUserJson(text, path));
    if (isNewer({ format }, FORMAT)) throw newerError(path);
    if (format === FORMAT && this.#shape.matches(record)) return record;
    throw new AcleError('input_invalid', `${path} is damaged. Restore it, or remove it.`);
  }
}
