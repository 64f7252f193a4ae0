import { setTimeout as sleep } from 'node:timers/promises';

import { AcleError, asAcleError } from '../../src/core/base/errors.js';
import { canonicalJson } from '../../src/core/base/json.js';
import { notification } from '../../src/core/mcp/message.js';
import type { ClientProfile } from '../../src/core/mcp/revision.js';
import { BackOff } from './back-off.js';
import type { Client } from './client.js';
import { Instance, type InstanceEvents } from './instance.js';
import { type Permissions, permissionsByTool } from './permissions.js';
import type { Runtime } from './runtime.js';

/** How many unused instances wait for the next call under `per-call`. */
const WARM = 2;
const SWEEP_MS = 1000;

/** Whom an instance serves. Those with equal seats may share one. */
export interface Seat {
  readonly principal: string;
  readonly profile: ClientProfile;
  /** Set for a client that the server may ask things of, which so gets its own instance. */
  readonly owner: Client | undefined;
}

interface Slot {
  readonly instance: Instance;
  readonly started: Promise<Instance>;
  readonly seat: Seat;
  readonly permissions: Permissions;
  /** What it was launched for: profile, owner and permissions. */
  readonly fit: string;
  /** A spare has served nobody, so any principal may take it. */
  state: 'spare' | 'kept' | 'reserved';
  principal: string;
  usedAt: number;
  /** Until when a lease that names it may still be presented. */
  leasedUntil: number;
}

