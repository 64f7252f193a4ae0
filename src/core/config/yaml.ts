import type { Static, TSchema } from '@sinclair/typebox';
import type * as Yaml from 'yaml';

import { AcleError, messageOf } from '../errors/errors.js';
import { compareNumbers, ExactNumber } from '../json/exact-number.js';
import { childPointer, isObject, pointerSegments } from '../json/json.js';
import type { Shape } from '../json/shape.js';
import { printable } from '../text/text.js';
import { requireShape } from './faults.js';
import { formatOf } from './format-version.js';
import { yamlHint } from './syntax-hints.js';
import { placeOf, readUserText } from './user-file.js';

export interface YamlFile<T> {
  readonly value: T;
  /** `FILE:LINE:COLUMN` of a JSON Pointer, or of its nearest parent that exists. */
  readonly placeOf: (pointer: string) => string;
}

type Refuse = (offset: number, cause: string) => AcleError;

const DECIMAL = /^([-+]?)0*(\d*)(?:\.(\d*))?(e[-+]?\d+)?$/i;

/**
 * Reads a YAML file that a person wrote. `what` is its kind, such as "policy". A number that a
 * double would round arrives as an `ExactNumber`. A value whose JSON Pointer matches `textAt`
 * arrives as it was typed, even if YAML would read it as a number or a boolean.
 */
export async function readYaml<T extends TSchema>(
  path: string,
  what: string,
  shape: Shape<T>,
  textAt?: RegExp,
): Promise<YamlFile<Static<T>>> {
  const text = (await readUserText(path, what)).replace(/\r\n?/g, '\n');
  const yaml = await import('yaml');
  const refuse: Refuse = (offset, cause) =>
    new AcleError('input_invalid', `${path}:${placeOf(text, offset)}: ${cause}`);
  const options = { schema: 'core', resolveKnownTags: false, prettyErrors: false };
  const document = yaml.parseDocument(text, { ...options, stringKeys: true });
  const [error] = [...document.errors, ...document.warnings];
  if (error) {
    const cause = yamlHint(text, error.pos[0]) ?? causeOf(error);
    throw refuse(error.pos[0], `${cause}. Correct the YAML there.`);
  }
  if (textAt) keepAsTyped(yaml, document, document.contents, '', textAt);
  const value = toJson(yaml, document, refuse);
  if (value === null) throw refuse(0, `The file is empty. Write the ${what} in it.`);
  if (!isObject(value)) {
    const cause = yamlHint(text, 0) ?? 'it must be a map of keys to values';
    throw refuse(0, `This is no ${what}: ${cause}.`);
  }
  const { format } = value;
  const locate = (pointer: string): string =>
    `${path}:${placeOf(text, offsetOf(yaml, document, pointer))}`;
  if (typeof format === 'number' && format > formatOf(shape.schema)) {
    const cause = `This ${what} has format ${format}, which needs a newer acle. Upgrade acle.`;
    throw new AcleError('input_invalid', `${locate('/format')}: ${cause}`);
  }
  return { value: await requireShape(shape, value, 'input_invalid', locate), placeOf: locate };
}

function causeOf({ code, message }: Yaml.YAMLError): string {
  if (code === 'MULTIPLE_DOCS') return 'The file holds more than one document';
  // What follows a colon is a piece of the file, which may be a secret.
  return printable(message.replace(/: .*/s, ''));
}

function keepAsTyped(
  yaml: typeof Yaml,
  document: Yaml.Document,
  parent: unknown,
  at: string,
  textAt: RegExp,
): void {
  // Aliases can make the tree endless, and no text lies deeper than this.
  if (!yaml.isCollection(parent) || pointerSegments(at).length > 3) return;
  for (const [index, item] of parent.items.entries()) {
    const [key, written] = yaml.isPair(item) ? [item.key, item.value] : [index, item];
    const node = yaml.isAlias(written) ? written.resolve(document) : written;
    const pointer = childPointer(at, String(key));
    const isRead = yaml.isScalar(node) && ['number', 'boolean'].includes(typeof node.value);
    if (!isRead || !textAt.test(pointer)) keepAsTyped(yaml, document, node, pointer, textAt);
    else parent.set(key, Object.assign(node.clone(), { value: node.source }));
  }
}

function toJson(yaml: typeof Yaml, document: Yaml.Document, refuse: Refuse): unknown {
  yaml.visit(document, {
    Alias(_key, alias, ancestors) {
      const target = alias.resolve(document);
      if (target && !ancestors.includes(target)) return;
      const cause = target ? 'This alias is inside its own anchor.' : 'A * starts an alias.';
      throw refuse(alias.range?.[0] ?? 0, `${cause} If you mean text, put it in quotes.`);
    },
    Scalar(_key, scalar) {
      if (typeof scalar.value !== 'number') return;
      const [, sign, whole = '', fraction = '', exponent = ''] =
        DECIMAL.exec(scalar.source ?? '') ?? [];
      if (sign === undefined) {
        if (Number.isSafeInteger(scalar.value)) return;
        throw refuse(scalar.range?.[0] ?? 0, 'Write this number in decimal digits.');
      }
      const digits = (whole || '0') + (fraction && `.${fraction}`) + exponent;
      const exact = new ExactNumber(sign === '-' ? `-${digits}` : digits);
      const kept = Number.isFinite(scalar.value) && compareNumbers(exact, scalar.value) === 0;
      if (!kept) scalar.value = exact;
    },
  });
  try {
    return document.toJS();
  } catch (error) {
    throw refuse(0, `${messageOf(error)}. Use fewer aliases.`);
  }
}

function offsetOf(yaml: typeof Yaml, document: Yaml.Document, pointer: string): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const segment of pointerSegments(pointer)) {
    if (yaml.isAlias(node)) node = node.resolve(document);
    const pair = yaml.isMap(node)
      ? node.items.find(({ key }) => yaml.isScalar(key) && key.value === segment)
      : undefined;
    const mark = yaml.isSeq(node) ? node.items[Number(segment)] : pair?.key;
    if (!yaml.isNode(mark)) break;
    offset = mark.range?.[0] ?? offset;
    node = pair ? pair.value : mark;
  }
  return offset;
}
