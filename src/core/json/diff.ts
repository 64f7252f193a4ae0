import { printable } from '../text/text.js';
import {
  childPointer,
  isArray,
  isObject,
  type Json,
  type JsonObject,
  own,
  sameJson,
  stringifyJson,
} from './json.js';

const EXCERPT = 80;

/** One changed field. An added one has no `before`, and a removed one no `after`. */
export interface Difference extends JsonObject {
  readonly pointer: string;
  readonly before?: Json;
  readonly after?: Json;
}

/** The smallest fields that differ. Key order and a number's spelling make no difference. */
export function diffJson(before: Json | undefined, after: Json | undefined, at = ''): Difference[] {
  if (isObject(before) && isObject(after)) {
    return [...new Set([...Object.keys(before), ...Object.keys(after)])].flatMap((key) =>
      diffJson(own(before, key), own(after, key), childPointer(at, key)),
    );
  }
  if (isArray(before) && isArray(after)) {
    return (before.length > after.length ? before : after).flatMap((_item, index) =>
      diffJson(before[index], after[index], childPointer(at, index)),
    );
  }
  if (sameJson(before, after)) return [];
  return [
    { pointer: at, ...(before !== undefined && { before }), ...(after !== undefined && { after }) },
  ];
}

/** One line, short and safe to log, whatever the values hold. */
export function describeDifferences(found: readonly Difference[], limit = 5): string {
  const shown = found.slice(0, limit).map(describe);
  if (found.length > limit) shown.push(`and ${found.length - limit} more`);
  return printable(shown.join('; '));
}

function describe({ pointer, before, after }: Difference): string {
  const place = excerpt(pointer, 0) || 'the value';
  const [was, is] = [stringifyJson(before ?? null), stringifyJson(after ?? null)];
  if (before === undefined) return `${place} was added: ${excerpt(is, 0)}`;
  if (after === undefined) return `${place} was removed`;
  // Start near the change, or two long texts with the same opening would look alike.
  let same = 0;
  while (same < was.length && was[same] === is[same]) same += 1;
  const start = Math.max(was.length, is.length) > EXCERPT ? Math.max(0, same - 20) : 0;
  return `${place} changed from ${excerpt(was, start)} to ${excerpt(is, start)}`;
}

function excerpt(text: string, start: number): string {
  const end = start + EXCERPT;
  return `${start > 0 ? '…' : ''}${text.slice(start, end)}${end < text.length ? '…' : ''}`;
}
