import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';

/**
 * For `describe.skipIf(lacks('bwrap'))`. A test whose program is missing skips and says so, and
 * fails under CI=true.
 */
export function lacks(...programs: string[]): boolean {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/sbin'];
  const missing = programs.filter((name) => !folders.some((at) => existsSync(join(at, name))));
  if (missing.length === 0) return false;
  const advice = missing.includes('micromamba')
    ? 'install micromamba, which Debian does not package, and run "node bin/setup.js"'
    : 'run "node bin/setup.js"';
  const message = `${missing.join(', ')} not found; ${advice}`;
  if (process.env.CI === 'true') throw new Error(message);
  console.warn(`Skipping tests: ${message}`);
  return true;
}

export const SANDBOX = ['bwrap', 'nft', 'ip', 'unshare'];
