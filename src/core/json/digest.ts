import { hash, randomUUID } from 'node:crypto';

import { canonicalJson, type Json } from './json.js';
import { largeValue } from './large.js';

/** `sha256:` and 64 hex digits. */
export function digestBytes(data: string | Uint8Array): string {
  return `sha256:${hash('sha256', data, 'hex')}`;
}

export function digestJson(value: Json): string {
  return largeValue(value)?.digest ?? digestBytes(canonicalJson(value));
}

/** An unguessable id that is safe as a file name and as a command's argument. */
export function randomId(): string {
  return randomUUID();
}
