import { setTimeout as sleep } from 'node:timers/promises';

import { LRUCache } from 'lru-cache';

import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import { canonicalJson } from '../../src/core/json/json.js';
import { notification } from '../../src/core/mcp/message.js';
import type { ClientProfile } from '../../src/core/mcp/revision.js';
import type { Clock } from '../../src/core/platform/clock.js';
import {
  Instance,
  type InstanceClient,
  type InstanceEvents,
  type InstanceOptions,
} from './instance.js';
import {
  checkPaths,
  type PathOptions,
  type Permissions,
  permissionsByTool,
} from './permissions.js';
import { type Slot, Slots } from './slots.js';

const FIRST_MS = 200;
const LONGEST_MS = 10_000;
const FORGET_MS = 60_000;

/** Slows the relaunch of a server that keeps failing. It delays a call, and never denies one. */
class BackOff {
  readonly #latest = new LRUCache<string, { delayMs: number; at: number }>({ max: 1000 });

  constructor(private readonly clock: Clock) {}

  fail(key: string): void {
    const at = this.clock();
    const latest = this.#latest.get(key);
    const again = latest !== undefined && at - latest.at < FORGET_MS;
    const delayMs = again ? Math.min(latest.delayMs * 2, LONGEST_MS) : FIRST_MS;
    this.#latest.set(key, { delayMs, at });
  }

  remainingMs(key: string): number {
    const latest = this.#latest.get(key);
    const elapsed = latest ? this.clock() - latest.at : -1;
    return latest && elapsed >= 0 ? Math.max(0, latest.delayMs - elapsed) : 0;
  }
}

/** How many unused instances wait for the next call under `per-call`. */
const WARM = 2;
const SWEEP_MS = 1000;
/** Stopping and launching would hold up the answer that is on its way out. */
const AFTER_ANSWER_MS = 10;

/** Callers with the same pool key may share an instance. */
export interface PoolKey {
  readonly principal: string;
  readonly profile: ClientProfile;
  /** Set for a client that the server may ask things of, which so gets its own instance. */
  readonly owner: InstanceClient | undefined;
}

interface PoolSlot extends Slot {
  readonly poolKey: PoolKey;
  readonly permissions: Permissions;
}

export interface PoolOptions {
  readonly instances: InstanceOptions;
  readonly paths: PathOptions;
  readonly clock: Clock;
  /** @throws once the manifest's registry has revoked it, or has been silent too long */
  readonly checkManifest: () => void;
}

/** Decides which of a gate's instances serves a request, and launches one if none may. */
export class Pool {
  readonly #slots: Slots<PoolSlot>;
  #permissionsOf: (tool: string | undefined) => Permissions;
  readonly #backOff: BackOff;
  readonly #timers: NodeJS.Timeout[];
  #closed = false;
  /** Whether the server answered at its latest launch. */
  isUp = false;

