import { type Settings, typedVars } from '../../../gate-runtime/process/settings.js';
import { watchRegistry } from '../../../gate-runtime/process/standing.js';
import { commandOf } from '../../../gate-runtime/process/target.js';
import { holdInstalls } from '../../../gate-runtime/workload/store/cache-folders.js';
import { messageOf } from '../../core/errors/errors.js';
import type { Log } from '../../core/errors/log.js';
import type { Principal } from '../../core/identity/access-token.js';
import { loadManifest, type VerifiedManifest, withHosts } from '../../core/manifest/load.js';
import { loadPolicy } from '../../core/policy/load.js';
import type { StandingWatch } from '../../core/registry/standing.js';
import type { Home } from '../../core/storage/home.js';
import type { Service } from '../connect.js';
import { SignedServer } from './signed-server.js';

type Converse = Service['converse'];

export interface LazyOptions {
  readonly settings: Settings & { readonly manifest: string };
  readonly home: Home;
  readonly log: Log;
  readonly principal: () => Promise<Principal>;
  /** Starts the gate, under the manifest that its clients were answered from. */
  readonly start: (signed: VerifiedManifest) => Promise<Converse>;
}

/** A gate that is not started until a request needs it. Its manifest and policies are checked now. */
export class LazyGate {
  readonly started: Promise<void>;
  isStarted = false;
  /** Why the latest start failed, if it did. */
  failure: Error | undefined;
  #starting: Promise<Converse> | undefined;
  #markStarted = (): void => undefined;

  static async open(options: LazyOptions): Promise<LazyGate> {
    const { settings, home } = options;
    commandOf(settings);
    const verified = withHosts(await loadManifest(settings.manifest, home), typedVars(settings));
    const { manifest } = verified;
    if (manifest.workload) holdInstalls(home, manifest.workload.digest);
    const policies = [
      await loadPolicy(settings.policy, 'provider', manifest),
      await loadPolicy(settings.hostPolicy, 'host', manifest),
    ];
    const denies = policies.some(({ document }) => document.rules?.some((rule) => rule.deny));
    const visibility = denies ? { policies, principal: await options.principal() } : undefined;
    const standing = await watchRegistry(settings, verified, options);
    return new LazyGate(new SignedServer(manifest, visibility), verified, standing, options);
  }

  private constructor(
    readonly signed: SignedServer,
    private readonly verified: VerifiedManifest,
    private readonly standing: StandingWatch | undefined,
    private readonly options: LazyOptions,
  ) {
    this.started = new Promise((resolve) => (this.#markStarted = resolve));
  }

  /** @throws once the manifest's registry has revoked it, or has been silent too long */
  check(): void {
    this.standing?.check();
  }

  /** A start that fails is tried again by the next request. */
  start(): Promise<Converse> {
    return (this.#starting ??= this.options.start(this.verified).then(
      (converse) => {
        [this.isStarted, this.failure] = [true, undefined];
        this.standing?.stop();
        this.#markStarted();
        return converse;
      },
      (error: unknown) => {
        [this.#starting, this.failure] = [undefined, error as Error];
        this.options.log.warn(messageOf(error));
        throw error;
      },
    ));
  }

  /** Waits for a start that is under way, so that the caller can stop that gate. */
  async close(): Promise<void> {
    this.standing?.stop();
    await this.#starting?.catch(() => undefined);
  }
}
