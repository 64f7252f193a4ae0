import { createScanner, getNodeValue, type Node, type ParseError } from 'jsonc-parser';
import { parseTree, printParseErrorCode } from 'jsonc-parser';
import { type AST, getStaticTOMLValue, ParseError as TomlError } from 'toml-eslint-parser';
import { parseTOML } from 'toml-eslint-parser';

import { placeOf } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { isObject, type JsonObject } from '../../core/json/json.js';
import type { Document, Member, Refuse, Span } from './document-parts.js';
import { yamlDocument } from './yaml-document.js';

export type Syntax = 'json' | 'toml' | 'yaml';

export function syntaxOf(path: string): Syntax {
  if (/\.ya?ml$/i.test(path)) return 'yaml';
  return /\.toml$/i.test(path) ? 'toml' : 'json';
}

/** `text` may begin with a byte order mark. Errors never quote it, since it holds secrets. */
export function parseDocument(text: string, path: string): Document {
  const blanked = text.replace(/^\uFEFF/, ' ');
  const refuse = (offset: number, why: string): AcleError => {
    const place = `${path}:${placeOf(text, offset)}`;
    return new AcleError('input_invalid', `${place}: ${why}. It was left untouched. Correct it.`);
  };
  const syntax = syntaxOf(path);
  if (syntax === 'yaml') return yamlDocument(text, refuse);
  return syntax === 'toml' ? tomlDocument(blanked, refuse) : jsonDocument(blanked, refuse);
}

function jsonDocument(text: string, refuse: Refuse): Document {
  const errors: ParseError[] = [];
  const root = parseTree(text, errors, { allowTrailingComma: true, allowEmptyContent: true });
  const [first] = errors;
  if (first) {
    const words = printParseErrorCode(first.error).replace(/\B[A-Z]/g, ' $&');
    throw refuse(first.offset, words.toLowerCase());
  }
  const value: unknown = root ? getNodeValue(root) : {};
  if (!isObject(value)) throw refuse(root?.offset ?? 0, 'a JSON object is expected');
  const span = ({ offset, length }: Node): Span => [offset, offset + length];
  return {
    value,
    member(path) {
      let [key, node]: (Node | undefined)[] = [undefined, root];
      for (const name of path) {
        // Of two equal keys, clients take the last.
        const found = node?.children?.findLast((it) => it.children?.[0]?.value === name);
        [key, node] = found?.children ?? [];
      }
      if (!key || !node) return undefined;
      const items = node.type === 'array' ? (node.children ?? []).map(span) : [];
      return { start: key.offset, key: span(key), value: span(node), items, hasCommas: true };
    },
    skipBlanks(offset) {
      const scanner = createScanner(text, true);
      scanner.setPosition(offset);
      scanner.scan();
      return scanner.getTokenOffset();
    },
  };
}

function tomlDocument(text: string, refuse: Refuse): Document {
  let program: AST.TOMLProgram;
  try {
    program = parseTOML(text, { tomlVersion: '1.1' });
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    throw refuse(error.index, error.message.toLowerCase().replace(/\.$/, ''));
  }
  const members = new Map(tomlMembers(program.body[0].body, []));
  return {
    value: getStaticTOMLValue(program) as JsonObject,
    member: (path) => members.get(JSON.stringify(path)),
    skipBlanks: (offset) => program.tokens.find(({ range }) => range[0] >= offset)?.range[0] ?? 0,
  };
}

function* tomlMembers(
  nodes: readonly (AST.TOMLKeyValue | AST.TOMLTable)[],
  parent: readonly (string | number)[],
): Generator<[string, Member]> {
  for (const node of nodes) {
    const place = { start: node.range[0], key: (node.key.keys.at(-1) ?? node.key).range };
    if (node.type === 'TOMLTable') {
      yield [JSON.stringify(node.resolvedKey), { ...place, items: [], hasCommas: false }];
      yield* tomlMembers(node.body, node.resolvedKey);
      continue;
    }
    const [path, { value }] = [[...parent, ...getStaticTOMLValue(node.key)], node];
    const items = value.type === 'TOMLArray' ? value.elements.map(({ range }) => range) : [];
    const hasCommas = node.parent.type === 'TOMLInlineTable';
    yield [JSON.stringify(path), { ...place, value: value.range, items, hasCommas }];
    if (value.type === 'TOMLInlineTable') yield* tomlMembers(value.body, path);
  }
}
