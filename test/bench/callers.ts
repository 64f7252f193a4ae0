import { createInterface } from 'node:readline';

import { Pool } from 'undici';

import { hostBoundary } from '../../src/core/host/host.js';
import type { SigningKey } from '../../src/core/identity/keys.js';
import { makeProof } from '../../src/core/identity/proof.js';
import type { Agent } from '../support/agent.js';
import type { Stage } from './stage.js';

export const CONCURRENCY = 32;
const REVISION = '2025-11-25';
const ARGS = { text: 'hello' };
const clientInfo = { name: 'bench', version: '1' };
export const GREETING = { protocolVersion: REVISION, capabilities: {}, clientInfo };

/** Readies `count` calls. Each gives its milliseconds, and throws unless it got its result. */
export type Caller = (count: number) => Promise<(() => Promise<number>)[]>;

let ids = 0;
export const message = (method: string, params: object) =>
  JSON.stringify({ jsonrpc: '2.0', id: (ids += 1), method, params });
const calling = (name: string, lease?: string) =>
  message('tools/call', { name, arguments: ARGS, _meta: lease && { 'acle/lease': lease } });
const times = <T>(count: number, make: () => T) => Array.from({ length: count }, make);

function expectResult(answer: Buffer | string) {
  if (!answer.includes('"content"') || answer.includes('acle/denial'))
    throw new Error(`A call failed: ${answer.toString()}`);
}

/** One MCP session over kept-alive connections, the same for the gate and for each peer. */
export async function openSession(url: string, token?: string) {
  const { origin, pathname: path } = new URL(url);
  const pool = new Pool(origin, { connections: CONCURRENCY });
  const headers: Record<string, string> = {
    'content-type': 'application/json',
    accept: 'application/json, text/event-stream',
    ...(token && { authorization: `Bearer ${token}` }),
  };
  const post = (body: string, dpop?: string) =>
    new Promise<{ ms: number; answer: Buffer; session: unknown }>((resolve, reject) => {
      const [start, chunks] = [performance.now(), new Array<Buffer>()];
      let session: unknown;
      pool.dispatch(
        { path, method: 'POST', body, headers: dpop ? { ...headers, dpop } : headers },
        {
          onRequestStart: () => undefined,
          onResponseStart: (_, _status, given) => (session = given['mcp-session-id']),
          onResponseData: (_, chunk) => chunks.push(chunk),
          onResponseEnd: () =>
            resolve({ ms: performance.now() - start, answer: Buffer.concat(chunks), session }),
          onResponseError: (_, error) => reject(error),
        },
      );
    });
  const { session } = await post(message('initialize', GREETING));
  if (typeof session === 'string') headers['mcp-session-id'] = session;
  headers['mcp-protocol-version'] = REVISION;
  await post('{"jsonrpc":"2.0","method":"notifications/initialized"}');
  async function call(body: string, dpop?: string) {
    const { ms, answer } = await post(body, dpop);
    expectResult(answer);
    return ms;
  }
  return { post, call, close: () => pool.destroy() };
}
type Session = Awaited<ReturnType<typeof openSession>>;

export const plainCaller =
  ({ call }: Session, tool: string): Caller =>
  async (count) =>
    times(count, () => () => call(calling(tool)));

/** A greeted server on stdio, or `acle connect` in its place. */
export async function openStdio(stage: Stage, command: string[]) {
  const child = stage.start(command, 'ignore');
  const waiting: ((line: string) => void)[] = [];
  createInterface({ input: child.stdout }).on('line', (line) => waiting.shift()!(line));
  const ask = (body: string) => {
    child.stdin.write(`${body}\n`);
    return new Promise<string>((resolve) => waiting.push(resolve));
  };
  await ask(message('initialize', GREETING));
  child.stdin.write('{"jsonrpc":"2.0","method":"notifications/initialized"}\n');
  const callerOf =
    (tool: string): Caller =>
    async (count) =>
      times(count, () => async () => {
        const start = performance.now();
        const answer = await ask(calling(tool));
        expectResult(answer);
        return performance.now() - start;
      });
  return { child, ask, callerOf };
}

/** The times of these two leave out the making of proofs, which {@link proofMs} measures. */
export async function leasedCallers({ post, call }: Session, { url, token, key, host }: Agent) {
  const principal = await host.principal();
  const proved = (body: string, lease?: string): [string, string] => [
    body,
    makeProof({ method: 'POST', url, token, lease, body }, key, Date.now()),
  ];
  const asking = (name: string) => {
    const boundary = hostBoundary(host.terms, { tool: name, arguments: ARGS, principal });
    const policy = host.terms.policy.ref;
    return proved(
      message('acle/lease', { name, arguments: ARGS, boundary, policy, confirmed: false }),
    );
  };
  async function ask(request: [string, string]) {
    const { ms, answer } = await post(...request);
    return { ms, lease: JSON.parse(answer.toString()).result.lease as string };
  }
  const medium: Caller = async (count) => {
    const { lease } = await ask(asking('medium'));
    const requests = times(count, () => proved(calling('medium', lease), lease));
    return requests.map((request) => () => call(...request));
  };
  const high: Caller = async (count) =>
    times(count, () => asking('high')).map((request) => async () => {
      const { ms, lease } = await ask(request);
      return ms + (await call(...proved(calling('high', lease), lease)));
    });
  return { medium, high };
}

export function proofMs(key: SigningKey, count = 2000) {
  const [token, lease, body] = [400, 1500, 1700].map((size) => 'x'.repeat(size));
  const subject = { method: 'POST', url: 'http://127.0.0.1/mcp', token: token!, lease, body };
  const start = performance.now();
  for (let made = 0; made < count; made += 1) makeProof(subject, key, Date.now());
  return (performance.now() - start) / count;
}

/** Makes `count` calls, so many at a time. */
export async function drive(caller: Caller, count: number, concurrency: number) {
  const calls = await caller(count);
  const [start, latencies] = [performance.now(), new Array<number>()];
  const worker = async () => {
    for (let call = calls.pop(); call; call = calls.pop()) latencies.push(await call());
  };
  await Promise.all(times(concurrency, worker));
  return { latencies, perSecond: (count / (performance.now() - start)) * 1000 };
}
