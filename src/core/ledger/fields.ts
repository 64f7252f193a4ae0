import { digestJson } from '../json/digest.js';
import { spenderOf } from '../policy/budget.js';
import type { Spend } from './budgets.js';
import type { Claim, MarkRow } from './ledger.js';

/* How a fleet's ledger names and writes what it holds, in Redis and in each replica's copy. */

export type Scope = Pick<Claim, 'server' | 'principal'>;

/** Both parts are JSON, so neither holds the line break between them. */
export function fieldOf(group: readonly string[], name: unknown): string {
  return `${JSON.stringify(group)}\n${JSON.stringify(name)}`;
}

export function groupIn(field: string): string[] {
  return JSON.parse(field.slice(0, field.indexOf('\n'))) as string[];
}

export function nameIn(field: string): unknown {
  return JSON.parse(field.slice(field.indexOf('\n') + 1));
}

export function policyGroup(server: string, owner: string): string[] {
  return ['policy', server, ...(owner === 'provider' ? [owner] : ['host', owner])];
}

export function markField({ agent, key }: MarkRow): string {
  return fieldOf(['mark', agent], key);
}

export function markIn(field: string, at: number): MarkRow {
  return { agent: groupIn(field)[1] ?? '', key: String(nameIn(field)), at };
}

export function spendField({ server, principal }: Scope, key: string): string {
  return `spend:${short(server, spenderOf(principal, key))}/${short(key)}`;
}

export function spendsIn(text: string): Spend[] {
  const parts = [...text.matchAll(/(\d+):(\d+)/g)];
  return parts.map(([, at, amount]) => ({ expiresAt: Number(at), amount: Number(amount) }));
}

export function short(...parts: string[]): string {
  return digestJson(parts).slice(-40);
}
