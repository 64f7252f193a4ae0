import { basename } from 'node:path';

import type { Principal } from '../identity/access-token.js';
import { textOf } from '../platform/disk.js';

/*
 * An agent is whatever shares one model's context. Its id in the ledger is a JSON list: its kind, the
 * name that a person knows it by, and whatever else tells it from others.
 */

/** Programs that only pass a client's command on. */
const GO_BETWEEN = /^((ba|da|z|k)?sh|fish|env|npx|npm( exec.*)?|pnpm|sudo|timeout|nice|nohup)$/;

/** The agent that `ACLE_AGENT` names, if it is set. */
export function namedAgent(): string | undefined {
  const name = process.env['ACLE_AGENT']?.trim().slice(0, 200);
  return name ? JSON.stringify(['named', name]) : undefined;
}

/** The client that started this process. Its start time tells it from a later one with its id. */
export function clientAgent(): string {
  for (let pid = process.ppid; ;) {
    const [, name, rest = ''] = /^\d+ \((.*)\) (.*)/s.exec(textOf(`/proc/${pid}/stat`)) ?? [];
    const fields = rest.split(' ');
    const [parent, started] = [Number(fields[1]), fields[19]];
    if (name === undefined || parent <= 1 || !GO_BETWEEN.test(basename(name))) {
      return JSON.stringify(['client', `${name ?? 'process'}-${pid}`, started ?? '']);
    }
    pid = parent;
  }
}

/** A Host and a gate that share a ledger each keep their own account of a principal. */
export function principalAgent({ subject, issuer }: Principal, keeper: 'host' | 'gate'): string {
  return JSON.stringify([keeper, subject, issuer]);
}

export function agentName(agent: string): string {
  return (JSON.parse(agent) as string[])[1] ?? '';
}

export function isAgentCalled(agent: string, name: string): boolean {
  return agentName(agent) === name.trim();
}
