/** The operator's log. Callers never see it, and it never holds tokens, arguments or results. */
export interface Log {
  info(message: string): void;
  warn(message: string): void;
}

export const silentLog: Log = { info: () => undefined, warn: () => undefined };
