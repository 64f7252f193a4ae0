import type { JsonObject } from '../json/json.js';

/** The operator's log. Callers never see it, and it never holds tokens, arguments or results. */
export interface Log {
  /** `facts` repeat the message for a structured log. A plain one leaves them out. */
  info(message: string, facts?: JsonObject): void;
  warn(message: string, facts?: JsonObject): void;
}

export const silentLog: Log = { info: () => undefined, warn: () => undefined };

/** Adds `about` to the facts of every line. */
export function withFacts(log: Log, about: JsonObject): Log {
  return {
    info: (message, facts) => log.info(message, { ...about, ...facts }),
    warn: (message, facts) => log.warn(message, { ...about, ...facts }),
  };
}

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
