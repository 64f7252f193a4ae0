import { buffer } from 'node:stream/consumers';

import { decodeText, parseUserJson, readUserText } from '../core/config/user-file.js';
import { AcleError } from '../core/errors/errors.js';
import { isObject, type JsonObject } from '../core/json/json.js';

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
