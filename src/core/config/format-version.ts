import { readFile } from 'node:fs/promises';

import type { TSchema } from '@sinclair/typebox';

import { AcleError } from '../errors/errors.js';
import { isObject } from '../json/json.js';

/** Whether a stored value's `format` is later than the one that this acle knows. */
export function isNewer(stored: unknown, known: number): boolean {
  const format = isObject(stored) ? stored['format'] : undefined;
  return typeof format === 'number' && format > known;
}

/** The `format` that a schema demands. Nothing is newer than one that demands none. */
export function formatOf(schema: TSchema): number {
  const { properties } = schema as { properties?: { format?: { const?: number } } };
  return properties?.format?.const ?? Infinity;
}

export function newerError(source: string, advice = 'Upgrade acle.'): AcleError {
  return new AcleError('input_invalid', `${source} was written by a newer acle. ${advice}`);
}

/** Call it before a JSON file is replaced or removed. A missing or damaged one may be. */
export async function refuseNewerFile(path: string, known: number): Promise<void> {
  const stored: unknown = await readFile(path, 'utf8')
    .then(JSON.parse)
    .catch(() => undefined);
  if (isNewer(stored, known)) throw newerError(path);
}
