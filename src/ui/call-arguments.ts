import { buffer } from 'node:stream/consumers';

import { decodeText, parseUserJson, readUserText } from '../core/config/user-file.js';
import { AcleError } from '../core/errors/errors.js';
import {
  childPointer,
  isArray,
  isNumber,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
  stringifyJson,
} from '../core/json/json.js';
import { isWhole } from '../core/json/exact-number.js';
import { tryParseJson } from '../core/json/parse-json.js';
import { type Manifest, profileOf } from '../core/manifest/format.js';
import { describeArgument } from '../core/schema/argument.js';
import { quote } from '../core/text/text.js';

/** The value of `--args`: JSON, `@FILE`, or `-` for standard input. */
export async function readCallArguments(given: string | undefined): Promise<JsonObject> {
  if (given === undefined) return {};
  let [text, source] = [given, '--args'];
  if (given === '-') {
    source = 'standard input';
    text = decodeText(await buffer(process.stdin), source);
  } else if (given.startsWith('@')) {
    source = given.slice(1);
    text = await readUserText(source, 'arguments');
  }
  const value = await parseUserJson(text, source);
  if (isObject(value)) return value;
  throw new AcleError('input_invalid', `${source} must be a JSON object, such as {"path":"a"}.`);
}

type Pair = readonly [key: string, value: string];

/** Splits each KEY=VALUE. A word may be a secret, so an error doesn't repeat it. */
export function readPairs(words: readonly string[]): Pair[] {
  return words.map((word, index) => {
    const at = word.indexOf('=');
    if (at > 0) return [word.slice(0, at), word.slice(at + 1)];
    const advice = 'Quote a value that has spaces. A server\'s command goes last, after "--".';
    throw new AcleError('usage', `Argument ${index + 1} is not KEY=VALUE. ${advice}`);
  });
}

/** Reads each value as the tool's input schema has it. A list is JSON, or its key once for each item. */
export function typedArguments(
  pairs: readonly Pair[],
  tool: string,
  manifest: Manifest,
): JsonObject {
  if (pairs.length === 0) return {};
  const root = objectOf(profileOf(manifest, tool).definition['inputSchema']);
  const refuse = (why: string): AcleError =>
    new AcleError('arguments_invalid', why, { ran: false });
  const valueOf = (key: string): Json => {
    const pointer = childPointer('', key);
    const { schemas, fault } = describeArgument(tool, root, pointer);
    if (fault !== undefined) throw refuse(fault);
    const texts = pairs.filter(([it]) => it === key).map(([, text]) => text);
    const whole = texts.length === 1 ? readAs(schemas, texts[0] ?? '') : undefined;
    if (whole !== undefined) return whole;
    const isList = schemas.some((it) => typesOf(it).includes('array'));
    const ofItems = isList ? describeArgument(tool, root, `${pointer}/0`).schemas : [];
    const items = texts.map((text) => readAs(ofItems, text));
    if (items.every((it) => it !== undefined)) return items;
    if (texts.length > 1 && !isList)
      throw refuse(`The argument ${quote(key)} is given twice, and is no list.`);
    const wanted = [...new Set((isList ? ofItems : schemas).flatMap(wordsFor))].join(' or ');
    throw refuse(
      `The argument ${quote(key)} must be ${isList ? 'a list of ' : ''}${wanted}. Correct its value.`,
    );
  };
  return Object.fromEntries(
    [...new Set(pairs.map(([key]) => key))].map((key) => [key, valueOf(key)]),
  );
}

/** Text stays text wherever a schema takes it so. Otherwise it is JSON of a type that one takes. */
function readAs(schemas: readonly JsonObject[], text: string): Json | undefined {
  const parsed = tryParseJson(Buffer.from(text));
  const takes = (value: Json): boolean => schemas.some((schema) => fits(schema, value));
  if (takes(text)) return text;
  return parsed !== undefined && takes(parsed) ? parsed : undefined;
}

function fits(schema: JsonObject, value: Json): boolean {
  const [types, choices] = [typesOf(schema), choicesOf(schema)];
  if (choices) return choices.some((it) => stringifyJson(it) === stringifyJson(value));
  if (types.length === 0) return true;
  if (isNumber(value))
    return types.includes('number') || (types.includes('integer') && isWhole(value));
  return types.includes(value === null ? 'null' : isArray(value) ? 'array' : typeof value);
}

function typesOf({ type = [] }: JsonObject): readonly Json[] {
  return isArray(type) ? type : [type];
}

function choicesOf({ enum: values, const: only }: JsonObject): readonly Json[] | undefined {
  return isArray(values) ? values : only === undefined ? undefined : [only];
}

/** What a schema takes, in a word or two. */
export function wordsFor(schema: JsonObject): string[] {
  return (
    choicesOf(schema)?.map((it) => stringifyJson(it)) ??
    typesOf(schema).filter((it) => typeof it === 'string')
  );
}
