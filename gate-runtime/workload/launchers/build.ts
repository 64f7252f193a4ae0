import { mkdtempSync, realpathSync, writeFileSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { isArray, type Json } from '../../../src/core/json/json.js';
import { jsonOf } from '../../../src/core/platform/disk.js';
import { printable, shellWord } from '../../../src/core/text/text.js';

/*
 * An install script or a build is the package's own code, so it runs in a sandbox like the server's.
 * What it leaves behind is as untrusted as the package.
 */

const RECORD = '.build.json';
const FORMAT = 1;

/** What an install's scripts did. */
export interface BuildRecord {
  /** The files that they added to the server's own package. */
  readonly files: readonly string[];
  /** The endpoints for want of which they may have failed. */
  readonly refused: readonly string[];
}

/** @param record its files are relative to the install */
export function keepBuildRecord(install: string, record: BuildRecord): void {
  writeFileSync(join(install, RECORD), JSON.stringify({ format: FORMAT, ...record }));
}

/** With absolute paths. */
export function buildRecordOf(install: string): BuildRecord {
  const { files, refused } = jsonOf(join(install, RECORD));
  const texts = (list: Json | undefined): string[] =>
    isArray(list) ? list.filter((it) => typeof it === 'string') : [];
  return { files: texts(files).map((path) => join(install, path)), refused: texts(refused) };
}

/** Lends a folder for a build. It is outside acle's home, which no sandbox sees. */
export async function withBuildFolder<T>(use: (folder: string) => Promise<T>): Promise<T> {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'acle-build-')));
  try {
    return await use(folder);
  } finally {
    await rm(folder, { recursive: true, force: true, maxRetries: 2 }).catch(() => undefined);
  }
}

/** The way forward after a build failed. */
export function buildAdvice(refused: readonly string[]): string {
  if (refused.length === 0) return 'If it needs a compiler or a library, install that.';
  const flags = refused.map((it) => `--endpoint ${shellWord(it)}`).join(' ');
  return printable(`Only the index was open to it. To open more, to the server too, add: ${flags}`);
}
