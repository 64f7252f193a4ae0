import type { Activity, Happening, Totals, WatchedServer } from '../telemetry/activity.js';

export type ServerStatus = Totals & {
  readonly name: string;
  readonly url: string;
  readonly policy: string;
  readonly instances: readonly {
    readonly id: string;
    readonly uses: number;
    readonly appraisalAgeMs?: number;
  }[];
};

/** What `acle watch` shows of one gate process. */
export type Status = {
  readonly servers: readonly ServerStatus[];
  readonly running: readonly Happening[];
  readonly recent: readonly Happening[];
};

export function statusOf(
  servers: readonly WatchedServer[],
  activity: Activity,
  { after, limit }: { after: number; limit: number },
): Status {
  return {
    servers: servers.map(({ name, url, pool, trust }) => {
      const { id, version } = trust.policy().ref;
      const instances = pool
        .instances()
        .map(({ id, uses, appraisalAgeMs }) => ({ id, uses, appraisalAgeMs }));
      return { name, url, policy: `${id} v${version}`, instances, ...activity.totals(name) };
    }),
    running: activity.running(),
    recent: activity.since(after, limit),
  };
}
