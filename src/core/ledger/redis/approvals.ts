import { type JsonObject, objectOf, stringifyJson } from '../../json/json.js';
import { parseJson } from '../../json/parse-json.js';
import type { RedisBoard, Notice } from './board.js';

export interface SharedApproval {
  readonly id: string;
  readonly expiresAt: number;
  /** It is stored as given, so whoever can read the ledger can read it. */
  readonly question: JsonObject;
}

/** After the colon comes who decided, in base64url, unless an administrator did. */
export type Decision = `${'approved' | 'denied'}${'' | `:${string}`}`;

/** Calls that wait for a person. The gate that holds the call asks, and any gate may decide. */
export class SharedApprovals {
  constructor(private readonly board: RedisBoard) {}

  ask(server: string, { id, expiresAt, question }: SharedApproval): Promise<void> {
    return this.board.post(boardOf(server), { id, expiresAt, body: stringifyJson(question) });
  }

  /** The undecided ones, soonest to expire first. */
  async pending(server: string): Promise<SharedApproval[]> {
    return (await this.board.list(boardOf(server)))
      .filter(({ answer }) => answer === undefined)
      .sort((a, b) => a.expiresAt - b.expiresAt)
      .map(({ id, expiresAt, body }) => ({ id, expiresAt, question: objectOf(parseJson(body)) }));
  }

  /** The first decision stands. False if nothing waits under that id. */
  decide(server: string, id: string, decision: Decision): Promise<boolean> {
    return this.board.answer(boardOf(server), id, decision);
  }

  /** For the asking gate to poll. `gone` once it has expired, or was lost with the ledger's data. */
  async state(server: string, id: string): Promise<Decision | 'pending' | 'gone'> {
    const notice = await this.board.read(boardOf(server), id);
    return notice === undefined ? 'gone' : (decisionOf(notice) ?? 'pending');
  }

  /** Ends the wait. It gives a decision once, so one yes covers one call. */
  async close(server: string, id: string): Promise<Decision | undefined> {
    return decisionOf(await this.board.take(boardOf(server), id));
  }
}

function boardOf(server: string): string {
  return `approvals:${JSON.stringify(server)}`;
}

function decisionOf(notice: Notice | undefined): Decision | undefined {
  const answer = notice?.answer ?? '';
  return /^(approved|denied)(:[\w-]+)?$/.test(answer) ? (answer as Decision) : undefined;
}
