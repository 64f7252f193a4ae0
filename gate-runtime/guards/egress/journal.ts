export interface Attempt {
  /** HOST:PORT, or a bare name for a lookup. */
  readonly endpoint: string;
  readonly reason: string;
  /** `blocked` means that it is on the manifest's blocked list. */
  readonly verdict: 'violation' | 'observed' | 'blocked';
}

/** The reason for refusing a connection to this machine or a private address while observing. */
export const LOCAL_SERVICE = 'a local service that is not declared';

export function describeObserved({ endpoint, reason }: Attempt): string {
  if (reason !== LOCAL_SERVICE) {
    return `The server reached for ${endpoint}, which is undeclared and only observed.`;
  }
  const command = `acle wrap --server NAME --endpoint ${endpoint}`;
  return `Refused ${endpoint}, ${reason}. Declare it or, for a wrapped server, run "${command}".`;
}

/** Time for a lookup to be followed by its connection, or for a server to begin listening. */
const GRACE_MS = 1000;
const LIMIT = 256;

/** Attempts that what happens next may explain. Each is settled when its grace ends, or earlier. */
export class Suspicions {
  readonly pending = new Map<string, { timer: NodeJS.Timeout; settle: () => void }>();

  raise(key: string, settle: () => void): void {
    if (this.pending.has(key)) return;
    if (this.pending.size >= LIMIT) this.settleAll();
    const timer = setTimeout(() => {
      this.drop(key);
      settle();
    }, GRACE_MS);
    this.pending.set(key, { timer: timer.unref(), settle });
  }

  drop(key: string): void {
    clearTimeout(this.pending.get(key)?.timer);
    this.pending.delete(key);
  }

  settleAll(): void {
    for (const [key, { settle }] of this.pending) {
      this.drop(key);
      settle();
    }
  }
}
