import type { Log } from '../../core/errors/log.js';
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
  /** Asked about a local service that a server tried, and that its entry doesn't name. */
  mayReach(server: string, endpoint: string): Promise<boolean>;
  /** Values for placeholders, used only for listing. */
  readonly vars: ReadonlyMap<string, string>;
  readonly resolve: ReadonlyMap<string, string>;
  /** Added to each manifest. Paths are absolute. */
  readonly grants: Readonly<Record<'endpoints' | 'reads' | 'writes' | 'env', readonly string[]>>;
}

export type Mode = 'observe' | 'enforce';