/** The instances of one gate. */
export class Pool {
  readonly #slots = new Map<string, Slot>();
  readonly #kept = new Map<string, Slot>();
  readonly #permissionsOf: (tool: string | undefined) => Permissions;
  readonly #backOff: BackOff;
  readonly #timers: NodeJS.Timeout[];
  #closed = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly events: InstanceEvents,
  ) {
    this.#permissionsOf = permissionsByTool(runtime);
    this.#backOff = new BackOff(runtime.trust.clock);
    this.#timers = [
      setInterval(() => this.#sweep(), SWEEP_MS).unref(),
      setInterval(() => this.#relist(), runtime.limits.relistSeconds * 1000).unref(),
    ];
  }

  /** Launches a spare ahead of the first caller, which also shows that the server starts. */
  async warm(profile: ClientProfile): Promise<Instance> {
    const seat = { principal: '', profile, owner: undefined };
    return this.#launch(seat, this.#permissionsOf(undefined)).started;
  }

  /** The instance for a call of `tool`, or with none for any other request. */
  async obtain(seat: Seat, tool?: string): Promise<Instance> {
    const permissions = this.#permissionsOf(tool);
    const principal = this.#principalOf(seat);
    const fit = fitOf(seat, permissions);
    const once = tool !== undefined && this.runtime.isolation === 'per-call';
    let slot = once ? undefined : this.#kept.get(principal + fit);
    if (slot === undefined) {
      const wait = this.#backOff.remainingMs(principal);
      if (wait > 0) return sleep(wait).then(() => this.obtain(seat, tool));
      slot = this.#spares(fit)[0] ?? this.#launch(seat, permissions);
      Object.assign(slot, { state: once ? 'reserved' : 'kept', principal });
      if (once) slot.leasedUntil = Infinity;
      else this.#kept.set(principal + fit, slot);
    }
    slot.usedAt = this.runtime.trust.clock();
    return slot.started;
  }

  /** The instance that a lease names, if it still runs and serves this seat. */
  leased(seat: Seat, id: string): Instance | undefined {
    const slot = this.#slots.get(id);
    if (slot?.principal !== this.#principalOf(seat) || slot.state === 'spare') return undefined;
    if (slot.fit !== fitOf(seat, slot.permissions)) return undefined;
    slot.usedAt = this.runtime.trust.clock();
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
      Object.assign(slot, { state: 'spare', leasedUntil: 0 });
      return;
    }
    this.#slots.delete(id);
    // Afterwards, since stopping and launching would hold up the answer that is on its way out.
    setTimeout(() => {
      void this.#stop(slot, 'Its one call has ended.');
      this.#refill(slot);
    }, 5);
  }

  /** Stops the instances that only this client used. */
  dismiss(client: Client): void {
    for (const slot of this.#slots.values()) {
      slot.instance.clients.delete(client);
      if (slot.seat.owner === client) void this.#stop(slot, "Its client's session has ended.");
    }
  }

  instances(): Instance[] {
    return [...this.#slots.values()].map(({ instance }) => instance);
  }

  async close(): Promise<void> {
    this.#closed = true;
    this.#timers.forEach(clearInterval);
    await Promise.all(
      [...this.#slots.values()].map((slot) => this.#stop(slot, 'The gate stopped.')),
    );
  }

  #principalOf({ principal }: Seat): string {
    return this.runtime.shareInstances ? '' : principal;
  }

  #spares(fit: string): Slot[] {
    return [...this.#slots.values()].filter((slot) => slot.state === 'spare' && slot.fit === fit);
  }

  #refill({ seat, permissions, fit }: Slot): void {
    const room = (): boolean => this.#slots.size < this.runtime.limits.instances;
    while (!this.#closed && !seat.owner?.closed && room() && this.#spares(fit).length < WARM) {
      this.#launch(seat, permissions);
    }
  }

  #launch(seat: Seat, permissions: Permissions): Slot {
    if (this.#closed) throw new AcleError('unreachable', 'The gate is shutting down.');
    if (this.#slots.size >= this.runtime.limits.instances) this.#makeRoom();
    const instance = new Instance(seat.profile, permissions, this.runtime);
    if (seat.owner) instance.clients.add(seat.owner);
    const started = instance.start(this.events);
    // Whoever waits for the instance hears of its failure. Nobody waits for a spare.
    started.catch(() => undefined);
    const fit = fitOf(seat, permissions);
    const times = { usedAt: this.runtime.trust.clock(), leasedUntil: 0 };
    const slot: Slot = {
      instance,
      started,
      seat,
      permissions,
      fit,
      state: 'spare',
      principal: '',
      ...times,
    };
    this.#slots.set(instance.id, slot);
    void instance.ended.then(({ code }) => {
      this.#forget(slot);
      if (code === 'egress_undeclared' || code === 'server_failed')
        this.#backOff.fail(slot.principal);
    });
    return slot;
  }

  #makeRoom(): void {
    const [oldest] = this.#idle().sort((a, b) => a.usedAt - b.usedAt);
    if (oldest === undefined) {
      const why = `All ${this.runtime.limits.instances} instances are in use.`;
      throw new AcleError('limit_exceeded', `${why} Try again, or raise limits.instances.`);
    }
    void this.#stop(oldest, 'It made room for another (limits.instances).');
  }

  #idle(): Slot[] {
    const now = this.runtime.trust.clock();
    return [...this.#slots.values()].filter(
      ({ instance, state, leasedUntil }) =>
        instance.isReady && instance.uses === 0 && (state !== 'reserved' || leasedUntil <= now),
    );
  }

  /** A server may keep state in memory, so it is not idle while a client is still connected. */
  #sweep(): void {
    try {
      this.runtime.checkManifest();
    } catch (error) {
      for (const instance of this.instances()) void instance.end(asAcleError(error), 'kill');
    }
    const now = this.runtime.trust.clock();
    for (const slot of this.#idle()) {
      const attended = [...slot.instance.clients].some((client) => client.isListening());
      const unused = now - slot.usedAt > this.runtime.limits.idleSeconds * 1000;
      const expired = slot.state === 'reserved' || (unused && !attended && slot.leasedUntil <= now);
      if (expired) void this.#stop(slot, 'It was idle.');
    }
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

  async #stop(slot: Slot, why: string): Promise<void> {
    this.#forget(slot);
    await slot.instance.end(
      new AcleError('unreachable', `The instance was stopped. ${why}`),
      'stop',
    );
    await slot.started.catch(() => undefined);
  }

  #forget(slot: Slot): void {
    this.#slots.delete(slot.instance.id);
    const key = slot.principal + slot.fit;
    if (this.#kept.get(key) === slot) this.#kept.delete(key);
  }
}

function fitOf({ profile, owner }: Seat, { key }: Permissions): string {
  return `${profile.revision} ${owner?.id ?? canonicalJson(profile.capabilities)} ${key}`;
}
