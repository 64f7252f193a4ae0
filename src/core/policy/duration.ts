const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 } as const;

/** The milliseconds in text such as `30s`, or NaN if it is no duration. */
export function parseDuration(text: string): number {
  const [, count, unit] = /^(\d{1,12}) ?([a-z]+)$/.exec(text) ?? [];
  return Number(count) * (Object.entries(UNITS).find(([name]) => name === unit)?.[1] ?? NaN);
}

/** A duration in the largest unit that gives it exactly. */
export function formatDuration(ms: number): string {
  const exact = Object.entries(UNITS).find(([, size]) => ms >= size && ms % size === 0);
  return exact ? `${ms / exact[1]}${exact[0]}` : `${ms}ms`;
}
