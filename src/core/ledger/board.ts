export interface Notice {
  readonly id: string;
  readonly expiresAt: number;
  readonly body: string;
  readonly answer: string | undefined;
}

/** Short-lived notices that every gate of a ledger sees. One that has expired is not there. */
export interface Board {
  /** Replaces any notice of that id, and its answer. */
  post(board: string, notice: Omit<Notice, 'answer'>): Promise<void>;
  list(board: string): Promise<Notice[]>;
  read(board: string, id: string): Promise<Notice | undefined>;
  /** False if the notice is gone or has an answer already. */
  answer(board: string, id: string, answer: string): Promise<boolean>;
  /** Reads and removes in one step. It gives an answered notice even just after its expiry. */
  take(board: string, id: string): Promise<Notice | undefined>;
}

/** How long an expired notice is kept for its owner, and for gates whose clocks are behind. */
export const GRACE_MS = 60_000;
