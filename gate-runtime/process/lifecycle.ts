import { messageOf } from '../../src/core/errors/errors.js';
import { sameJson } from '../../src/core/json/json.js';
import type { Listener } from '../../src/core/mcp/http/listener.js';
import { Mutex } from '../../src/core/platform/mutex.js';
import type { AdminListener } from './admin/server.js';
import type { Health } from './health.js';
import type { Shared } from './served.js';
import type { Servers } from './servers.js';
import type { Settings } from './settings.js';

/** What the process was built around. */
const FIXED = [
  'listen',
  'publicUrl',
  'adminListen',
  'metricsListen',
  'peerListen',
  'ledger',
  'limits',
  'otlp',
  'traceSample',
  'logFormat',
] as const;

export interface GateProcess {
  /** Those that it started with. */
  readonly settings: Settings;
  readonly shared: Shared;
  readonly listener: Listener | undefined;
  readonly admin: AdminListener;
  readonly servers: Servers;
  readonly health: Health;
}

/** What a service manager asks of a gate: become ready, reload, and drain. One at a time. */
export class Lifecycle {
  readonly #mutex = new Mutex();
  #draining = false;

  constructor(private readonly gate: GateProcess) {}

  /** Launches and appraises each server, so that a fault shows now and not at a call. */
  warm(): Promise<void> {
    return this.#mutex.run(async () => {
      await Promise.all(this.gate.servers.all.map((served) => served.warm()));
      this.gate.health.serving = !this.#draining;
    });
  }

  /** Never rejects. What can't be taken leaves the old in force, and the log says why. */
  reload(read: () => Promise<Settings>): Promise<void> {
    const { log, telemetry, audit } = this.gate.shared;
    return this.#mutex.run(async () => {
      if (this.#draining) return;
      const taken = await this.#reload(read).catch((error: unknown) => {
        log.warn(`${messageOf(error)} The gate runs on as it was.`);
        return false;
      });
      telemetry.metrics?.reloaded(taken);
      const facts = { event: 'reload', outcome: taken ? 'ok' : 'failed' };
      try {
        audit.append('reload', { outcome: facts.outcome });
      } catch (error) {
        log.warn(messageOf(error));
      }
      if (taken) log.info('Reloaded.', facts);
      else log.warn('The reload failed. Correct the above and send SIGHUP again.', facts);
    });
  }

  /** Takes no new work, and waits for what is under way, for `limits.drainSeconds` at most. */
  async drain(): Promise<void> {
    const { listener, servers, health, shared } = this.gate;
    const { log, limits, replica } = shared;
    this.#draining = true;
    health.serving = false;
    listener?.stopAccepting();
    replica?.leave();
    const unfinished = (): string => `${servers.unfinished} unfinished`;
    if (servers.unfinished > 0) {
      const message = `Draining for up to ${limits.drainSeconds} s: ${unfinished()}.`;
      log.info(`${message} A second signal stops at once.`, { event: 'drain' });
    }
    await Promise.all([servers.drain(), this.#mutex.idle()]);
    if (servers.unfinished > 0) log.warn(`Stopping with ${unfinished()} (limits.drainSeconds).`);
  }

  async #reload(read: () => Promise<Settings>): Promise<boolean> {
    const { settings: first, listener, servers, admin, shared } = this.gate;
    const settings = await read();
    const changed: string[] = FIXED.filter((key) => !sameJson(first[key], settings[key]));
    if ((first.tls === undefined) !== (settings.tls === undefined)) changed.push('tls');
    if (changed.length > 0) {
      shared.log.warn(`Only a restart can change ${changed.join(', ')}. Nothing was reloaded.`);
      return false;
    }
    if (settings.tls) {
      await listener?.renewCertificate(settings.tls);
      await admin.renewCertificate(settings.tls);
    }
    const taken = await servers.reload(settings);
    await admin.announce();
    return taken;
  }
}
