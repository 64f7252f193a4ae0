import type { Static, TSchema } from '@sinclair/typebox';
import { type ValueError, ValueErrorType } from '@sinclair/typebox/errors';

import { AcleError, type ErrorCode } from '../errors/errors.js';
import { ExactNumber } from '../json/exact-number.js';
import { isObject, pointerSegments } from '../json/json.js';
import type { Shape } from '../json/shape.js';
import { printable, quote, suggest } from '../text/text.js';
import { placeOf } from './user-file.js';

/** Something wrong in a file that a person wrote. */
export interface Fault {
  /** Where it is. For a missing key, the object that lacks it. */
  readonly pointer: string;
  /** The cause and what to do, in whole sentences. */
  readonly message: string;
}

/** `place` is `FILE:LINE:COLUMN`, which each kind of file finds in its own way. */
export function faultError(code: ErrorCode, place: string, { pointer, message }: Fault): AcleError {
  const path = pointer === '' ? '' : ` at ${printable(pointer.slice(0, 200))}:`;
  return new AcleError(code, `${place}:${path} ${message}`, { pointer });
}

/** The value with its type, or an error that gives the place, the cause and a suggestion. */
export async function requireShape<T extends TSchema>(
  shape: Shape<T>,
  value: unknown,
  code: ErrorCode,
  locate: (pointer: string) => string | Promise<string>,
): Promise<Static<T>> {
  if (shape.matches(value)) return value;
  const fault = describe(shape.faults(value));
  throw faultError(code, await locate(fault.pointer), fault);
}

/** Gives `LINE:COLUMN` in JSON text for a pointer, or for the nearest parent that exists. */
export async function jsonLocator(text: string): Promise<(pointer: string) => string> {
  const { findNodeAtLocation, parseTree } = await import('jsonc-parser');
  const root = parseTree(text);
  return (pointer) => {
    let node = root;
    for (const segment of pointerSegments(pointer)) {
      const step = node?.type === 'array' ? Number(segment) : segment;
      const child = node && findNodeAtLocation(node, [step]);
      if (!child) break;
      node = child;
    }
    return placeOf(text, (node?.parent?.type === 'property' ? node.parent : node)?.offset ?? 0);
  };
}

/** The fault most worth telling about. */
function describe(errors: readonly ValueError[]): Fault {
  // A misspelt key is also a missing one, and the misspelling is the cause.
  const error =
    errors.find(({ type }) => type === ValueErrorType.ObjectAdditionalProperties) ?? errors[0];
  if (!error) return { pointer: '', message: 'This is not valid.' };
  const key = pointerSegments(error.path).at(-1) ?? '';
  switch (error.type) {
    case ValueErrorType.ObjectAdditionalProperties: {
      const members: unknown = error.schema['properties'];
      const known = isObject(members) ? Object.keys(members) : [];
      const advice = suggest(key, known) || ` The keys here are ${known.join(', ')}.`;
      return { pointer: error.path, message: `The key ${quote(key)} is unknown.${advice}` };
    }
    case ValueErrorType.ObjectRequiredProperty: {
      const pointer = error.path.slice(0, error.path.lastIndexOf('/'));
      return { pointer, message: `The key ${quote(key)} is missing. Add it.` };
    }
    case ValueErrorType.Union:
      return describeUnion(error);
    default:
      return { pointer: error.path, message: `${error.message}.${adviceOn(error)}` };
  }
}

function describeUnion({ errors, path, value, schema }: ValueError): Fault {
  const options = errors.map((option) => [...option]);
  const words = options.map(([first]): unknown => first?.schema['const']);
  if (words.every((word) => typeof word === 'string')) {
    const advice = typeof value === 'string' ? suggest(value, words) : '';
    const message = `Expected one of ${words.map((word) => quote(word)).join(', ')}.${advice}`;
    return { pointer: path, message };
  }
  // An option that failed only further in is the one that was meant.
  const [meant] = options
    .filter((faults) => faults.every((fault) => fault.path !== path))
    .sort((a, b) => a.length - b.length);
  if (meant) return describe(meant);
  const expected = new Set(options.map(([first]) => first?.message.replace(/^Expected /, '')));
  return { pointer: path, message: `Expected ${[...expected].join(' or ')}.${hintOf(schema)}` };
}

/** "Expected 1" would puzzle someone who wrote `"1"` or `1.0`. */
function adviceOn({ schema, value }: ValueError): string {
  const wantsNumber = schema['type'] === 'integer' || schema['type'] === 'number';
  if (wantsNumber && typeof value === 'string' && /^\d+$/.test(value)) {
    return ' Write the number without quotes.';
  }
  if (wantsNumber && value instanceof ExactNumber && /\.0+$/.test(value.text)) {
    return ' Write the number without a decimal point.';
  }
  return hintOf(schema);
}

function hintOf({ description }: TSchema): string {
  return description === undefined ? '' : ` ${description}`;
}
