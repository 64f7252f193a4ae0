import { isArray, isObject, type Json, type JsonObject, objectOf } from '../json/json.js';
import { VALUE_BYTES, weightOf } from '../json/large.js';
import { parseJson } from '../json/parse-json.js';
import { joinPieces, type Pieces } from '../json/pieces.js';
import type { Lane } from '../platform/lane.js';
import { runInSlices } from '../platform/turn.js';
import { lanes, QUICK_WEIGHT } from '../platform/workers.js';
import {
  INVALID_PARAMS,
  MalformedMessage,
  type Message,
  type RequestId,
  toWire,
} from './message.js';

/** In `weightOf`'s bytes. A lighter message costs the main thread a few milliseconds in all. */
const LIGHT = 128 * 1024;
/** All of a caller's message but its bulk. The main thread copies and compares that part. */
export const MAX_FRAME = 1024 * 1024;
/** V8 grows an object's table in one step. Past about this size, that takes 50 ms and more. */
const MAX_KEYS = 150_000;
const BULK = ['arguments', 'inputResponses', 'clientInfo'];
const [COMMA, COLON, OPEN_ARRAY] = [0x2c, 0x3a, 0x5b];

/** The thread that is to read these bytes, unless the main one may. */
export function laneFor(parts: readonly Buffer[]): Lane | undefined {
  if (lanes === undefined) return undefined;
  let weight = parts.reduce((sum, { length }) => sum + length, 0);
  if (weight * VALUE_BYTES <= LIGHT) return undefined;
  if (weight > QUICK_WEIGHT / 2) return lanes.slow;
  // A guess from above, since these marks also stand in strings.
  for (const part of parts) {
    for (const mark of [COMMA, COLON, OPEN_ARRAY]) {
      for (let at = -1; weight <= QUICK_WEIGHT && (at = part.indexOf(mark, at + 1)) >= 0;) {
        weight += VALUE_BYTES;
      }
    }
  }
  if (weight <= LIGHT) return undefined;
  return weight <= QUICK_WEIGHT ? lanes.quick : lanes.slow;
}

/** What the job `read` gives. A class doesn't pass between threads, so `id` is JSON text. */
export type Reading =
  | { readonly kind: Message['kind']; readonly pieces: Pieces; readonly holdsCredential: boolean }
  | (Pick<MalformedMessage, 'code' | 'message' | 'meant'> & { readonly id: string });

export interface Sender {
  readonly from: 'caller' | 'server';
  /** What a server was given, and its messages are searched for. */
  readonly credentials?: readonly object[];
}

/** `parseMessage` on another thread. @throws MalformedMessage */
export async function readLarge(
  lane: Lane,
  parts: readonly Buffer[],
  sender: Sender,
): Promise<{ message: Message; holdsCredential: boolean }> {
  const reading = await lane.run<Reading>('read', sender, parts);
  if (!('pieces' in reading)) {
    const { code, message, id, meant } = reading;
    throw new MalformedMessage(code, message, parseJson(id) as RequestId | null, meant);
  }
  const { kind, pieces, holdsCredential } = reading;
  const { jsonrpc, id, ...rest } = await runInSlices(joinPieces(pieces));
  const message = kind === 'response' ? { kind, id, answer: rest } : { kind, id, ...rest };
  return { message: message as Message, holdsCredential };
}

/** @throws MalformedMessage if a caller's message is large outside its bulk */
export function checkFrame(message: Message): void {
  const without = (params: JsonObject = {}): JsonObject => {
    const bulk = BULK.filter((key) => typeof params[key] === 'object');
    return { ...params, ...Object.fromEntries(bulk.map((key) => [key, null])) };
  };
  const frame =
    message.kind === 'response'
      ? [message.id, objectOf(message.answer.result)['_meta']]
      : toWire({ ...message, params: without(message.params) });
  if (weightOf(frame) <= MAX_FRAME) return;
  const why = `The message is refused: outside its arguments it may hold ${MAX_FRAME} bytes`;
  throw refusal(message, `${why}, with ${VALUE_BYTES} for each key and value.`);
}

/** @throws MalformedMessage if the main thread could not build one of its objects in slices */
export function checkKeys(message: Message): void {
  const isTooWide = (value: Json | undefined): boolean => {
    if (isArray(value)) return value.some(isTooWide);
    if (!isObject(value)) return false;
    const keys = Object.keys(value);
    return keys.length > MAX_KEYS || keys.some((key) => isTooWide(value[key]));
  };
  if (!isTooWide(toWire(message))) return;
  const why = `The message is refused: one object may hold ${MAX_KEYS} keys.`;
  throw refusal(message, `${why} Split it, or use a list or a text.`);
}

function refusal(message: Message, why: string): MalformedMessage {
  const id = message.kind === 'notification' ? null : message.id;
  const meant = message.kind === 'response' ? 'response' : 'request';
  return new MalformedMessage(INVALID_PARAMS, why, id, meant);
}
