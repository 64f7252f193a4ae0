import type { Log } from '../../core/errors/log.js';
import type { Need } from '../../core/errors/need.js';
import type { Home } from '../../core/storage/home.js';

/** What one run of `acle wrap` is to do. */
export interface Options {
  readonly home: Home;
  readonly log: Log;
  readonly dryRun: boolean;
  /** The servers that were named. With none, all of them. */
  readonly only: readonly string[];
  /** Set to move wrapped servers to a mode. */
  readonly mode: Mode | undefined;
  /** Lists wrapped servers again, and signs whatever they have become. */
  readonly refresh: boolean;
  readonly unconfined: boolean;
  /** Asked once the sandbox has proved unavailable. */
  mayRunUnconfined(why: string): Promise<boolean>;
  /** Puts a question to the user, if there is a terminal. */
  readonly ask: ((question: string) => Promise<boolean>) | undefined;
  /** Asks again about what got a no. */
  readonly review: boolean;
  /** Values for placeholders, used only for listing. */
  readonly vars: ReadonlyMap<string, string>;
  readonly resolve: ReadonlyMap<string, string>;
  /** Added to each manifest. Paths are absolute. */
  readonly grants: readonly Need[];
  /** The client's variables to pass on. */
  readonly env: readonly string[];
}

export type Mode = 'observe' | 'enforce';
