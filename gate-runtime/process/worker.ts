import { setPriority } from 'node:os';
import { parentPort } from 'node:worker_threads';

import { LRUCache } from 'lru-cache';

import { orUndefined } from '../../src/core/errors/errors.js';
import { digestJson } from '../../src/core/json/digest.js';
import {
  type Json,
  type JsonObject,
  objectOf,
  stringifyJson,
  textOf,
} from '../../src/core/json/json.js';
import { parseJson } from '../../src/core/json/parse-json.js';
import { type Cut, cutIntoPieces, type Findings } from '../../src/core/json/pieces.js';
import { type SchemaJob, schemaFault } from '../../src/core/manifest/tool-schemas.js';
import {
  checkFrame,
  checkKeys,
  MAX_FRAME,
  type Reading,
  type Sender,
} from '../../src/core/mcp/large-message.js';
import {
  type Answer,
  MalformedMessage,
  parseMessage,
  toWire,
  writeMessage,
} from '../../src/core/mcp/message.js';
import type { Job } from '../../src/core/platform/lane.js';
import { answerDigest, requestDigest } from '../../src/core/receipt/receipt.js';
import { scanForEachRule } from '../../src/core/scan/scan.js';
import { holdsNull, withoutOptionalNulls } from '../../src/core/schema/argument.js';
import type { NullsJob } from '../calls/null-arguments.js';
import { type Credential, Redactor } from '../upstream/redactor.js';

/* A gate's worker thread. It does what would keep other callers waiting, and decides nothing. */

/** Parsed once, since a schema's validator is kept for as long as the schema's object. */
const schemas = new LRUCache<string, JsonObject>({
  maxSize: 4 * 1024 * 1024,
  sizeCalculation: (_schema, text) => text.length,
  memoMethod: (text) => objectOf(parseJson(text)),
});

function run({ name, input, bytes }: Job): unknown {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  if (name === 'read') return read(buffer, input as Sender);
  // This is a part of a message that was read, with what the gate has added to it.
  const value = parseJson(buffer.toString(), Infinity);
  if (name === 'answerDigest') return answerDigest(value as Answer);
  if (name === 'scan') return scanForEachRule(value);
  if (name === 'nulls') return leaveOutNulls(objectOf(value), input as NullsJob);
  const { kind, schema, limitMs } = input as SchemaJob;
  return schemaFault(kind, schemas.memo(schema), value, limitMs);
}

function read(bytes: Buffer, { from, credentials = [] }: Sender): Reading {
  try {
    const message = parseMessage(from === 'server' ? bytes.toString() : bytes);
    if (from === 'caller') checkFrame(message);
    checkKeys(message);
    const redactor = new Redactor(credentials as Credential[]);
    const holdsCredential =
      credentials.length > 0 &&
      writeMessage(redactor.message(message, false)) !== writeMessage(message);
    const params = message.kind === 'request' ? objectOf(message.params) : {};
    const study = from === 'caller' ? studyOfCall(params) : studyOfOutput;
    return { kind: message.kind, pieces: cutIntoPieces(toWire(message), study), holdsCredential };
  } catch (error) {
    if (!(error instanceof MalformedMessage)) throw error;
    const [{ code, message, meant }, id] = [error, stringifyJson(error.id)];
    return { code, message, meant, id: id.length > MAX_FRAME ? 'null' : id };
  }
}

/** The call's params, unless its arguments stay as they are. */
function leaveOutNulls(sent: JsonObject, { tool, schema }: NullsJob): Cut | undefined {
  const params = { name: tool, arguments: withoutOptionalNulls(schemas.memo(schema), sent) };
  if (params.arguments === sent) return undefined;
  return { pieces: cutIntoPieces(params, studyOfCall(params)) };
}

function studyOfCall(params: JsonObject): (value: Json) => Findings {
  const tool = textOf(params, 'name');
  return (value) => {
    if (value !== params['arguments'] || tool === undefined) return {};
    const request = { tool, digest: requestDigest(tool, objectOf(value)) };
    return { digest: digestJson(value), request, holdsNull: holdsNull(value) };
  };
}

function studyOfOutput(value: Json, depth: number): Findings {
  return depth === 0 ? {} : { findings: scanForEachRule(value) };
}

// Only on Linux does a thread have a priority of its own.
if (process.platform === 'linux') orUndefined(() => setPriority(5));

parentPort?.on('message', (job: Job) => {
  const result = run(job);
  const { pieces } = (result ?? {}) as Partial<Cut>;
  const moved = pieces ? [pieces.text.buffer, pieces.steps.buffer] : [];
  parentPort?.postMessage(result, moved as ArrayBuffer[]);
});
