import { readFile } from 'node:fs/promises';

import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';

import { AcleError, type ErrorCode, messageOf, SHORTAGES, systemCode } from '../errors/errors.js';
import type { Json } from '../json/json.js';
import { parseJson, RefusedJson } from '../json/parse-json.js';
import { jsonHint } from './syntax-hints.js';

const REASONS: Readonly<Record<string, string>> = {
  ENOENT: 'there is no such file or folder',
  EACCES: 'permission is denied',
  EPERM: 'permission is denied',
  EISDIR: 'it is a folder',
  ENOTDIR: 'a part of the path is not a folder',
  ...SHORTAGES,
};

/** Whether a write failed, directly or as its cause, because the disk is full or read-only. */
export function isUnwritable(error: unknown): boolean {
  if (['ENOSPC', 'EDQUOT', 'EROFS'].includes(systemCode(error) ?? '')) return true;
  return error instanceof Error && isUnwritable(error.cause);
}

/** Why a file operation failed, in words. */
export function reasonOf(error: unknown): string {
  return REASONS[systemCode(error) ?? ''] ?? messageOf(error);
}

/** Reads a file that a user named. `what` is its kind, such as "manifest". */
export async function readUserFile(path: string, what: string, nextStep?: string): Promise<Buffer> {
  try {
    return await readFile(path);
  } catch (error) {
    const cause = `Can't read the ${what} ${path}: ${reasonOf(error)}.`;
    throw new AcleError('input_unreadable', `${cause} ${nextStep ?? 'Check the path.'}`);
  }
}

/** UTF-8, or whatever a byte order mark says. */
export function decodeText(bytes: Uint8Array, source: string): string {
  try {
    return new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new AcleError('input_invalid', `${source} is not UTF-8 text. Save it as UTF-8.`);
  }
}

export async function readUserText(path: string, what: string, nextStep?: string): Promise<string> {
  return decodeText(await readUserFile(path, what, nextStep), path);
}

/** Parses JSON that a person wrote. An error gives the source, line and column. */
export async function parseUserJson(
  text: string,
  source: string,
  code: ErrorCode = 'input_invalid',
): Promise<Json> {
  if (text.trim() === '') throw new AcleError(code, `${source} is empty. It must hold JSON.`);
  try {
    return parseJson(text);
  } catch (error) {
    const { offset, message } = error instanceof RefusedJson ? error : await locateError(text);
    const place = `${source}:${placeOf(text, offset)}`;
    throw new AcleError(code, `${place}: ${message}. Correct the JSON there and try again.`);
  }
}

/** `LINE:COLUMN` of an offset. */
export function placeOf(text: string, offset: number): string {
  const before = text.slice(0, offset);
  return `${before.split('\n').length}:${offset - before.lastIndexOf('\n')}`;
}

/** The engine's own messages quote the input, which may hold a secret, and often lack a place. */
async function locateError(text: string): Promise<{ offset: number; message: string }> {
  const { printParseErrorCode, visit } = await import('jsonc-parser');
  const found: { offset: number; message: string }[] = [];
  const onError = (error: Parameters<typeof printParseErrorCode>[0], offset: number): void => {
    const words = printParseErrorCode(error).replace(/\B[A-Z]/g, ' $&');
    found.push({ offset, message: words.toLowerCase() });
  };
  try {
    visit(text, { onError }, { disallowComments: true });
  } catch {
    // Nesting overflowed the stack; the first error found so far still stands.
  }
  const { offset, message } = found[0] ?? { offset: 0, message: 'not valid JSON' };
  return { offset, message: jsonHint(text, offset) ?? message };
}
