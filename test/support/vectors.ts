import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

import { Home } from '../../src/core/storage/home.js';
import { ROOT, scratch } from './cli.js';

export const vector = (...path: string[]) => join(ROOT, 'test/vectors', ...path);
export const vectorText = (path: string) => readFileSync(vector(path), 'utf8');
export const vectorJson = (path: string) => JSON.parse(vectorText(path));

/** A copy of a sample of a home, since opening one may write to it. */
export function sampleHome(sample = 'desk/throwaway-home') {
  const root = scratch();
  cpSync(vector(sample), root, { recursive: true });
  return Home.open(root);
}

/** The paths of the files under a folder, in order. */
export function filesIn(...folder: string[]) {
  return readdirSync(join(...folder), { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => join(parentPath, name))
    .sort();
}

/** A JWS's claims, read without acle. */
export function claimsOf(jws: string) {
  return JSON.parse(Buffer.from(jws.split('.')[1]!, 'base64url').toString());
}
