import type { Happening } from '../telemetry/activity.js';
import type { Admin } from './client.js';

/** How many of a gate's earlier happenings the first look at it gives. */
const BACKLOG = 10;

/** Gives a function that tells what is new at each call, over gates that come and go. */
export function follow(admin: Admin): () => Promise<{ happenings: Happening[]; missed: number }> {
  let seen: Map<string, number> | undefined;
  return async () => {
    const now = new Map<string, number>();
    const happenings: Happening[] = [];
    let missed = 0;
    for (const gate of await admin.gates().catch(() => [])) {
      const after = seen?.get(gate.id) ?? 0;
      const limit = seen ? Number.MAX_SAFE_INTEGER : BACKLOG;
      const { recent = [] } = (await admin.status(gate, after, limit)) ?? {};
      if (seen && recent[0]) missed += recent[0].seq - after - 1;
      now.set(gate.id, recent.at(-1)?.seq ?? after);
      happenings.push(...recent);
    }
    seen = now;
    return { happenings: happenings.sort((a, b) => a.at - b.at), missed };
  };
}
