import { AcleError, asAcleError } from '../errors/errors.js';
import type { Ledger, MarkRow } from '../ledger/ledger.js';
import type { Clock } from '../platform/clock.js';

/** A mark that was set this recently is not written again. */
const FRESH_MS = 1000;
/** Its time is that of the newest mark that a person has cleared. */
const CLEARED = '[]';
export const UNTRUSTED = 'untrusted';

/** What an agent has been shown, and by whom. */
export interface Mark {
  /** `untrusted`, or `data:` and a class. */
  readonly label: string;
  readonly server: string;
  /** A tool, or a method such as `resources/read`. */
  readonly by: string;
  readonly at: number;
}

export type MarkStore = Pick<Ledger, 'marks' | 'raiseMarks'>;

/** One agent's marks, as they were at one moment. */
export class Marks {
  readonly all: readonly Mark[];
  readonly #clearedAt: number;

  constructor(
    private readonly store: MarkStore,
    readonly agent: string,
    rows: readonly MarkRow[],
  ) {
    this.#clearedAt = rows.find(({ key }) => key === CLEARED)?.at ?? 0;
    this.all = rows
      .filter(({ at }) => at > this.#clearedAt)
      .map(({ key, at }) => {
        const [label = '', server = '', by = ''] = JSON.parse(key) as string[];
        return { label, server, by, at };
      })
      .sort((a, b) => b.at - a.at);
  }

  static async of(store: MarkStore, agent: string): Promise<Marks> {
    return new Marks(store, agent, await store.marks(agent));
  }

  static async ofEveryAgent(store: MarkStore): Promise<Marks[]> {
    const agents = new Map<string, MarkRow[]>();
    for (const row of await store.marks(undefined)) {
      if (!agents.get(row.agent)?.push(row)) agents.set(row.agent, [row]);
    }
    return [...agents].map(([agent, rows]) => new Marks(store, agent, rows));
  }

  /** @throws `unreachable` if the ledger can't take them */
  async add(labels: readonly string[], server: string, by: string, clock: Clock): Promise<void> {
    // Another machine's clock may have cleared the marks at a time that is still to come here.
    const at = Math.max(Math.floor(clock()), this.#clearedAt + 1);
    const isFresh = (label: string): boolean =>
      this.all.some(
        (it) => it.label === label && it.server === server && it.by === by && at - it.at < FRESH_MS,
      );
    const keys = labels.filter((it) => !isFresh(it)).map((it) => JSON.stringify([it, server, by]));
    if (keys.length === 0) return;
    await this.store
      .raiseMarks(keys.map((key) => ({ agent: this.agent, key, at })))
      .catch((error: unknown) => {
        const cause = "acle could not record what this server's answer holds, so it is withheld.";
        throw new AcleError('unreachable', `${cause} ${asAcleError(error).message}`);
      });
  }

  async clear(): Promise<void> {
    const [newest] = this.all;
    if (newest) await this.store.raiseMarks([{ agent: this.agent, key: CLEARED, at: newest.at }]);
  }
}

export function describeLabel(label: string): string {
  return label === UNTRUSTED ? 'untrusted text' : `${label.replace(/^data:/, '')} data`;
}

/** Marks that end with this process. */
export function marksInMemory(): MarkStore {
  const rows = new Map<string, MarkRow>();
  return {
    marks: () => Promise.resolve([...rows.values()]),
    raiseMarks(raised) {
      for (const row of raised) rows.set(row.key, row);
      return Promise.resolve();
    },
  };
}
