import type { Transform } from 'node:stream';
import { constants, createBrotliDecompress, createUnzip, type Zlib } from 'node:zlib';

import { tooLarge, uninspectable } from './breach.js';

type Decoder = Transform & Zlib;

/** An empty body may still name its coding. */
const DECODERS: ReadonlyMap<string, () => Decoder> = new Map([
  ...['gzip', 'x-gzip', 'deflate'].map(
    (name) => [name, () => createUnzip({ finishFlush: constants.Z_SYNC_FLUSH })] as const,
  ),
  ['br', (): Decoder => createBrotliDecompress({ finishFlush: constants.BROTLI_OPERATION_FLUSH })],
]);
const MAX_CODINGS = 2;

/** What undoes a Content-Encoding, in order. Undefined if the gate can't. */
export function decodersFor(header = ''): Decoder[] | undefined {
  const names = header
    .toLowerCase()
    .split(',')
    .map((name) => name.trim());
  const used = names.filter((name) => name !== '' && name !== 'identity').reverse();
  if (used.length > MAX_CODINGS || !used.every((name) => DECODERS.has(name))) return undefined;
  return used.flatMap((name) => DECODERS.get(name)?.() ?? []);
}

/** An Accept-Encoding that invites only what the gate can undo. Servers differ on `deflate`. */
export function decodableOf(accepted: string): string {
  const known = (item: string): boolean => /^\s*(?:(?:x-)?gzip|br)\s*(?:;|$)/.test(item);
  return accepted.toLowerCase().split(',').filter(known).join(',').trim() || 'identity';
}

/** Stops as soon as the output passes `limit`. @throws {Breach} */
export async function unpack(
  body: Buffer,
  header: string | undefined,
  limit: number,
): Promise<Buffer> {
  if (header === undefined || body.length === 0) return body;
  const decoders = decodersFor(header);
  if (decoders === undefined) throw uninspectable('its content coding');
  let content = body;
  for (const decoder of decoders) {
    const chunks: Buffer[] = [];
    let length = 0;
    try {
      for await (const chunk of decoder.end(content)) {
        chunks.push(chunk as Buffer);
        if ((length += (chunk as Buffer).length) > limit) break;
      }
    } catch {
      throw uninspectable('a body that does not decompress');
    }
    if (length > limit) throw tooLarge(limit);
    // zlib ignores what follows its stream, and the body leaves as it was sent.
    if (decoder.bytesWritten < content.length) throw uninspectable('what follows its packed body');
    content = Buffer.concat(chunks);
  }
  return content;
}
