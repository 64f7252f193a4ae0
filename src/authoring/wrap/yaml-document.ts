import { isCollection, isMap, isNode, isScalar, isSeq, type Node, parseDocument } from 'yaml';

import { orUndefined } from '../../core/errors/errors.js';
import { isObject, type Json } from '../../core/json/json.js';
import type { Document, Refuse, Span } from './document-parts.js';

export function yamlDocument(text: string, refuse: Refuse): Document {
  const parsed = parseDocument(text, { prettyErrors: false });
  const [first] = parsed.errors;
  if (first) throw refuse(first.pos[0], first.code.toLowerCase().replaceAll('_', ' '));
  const value = orUndefined(() => (parsed.toJS() ?? {}) as Json);
  if (!isObject(value)) throw refuse(0, 'a YAML mapping is expected');
  return {
    value,
    member(path) {
      const parent = path.slice(0, -1).reduce<unknown>(childOf, parsed.contents);
      if (!isMap(parent)) return undefined;
      const pair = parent.items.find(({ key }) => isScalar(key) && key.value === path.at(-1));
      if (!isNode(pair?.key) || !isNode(pair.value)) return undefined;
      const [key, node] = [spanOf(pair.key), pair.value];
      const items = isSeq(node) ? node.items.filter(isNode).map(spanOf) : [];
      const [start] = items[0] ?? [];
      // A block's value begins on another line, so a new value replaces all from the colon on.
      const afterColon = text.indexOf(':', key[1]) + 1;
      return {
        start: key[0],
        key,
        value: [afterColon, Math.max(afterColon, spanOf(node)[1])],
        items,
        hasCommas: parent.flow === true,
        ...(isSeq(node) &&
          !node.flow &&
          start !== undefined && { between: lineStart(text, start) }),
      };
    },
    skipBlanks: (offset) => offset + (/^(\s|#.*)*/.exec(text.slice(offset))?.[0].length ?? 0),
  };
}

function childOf(parent: unknown, key: string): unknown {
  return isCollection(parent) ? parent.get(isSeq(parent) ? Number(key) : key, true) : undefined;
}

/** Without the comments and the line end that follow a block. */
function spanOf(node: Node): Span {
  const [start = 0, end = 0] = node.range ?? [];
  if (!isCollection(node) || node.flow) return [start, end];
  const last: unknown = isMap(node) ? node.items.at(-1)?.value : node.items.at(-1);
  return [start, isNode(last) ? spanOf(last)[1] : end];
}

/** From the line end before an offset up to it. */
function lineStart(text: string, offset: number): string {
  const at = text.lastIndexOf('\n', offset);
  return text.slice(text[at - 1] === '\r' ? at - 1 : at, offset);
}
