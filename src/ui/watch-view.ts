import type { Admin } from '../../gate-runtime/process/admin/client.js';
import type { Listing } from '../../gate-runtime/process/admin/directory.js';
import type { ServerStatus } from '../../gate-runtime/process/admin/status.js';
import type { Happening } from '../../gate-runtime/process/telemetry/activity.js';
import { printable } from '../core/text/text.js';

/** A happening with the URL at which its lease is revoked. `key` stays as a call ends. */
export type Row = Happening & { readonly key: string; readonly url: string | undefined };

export interface Overview {
  readonly gates: number;
  readonly servers: readonly ServerStatus[];
  /** Running calls, then the rest, the latest first. */
  readonly rows: readonly Row[];
  /** Calls that wait for approval. Null if the gates can't tell, as while Redis is down. */
  readonly waiting: number | null;
}

/** Every gate that `admin` reaches, with the last `limit` happenings of each. */
export async function overviewOf(admin: Admin, limit: number): Promise<Overview> {
  const read = async (gate: Listing): Promise<{ servers: ServerStatus[]; rows: Row[] }[]> => {
    const status = await admin.status(gate, 0, limit);
    if (status === undefined) return [];
    const rows = [...status.running, ...status.recent].map((happening) => ({
      ...happening,
      key: `${gate.id} ${happening.event} ${happening.call ?? happening.seq}`,
      url: status.servers.find(({ name }) => name === happening.server)?.url,
    }));
    return [{ servers: [...status.servers], rows }];
  };
  const gates = (await Promise.all((await admin.gates()).map(read))).flat();
  const rows = gates.flatMap((gate) => gate.rows.toReversed());
  return {
    gates: gates.length,
    servers: gates.flatMap((gate) => gate.servers),
    rows: rows.sort((a, b) => Number(isRunning(b)) - Number(isRunning(a)) || b.at - a.at),
    waiting: (await admin.pending().catch(() => undefined))?.length ?? null,
  };
}

export function isRunning({ event, outcome }: Happening): boolean {
  return event === 'call' && outcome === undefined;
}

/** What happened, in a word or two. */
export function outcomeOf(happening: Happening): string {
  const { event, outcome } = happening;
  if (event === 'call' || event === 'denial') return outcome ?? 'running';
  if (event === 'end') return outcome === 'unreachable' ? 'instance stopped' : 'instance ended';
  return outcome === undefined ? event : `${event} ${outcome}`;
}

export function duration(ms: number | undefined): string {
  if (ms === undefined) return '-';
  if (ms < 999.5) return `${ms.toFixed(ms < 9.95 ? 1 : 0)} ms`;
  return ms < 99_950 ? `${(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

/** One line for a pipe. A value is quoted unless plain, so none can pass for another member. */
export function plainLine({ at, event, outcome, seq, ms, ...facts }: Happening): string {
  const members = Object.entries({ ...facts, ms: ms?.toFixed(1) }).flatMap(([name, value]) =>
    value === undefined
      ? []
      : `${name}=${/^[\w.:@/-]+$/.test(value) ? value : JSON.stringify(value)}`,
  );
  const head = [new Date(at).toISOString(), event, outcome ?? '-'];
  return printable([...head, ...members].join(' '));
}
