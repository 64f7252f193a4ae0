import { isNewer, newerError } from '../../core/config/format-version.js';
import { parseUserJson, readUserText } from '../../core/config/user-file.js';
import { AcleError, ERROR_CODES, isErrorCode } from '../../core/errors/errors.js';
import { isArray, isObject, type Json, type JsonObject, objectOf } from '../../core/json/json.js';
import { quote, suggest } from '../../core/text/text.js';

/** How a call should end. With none of these, it should succeed. */
export interface Expectation {
  /** A part of the result's text, or of the error's or the refusal's. */
  readonly text?: string;
  /** The tool reports an error. */
  readonly error?: boolean;
  /** acle refuses the call, or withholds its result, with this code. */
  readonly code?: string;
}

export interface Call {
  readonly name: string;
  readonly arguments: JsonObject;
  readonly expect?: Expectation;
}

/** MCP's own form of a call, with no mark. A later format will begin with its number. */
const FORMAT = 1;
const EXAMPLE = '{"name": "fetch", "arguments": {"url": "https://example.com"}}';
const KEYS = ['name', 'tool', 'arguments', 'args', '_meta', 'expect'];

/** A JSON list of calls, or one call a line. Of a JSON-RPC log, only the calls are taken. */
export async function readCalls(path: string): Promise<Call[]> {
  const text = await readUserText(path, 'list of calls');
  const lines = text.split(/\r\n|\r|\n/);
  const isOnePerLine = /^\s*\{.*\}[ \t]*[\r\n]\s*\{/.test(text);
  const items: Json[] = [];
  for (const [index, line] of (isOnePerLine ? lines : [text]).entries()) {
    if (isOnePerLine && line.trim() === '') continue;
    // The padding keeps an error's line number true.
    const value = await parseUserJson('\n'.repeat(index) + line, path);
    items.push(...(isArray(value) ? value : [value]));
  }
  if (isNewer(items[0], FORMAT)) throw newerError(path);
  const calls = items.flatMap((item, index) => callIn(item, `Call ${index + 1} of ${path}`));
  if (calls.length > 0) return calls;
  throw new AcleError('input_invalid', `${path} holds no calls. Write each as ${EXAMPLE}.`);
}

function callIn(item: Json, place: string): Call[] {
  const { jsonrpc, method, params } = objectOf(item);
  if (jsonrpc !== undefined && method !== 'tools/call') return [];
  const call = objectOf(method === 'tools/call' ? params : item);
  const [name, args] = [call['name'] ?? call['tool'], call['arguments'] ?? call['args'] ?? {}];
  const unknown = Object.keys(call).find((key) => method === undefined && !KEYS.includes(key));
  if (typeof name === 'string' && isObject(args) && unknown === undefined) {
    const { expect } = call;
    return [
      {
        name,
        arguments: args,
        ...(expect !== undefined && { expect: expectationIn(expect, place) }),
      },
    ];
  }
  let cause = typeof name === 'string' ? 'has arguments that are no object' : 'names no tool';
  if (unknown !== undefined) cause = `has the unknown key ${quote(unknown)}`;
  throw new AcleError('input_invalid', `${place} ${cause}. Write it as ${EXAMPLE}.`);
}

function expectationIn(given: Json, place: string): Expectation {
  const { text, error, code, ...others } =
    typeof given === 'string' ? { text: given } : objectOf(given);
  if (typeof code === 'string' && !isErrorCode(code)) {
    const advice = suggest(code, ERROR_CODES) || ' Name one such as "out_of_bounds".';
    throw new AcleError(
      'input_invalid',
      `${place} expects ${quote(code)}, which is no code.${advice}`,
    );
  }
  const part = text === undefined && typeof error === 'string' ? error : text;
  if (part === '' || part === null) {
    const advice = 'Give a part of the result, or leave it out.';
    throw new AcleError(
      'input_invalid',
      `${place} expects no text, which any result has. ${advice}`,
    );
  }
  const isKnown =
    (typeof given === 'string' || isObject(given)) &&
    Object.keys(others).length === 0 &&
    (error === undefined || typeof error === 'boolean' || error === part) &&
    !(error && code);
  if (
    isKnown &&
    (part === undefined || typeof part === 'string') &&
    (code === undefined || typeof code === 'string')
  ) {
    return { text: part, error: error !== undefined && error !== false, code };
  }
  const forms = '{"text": "…"}, {"error": true} or {"code": "out_of_bounds"}';
  throw new AcleError(
    'input_invalid',
    `${place} has an "expect" that is not ${forms}. Correct it.`,
  );
}

/** The tools that no call names. */
export function uncalledTools(tools: object, called: readonly string[]): string[] {
  return Object.keys(tools).filter((tool) => !called.includes(tool));
}
