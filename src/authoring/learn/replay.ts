import { isNewer, newerError } from '../../core/config/format-version.js';
import { parseUserJson, readUserText } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { isArray, isObject, type Json, type JsonObject, objectOf } from '../../core/json/json.js';
import { type Answer, errorText, METHOD_NOT_FOUND } from '../../core/mcp/message.js';
import { defaultProfile, paramsFor } from '../../core/mcp/revision.js';
import { quote } from '../../core/text/text.js';
import type { Consent } from './consent.js';
import { Learner, requireTool } from './learner.js';
import type { Proposal } from './proposal.js';
import type { LearnTarget } from './run.js';

export interface Call extends JsonObject {
  readonly name: string;
  readonly arguments: JsonObject;
}

/** MCP's own form of a call, with no mark. A later format will begin with its number. */
const FORMAT = 1;
const EXAMPLE = '{"name": "fetch", "arguments": {"url": "https://example.com"}}';
const KEYS = ['name', 'tool', 'arguments', 'args', '_meta'];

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
    return [{ name, arguments: args }];
  }
  let cause = typeof name === 'string' ? 'has arguments that are no object' : 'names no tool';
  if (unknown !== undefined) cause = `has the unknown key ${quote(unknown)}`;
  throw new AcleError('input_invalid', `${place} ${cause}. Write it as ${EXAMPLE}.`);
}

export type Outcome = Readonly<{ tool: string; failure?: string }>;

/** Learns from a list of calls, made in order as a client with no capabilities. */
export async function replay(
  calls: readonly Call[],
  proposal: Proposal,
  consent: Consent,
  target: LearnTarget,
): Promise<Outcome[]> {
  for (const { name } of calls) requireTool(name, proposal);
  const profile = defaultProfile(proposal.original.revisions);
  const learner: Learner = new Learner(proposal, consent, target, {
    profile,
    unprompted: (message) => {
      if (message.kind !== 'request') return;
      const error = { code: METHOD_NOT_FOUND, message: 'acle is replaying calls from a file.' };
      const answer = message.method === 'ping' ? { result: {} } : { error };
      learner.running?.peer.respond(message.id, answer);
    },
  });
  const outcomes: Outcome[] = [];
  try {
    await learner.start();
    for (const [index, call] of calls.entries()) {
      target.log.info(`Call ${index + 1} of ${calls.length}: ${call.name}`);
      const failure = await learner.call(paramsFor(profile, call)).then(failureOf, unlessCancelled);
      outcomes.push({ tool: call.name, failure });
    }
  } finally {
    await learner.close();
  }
  return outcomes;
}

function failureOf({ result, error }: Answer): string | undefined {
  if (error) return errorText(error);
  if (result['isError'] !== true) return undefined;
  const { text } = objectOf(isArray(result['content']) ? result['content'][0] : undefined);
  return typeof text === 'string' ? text.slice(0, 300) : 'The tool reported an error.';
}

function unlessCancelled(error: unknown): string {
  if (error instanceof AcleError && error.code !== 'cancelled') return error.message;
  throw error;
}