  constructor(
    private readonly options: PoolOptions,
    private readonly events: InstanceEvents,
  ) {
    this.#slots = new Slots(options.instances.limits, options.clock);
    this.#permissionsOf = permissionsByTool(options.paths);
    this.#backOff = new BackOff(options.clock);
    this.#timers = [
      setInterval(() => this.#sweep(), SWEEP_MS).unref(),
      setInterval(() => this.#relist(), options.instances.limits.relistSeconds * 1000).unref(),
    ];
  }

  /** Whether each instance serves one call. */
  get isPerCall(): boolean {
    return this.options.instances.isolation === 'per-call';
  }

  /** Launches a spare ahead of the first caller, which also shows that the server starts. */
  async warm(profile: ClientProfile): Promise<Instance> {
    checkPaths(this.options.paths);
    const poolKey = { principal: '', profile, owner: undefined };
    const slot = this.#launch(poolKey, this.#permissionsOf(undefined));
    const instance = await slot.started;
    if (this.isPerCall) this.#refill(slot);
    return instance;
  }

  /** The instance for a call of `tool`, or with none for any other request. */
  async obtain(poolKey: PoolKey, tool?: string): Promise<Instance> {
    const principal = this.#principalOf(poolKey);
    const permissions = this.#withHome(this.#permissionsOf(tool), principal);
    const fit = fitOf(poolKey, permissions);
    const once = tool !== undefined && this.isPerCall;
    let slot = once ? undefined : this.#find('kept', fit).find((it) => it.principal === principal);
    if (slot === undefined) {
      const wait = this.#backOff.remainingMs(principal);
      if (wait > 0) return sleep(wait).then(() => this.obtain(poolKey, tool));
      this.#slots.checkShare(principal);
      slot = this.#find('spare', fit)[0] ?? this.#launch(poolKey, permissions);
      slot.principal = principal;
      slot.state = once ? 'reserved' : 'kept';
      if (once) slot.leasedUntil = Infinity;
    }
    slot.usedAt = this.options.clock();
    return slot.started;
  }

  /** The instance that a lease names, if it still runs and serves this pool key. */
  leased(poolKey: PoolKey, id: string): Instance | undefined {
    const slot = this.#slots.get(id);
    if (slot?.principal !== this.#principalOf(poolKey) || slot.state === 'spare') return undefined;
    if (slot.fit !== fitOf(poolKey, slot.permissions)) return undefined;
    slot.usedAt = this.options.clock();
    return slot.instance;
  }

  /** Keeps an instance for a lease that names it. */
  hold({ id }: Instance, until: number): void {
    const slot = this.#slots.get(id);
    if (slot?.state === 'reserved') slot.leasedUntil = until;
    else if (slot) slot.leasedUntil = Math.max(slot.leasedUntil, until);
  }

  /** Under `per-call`, ends the instance of a finished call, or keeps one that no call reached. */
  release({ id }: Instance, outcome: 'used' | 'unused'): void {
    const slot = this.#slots.get(id);
    if (slot?.state !== 'reserved') return;
    if (outcome === 'unused') {
      Object.assign(slot, { state: 'spare', principal: '', leasedUntil: 0 });
      return;
    }
    const answered = sleep(AFTER_ANSWER_MS);
    this.#slots.stop(slot, 'Its one call has ended.', answered);
    void answered.then(() => this.#refill(slot));
  }

  /**
   * Takes a manifest that grants other files. Requests get new instances from now on, and the old
   * ones are stopped when they have nothing left to do. It settles once those have gone.
   */
  relaunch(manifest: PathOptions['manifest']): Promise<unknown> {
    this.#permissionsOf = permissionsByTool({ ...this.options.paths, manifest });
    const leaving = this.#slots.all().map(async (slot) => {
      const { instance } = slot;
      const idle = async (): Promise<void> => {
        while (instance.uses > 0 && !this.#closed) await sleep(AFTER_ANSWER_MS * 5);
      };
      this.#slots.stop(slot, 'It was given other files.', idle());
      await instance.end(await instance.ended, 'stop');
    });
    return Promise.allSettled(leaving);
  }

  /** Stops the instances that only this client used. */
  dismiss(client: InstanceClient): void {
    for (const slot of this.#slots.all()) {
      slot.instance.clients.delete(client);
      if (slot.poolKey.owner === client) this.#slots.stop(slot, "Its client's session has ended.");
    }
  }

  instances(): Instance[] {
    return this.#slots.all().map(({ instance }) => instance);
  }

  close(): Promise<void> {
    this.#closed = true;
    this.#timers.forEach(clearInterval);
    return this.#slots.close();
  }

  /** A stored home is mounted at launch, so no spare can become such an instance. */
  #withHome(permissions: Permissions, principal: string): Permissions {
    if (!this.options.paths.manifest.server?.state || this.isPerCall) return permissions;
    return { ...permissions, principal, key: `${permissions.key} ${principal}` };
  }

  #principalOf({ principal }: PoolKey): string {
    return this.options.instances.shareInstances ? '' : principal;
  }

  #find(state: Slot['state'], fit: string): PoolSlot[] {
    return this.#slots.all().filter((slot) => slot.state === state && slot.fit === fit);
  }

  #refill({ poolKey, permissions, fit }: PoolSlot): void {
    if (this.#closed || poolKey.owner?.closed) return;
    while (this.#slots.hasRoom && this.#find('spare', fit).length < WARM) {
      // Appraised ahead too. If that fails, the call that takes the spare asks again.
      this.#launch(poolKey, permissions)
        .started.then((spare) => spare.appraisal(0, this.options.clock()))
        .catch(() => undefined);
    }
  }

  #launch(poolKey: PoolKey, permissions: Permissions): PoolSlot {
    if (this.#closed) throw new AcleError('unreachable', 'The gate is shutting down.');
    if (!this.#slots.hasRoom) this.#slots.makeRoom(this.#principalOf(poolKey));
    const instance = new Instance(poolKey.profile, permissions, this.options.instances);
    if (poolKey.owner) instance.clients.add(poolKey.owner);
    const started = instance.start(this.events);
    // Whoever waits for the instance hears of its failure. Nobody waits for a spare.
    started.then(
      () => (this.isUp = true),
      () => (this.isUp = false),
    );
    const slot: PoolSlot = {
      ...{ instance, started, poolKey, permissions, fit: fitOf(poolKey, permissions) },
      ...{ state: 'spare', principal: '', usedAt: this.options.clock(), leasedUntil: 0 },
    };
    this.#slots.add(slot);
    void instance.ended.then(({ code }) => {
      const isAtFault = code === 'egress_undeclared' || code === 'server_failed';
      if (isAtFault) this.#backOff.fail(slot.principal);
    });
    return slot;
  }

  #sweep(): void {
    try {
      this.options.checkManifest();
    } catch (error) {
      for (const instance of this.instances()) void instance.end(asAcleError(error), 'kill');
    }
    this.#slots.sweep();
  }

  /** Catches a change that the server does not announce. */
  #relist(): void {
    for (const instance of this.instances().filter(({ isReady }) => isReady)) {
      const tell = (changed: boolean): void => {
        if (!changed) return;
        this.events.unprompted(instance, notification('notifications/tools/list_changed'), []);
      };
      instance
        .catalog('tools')
        .refresh()
        .then(tell, () => undefined);
    }
  }
}

function fitOf({ profile, owner }: PoolKey, { key }: Permissions): string {
  return `${profile.revision} ${owner?.id ?? canonicalJson(profile.capabilities)} ${key}`;
}
