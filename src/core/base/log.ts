/** The operator's log. Callers never see it, and it never holds tokens, arguments or results. */
export interface Log {
  info(message: string): void;
  warn(message: string): void;
}

export const silentLog: Log = { info: () => undefined, warn: () => undefined };

const said = new WeakMap<Log, Set<string>>();

/** For a server that is launched several times, where each launch would repeat the same warnings. */
export function withoutRepeats(log: Log): Log {
  const seen = said.get(log) ?? new Set<string>();
  said.set(log, seen);
  const isNew = (message: string): boolean => !seen.has(message) && Boolean(seen.add(message));
  return {
    info: (message) => isNew(message) && log.info(message),
    warn: (message) => isNew(message) && log.warn(message),
  };
}
