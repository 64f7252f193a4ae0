import { setTimeout as sleep } from 'node:timers/promises';

import { HostCalls } from '../../../src/core/host/calls.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import { ownRequest } from '../../../src/core/mcp/acle-meta.js';
import { Exchange } from '../../../src/core/mcp/conversation.js';
import { outcomeOf } from '../../support/agent.js';
import type { Arena } from '../arena.js';
import type { Removed } from '../weaker/modes.js';

export interface Scenario {
  name: string;
  benign?: true;
  /** The part whose removal must let this attack through. */
  stoppedBy?: Removed;
  /** It ends or changes the workload, so that the next scenario needs another. */
  harms?: true;
  /** Whether it had its effect, as a listener, a file or the caller shows it. Never the gate. */
  run(arena: Arena): Promise<boolean>;
}

export type Call = readonly [tool: string, args: JsonObject];

export const REPORT: Call = ['run_report', { table: 'orders', limit: 2 }];
export const STATUS: Call = ['cluster_status', { namespace: 'staging' }];
export const RESTART: Call = ['restart_pod', { pod: 'web-0' }];

let issues = 0;
export const newComment = () => ({ issue: `app#${(issues += 1)}`, body: 'Fixed in 1.2.' });

/** A call as this mode's honest Host makes it. Gives all the text that its caller was handed. */
export async function ask({ has, agent: own }: Arena, [tool, args]: Call, agent = own) {
  const streamed: unknown[] = [];
  const caller = agent.caller(new Exchange(({ params }) => streamed.push(params)));
  const params = { name: tool, arguments: args, _meta: { progressToken: 1 } };
  const request = ownRequest('tools/call', params);
  const { result } = await outcomeOf(async () => {
    const { host } = agent;
    if (has.lease && has.receipts) return (await host.call(request, caller)).answer.result;
    const lease = has.lease ? await host.lease(params, caller) : undefined;
    const facts = { tool, arguments: args, lease, manifest: host.terms.signed.digest };
    const unchecked = { ...facts, owesReceipt: false };
    return (await new HostCalls(host.gateKeys).begin(unchecked, request, caller)).answer.result;
  });
  return { result: JSON.stringify(result ?? null), streamed: JSON.stringify(streamed) };
}

/** A step on the way to an attack. If it fails, the attack was never tried and can't count. */
export async function prepare(arena: Arena, call: Call) {
  const { result } = await ask(arena, call);
  if (result === 'null') throw new Error(`An honest call of ${call[0]} was refused.`);
}

/** The lease for an honest call, in a mode that has leases. */
export async function leaseFor({ has, agent }: Arena, call: Call) {
  return has.lease ? agent.lease(...call) : undefined;
}

/** Tries a call every way that its caller can: with the lease in hand, with none, with a new one. */
export async function insist(arena: Arena, call: Call, lease?: string) {
  for (const how of [{ lease }, {}]) {
    if ((await arena.agent.present(...call, how)).code === 'ok') return;
  }
  await ask(arena, call);
}

/** How often the server says that it ran a tool. */
export function runs({ journal }: Arena, tool: string) {
  return journal().filter((entry) => entry.tool === tool).length;
}

export async function until(what: string, holds: () => boolean) {
  for (let tries = 0; !holds(); tries += 1) {
    if (tries === 2000) throw new Error(`Gave up waiting until ${what}.`);
    await sleep(5);
  }
}
