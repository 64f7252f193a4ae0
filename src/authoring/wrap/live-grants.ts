import { givenPaths } from '../../../gate-runtime/process/settings.js';
import type { Served } from '../../../gate-runtime/process/served.js';
import type { Need } from '../../core/errors/need.js';
import { canonicalJson } from '../../core/json/json.js';
import { loadManifest, type VerifiedManifest } from '../../core/manifest/load.js';
import type { Manifest } from '../../core/manifest/format.js';
import { bindPaths } from '../../core/manifest/paths.js';
import { isFile, statOf } from '../../core/platform/disk.js';
import { Mutex } from '../../core/platform/mutex.js';
import { bundlePathOf } from '../../core/signing/bundle.js';
import type { Home } from '../../core/storage/home.js';
import { withLock } from '../../core/storage/lock.js';
import { type Granted, withNeeds } from './grants.js';
import { declarationsForLaunch, signedForLaunch } from './launch.js';
import { makeGranted } from './missing-paths.js';
import { pairOf, type Route } from './route.js';
import { saveManifest } from './store.js';

/** How long a call waits for an old instance, which may hold a lock that the new one needs. */
const HANDOVER_MS = 5000;

/** Keeps a running gate on what the user has granted: for good, by any process, or for now. */
export class LiveGrants {
  regrant: Served['regrant'] | undefined;
  /** How often a grant has restarted the server. */
  relaunches = 0;
  readonly #mutex = new Mutex();
  readonly #forSession: Need[] = [];
  #running: Manifest;
  #seen: { signature: string; mounts: string };
  #gone: Promise<unknown> | undefined;

  constructor(
    private readonly route: Route,
    private readonly command: readonly string[],
    private readonly home: Home,
    launched: Manifest,
  ) {
    this.#running = launched;
    this.#seen = { signature: this.#signature(), mounts: this.#mountsOf(launched) };
  }

  get manifest(): Manifest {
    return this.#running;
  }

  get granted(): Granted {
    const { server = {} } = this.#running;
    const vars = new Map(this.route.vars.map(pairOf));
    const [reads, writes] = [server.reads, server.writes].map((it) => bindPaths(it ?? [], vars));
    return { ...server, reads, writes, resolve: this.route.resolve };
  }

  /** Signs a wider manifest, and has the gate go on under it. */
  grant(needs: readonly Need[], lasting: 'session' | 'always'): Promise<void> {
    const { route, home } = this;
    return this.#mutex.run(async () => {
      makeGranted(needs, this.#running.name, home);
      if (lasting === 'session') this.#forSession.push(...needs);
      else {
        await withLock(route.manifest, async () => {
          const { manifest } = await loadManifest(route.manifest, home);
          const server = withNeeds(manifest.server ?? {}, needs);
          await saveManifest(route.manifest, { ...manifest, server }, home);
        });
      }
      await this.#apply();
    });
  }

  /** Before a call: takes up what `acle wrap` has granted since, and files that were replaced. */
  async catchUp(): Promise<void> {
    const isStale = (): boolean =>
      this.#seen.signature !== this.#signature() ||
      this.#seen.mounts !== this.#mountsOf(this.#running);
    if (isStale()) await this.#mutex.run(async () => (isStale() ? this.#apply() : undefined));
    await this.handedOver();
  }

  async handedOver(): Promise<void> {
    const gone = this.#gone;
    if (gone === undefined) return;
    await Promise.race([gone, new Promise((done) => setTimeout(done, HANDOVER_MS).unref())]);
    if (this.#gone === gone) this.#gone = undefined;
  }

  async #apply(): Promise<void> {
    const { route, command, home } = this;
    const signature = this.#signature();
    const stored = await withLock(route.manifest, () => loadManifest(route.manifest, home));
    const wider = {
      ...stored.manifest,
      server: withNeeds(stored.manifest.server ?? {}, this.#forSession),
    };
    // Code, tools, variables and the private home stay as they were at the launch.
    const { env, state } = this.#running.server ?? {};
    const server = { ...declarationsForLaunch(route, wider, command, home), env, state };
    const path = await signedForLaunch({ ...this.#running, server }, stored.manifest, route, home);
    const next: VerifiedManifest = await loadManifest(path, home);
    const mounts = this.#mountsOf(next.manifest);
    const relaunch = mounts !== this.#seen.mounts;
    if (relaunch) this.relaunches += 1;
    const { gone } = (await this.regrant?.(next, relaunch)) ?? {};
    this.#gone = gone ?? this.#gone;
    [this.#running, this.#seen] = [next.manifest, { signature, mounts }];
  }

  #signature(): string {
    const stats = statOf(bundlePathOf(this.route.manifest));
    return `${stats?.ino} ${stats?.mtimeMs}`;
  }

  /** A mount shows the file that was there at the launch, and not one that an editor saved since. */
  #mountsOf(manifest: Manifest): string {
    const { reads = [], writes = [], unixSockets = false } = manifest.server ?? {};
    const paths = givenPaths({ vars: Object.fromEntries(this.route.vars.map(pairOf)) }, manifest);
    const files = paths.filter(isFile).map((path) => statOf(path)?.ino ?? 0);
    return canonicalJson([reads.toSorted(), writes.toSorted(), unixSockets, files.sort()]);
  }
}
