import { type Static, type TInteger, Type } from '@sinclair/typebox';

import { closed } from '../json/shape.js';

function limit(description: string): TInteger {
  return Type.Integer({ minimum: 1, description });
}

/** The `limits` of `acle.yaml`. A refusal names the one that it ran into. */
export const Limits = closed({
  messageBytes: limit('The largest JSON-RPC message, in either direction.'),
  bufferBytes: limit("The messages held at once for a server's callers. One may take half."),
  inspectBytes: limit('The largest request body to an inspected endpoint, once decompressed.'),
  connections: limit('How many connections are open at once.'),
  openRequests: limit('How many requests one caller has open at once.'),
  requestsPerSecond: limit('How many requests one caller makes in a second.'),
  requestSeconds: limit('How long a client may take to send one request.'),
  sessions: limit('How many sessions are kept.'),
  tools: limit('How many tools, prompts or resource templates a server lists.'),
  instances: limit('How many instances run at once.'),
  idleSeconds: limit('How long an unused instance keeps running.'),
  startSeconds: limit('How long a server may take to answer its first request.'),
  silenceSeconds: limit('How long a call may go with no answer or progress.'),
  callSeconds: limit('How long a call or a task may take in all.'),
  approvalSeconds: limit('How long a call waits for approval before it is denied.'),
  drainSeconds: limit('How long a stop or a reload waits for the calls in flight.'),
  relistSeconds: limit("How often a server's tools are compared with the signed ones."),
  proofWindowSeconds: limit("How far a proof's time may lie from the gate's."),
  memoryMb: limit('The memory of one instance.'),
  tmpMb: limit("Each of an instance's private folders, such as /tmp. They are held in memory."),
  processes: limit('The processes and threads of one instance.'),
});
export type Limits = Static<typeof Limits>;

/** What a Host accepts on top of `messageBytes`, since the gate adds a receipt to an answer. */
export const RECEIPT_ROOM_BYTES = 1024 * 1024;

/** A reader may be this far behind, or get an answer this long, whatever else it has left unread. */
export const SHORT_BYTES = 16 * 1024;

/** How many messages wait for a client that has not opened its stream yet. */
export const MAX_WAITING = 100;

export const DEFAULT_LIMITS: Limits = {
  messageBytes: 64 * 1024 * 1024,
  bufferBytes: 256 * 1024 * 1024,
  inspectBytes: 8 * 1024 * 1024,
  connections: 4096,
  openRequests: 2048,
  requestsPerSecond: 100_000,
  requestSeconds: 60,
  sessions: 1000,
  tools: 10_000,
  instances: 32,
  idleSeconds: 900,
  startSeconds: 60,
  silenceSeconds: 600,
  callSeconds: 3600,
  approvalSeconds: 120,
  drainSeconds: 25,
  relistSeconds: 30,
  proofWindowSeconds: 60,
  memoryMb: 4096,
  tmpMb: 1024,
  processes: 2048,
};
