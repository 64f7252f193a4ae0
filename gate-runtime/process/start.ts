import { AcleError, messageOf } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { homeKey, publishedKeys } from '../../src/core/identity/keys.js';
import { randomId } from '../../src/core/json/digest.js';
import { sameJson } from '../../src/core/json/json.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import type { RedisLedger } from '../../src/core/ledger/redis/ledger.js';
import { type Handler, type Listener, openListener } from '../../src/core/mcp/http/listener.js';
import { DEFAULT_LIMITS } from '../../src/core/mcp/limits.js';
import { Mutex } from '../../src/core/platform/mutex.js';
import { VERSION } from '../../src/core/platform/package.js';
import type { Home } from '../../src/core/storage/home.js';
import { AuditChain } from '../audit/chain.js';
import type { Replica } from '../fleet/replica.js';
import type { AllowedOrigins } from '../http/browser.js';
import { checkEncrypted, isExposed, urlsOf } from './addresses.js';
import { type AdminListener, serveAdmin } from './admin/server.js';
import type { Health } from './health.js';
import { openLedger } from './ledger.js';
import type { Served, Shared } from './served.js';
import { Servers } from './servers.js';
import type { Settings } from './settings.js';
import { openTelemetry } from './telemetry/telemetry.js';

export interface GateOptions {
  readonly home: Home;
  readonly log: Log;
  /** For denials, and for whatever the servers print. */
  readonly trafficLog: Log;
  /** The configuration file, if the settings came from one. */
  readonly loaded?: readonly string[];
  /** It serves other processes. Only such a gate joins a fleet, has metrics and exports spans. */
  readonly isService?: boolean;
  /** It opens no listener for clients. A Host reaches it with `Gate.connect`. */
  readonly inProcessOnly?: boolean;
  /** `--no-policy`. It holds for the start, and for no reload. */
  readonly acceptsNoPolicy?: boolean;
  /** Where the ledger, the audit log and users' secrets are, if not in the home. */
  readonly scratch?: Home | undefined;
  readonly signed?: Shared['signed'];
  readonly newWatch?: Shared['newWatch'];
  readonly agent?: Shared['agent'];
}

export interface RunningGate {
  /** What was bound, as `http://HOST:PORT`. With no listener, a name that never resolves. */
  readonly origin: string;
  readonly adminUrl: string;
  readonly metricsUrl: string | undefined;
  /** As they were at the start. */
  readonly servers: readonly [Served, ...Served[]];
  readonly isCombined: boolean;
  readonly lifecycle: Lifecycle;
  close(): Promise<void>;
}

type OnClose = (closer: () => unknown) => void;

/** One gate process: a listener, a ledger, an audit chain, admin routes and each server's gate. */
export async function startGate(settings: Settings, options: GateOptions): Promise<RunningGate> {
  const closers: (() => unknown)[] = [];
  const close = async (): Promise<void> => {
    const failures: unknown[] = [];
    for (const closer of closers.splice(0).reverse()) {
      // One that fails, as the audit log does on a full disk, must not keep the process alive.
      await Promise.resolve()
        .then(closer)
        .catch((error: unknown) => failures.push(error));
    }
    if (failures.length > 0) throw failures[0];
  };
  try {
    return { ...(await assemble(settings, options, (closer) => closers.push(closer))), close };
  } catch (error) {
    await close().catch(() => undefined);
    throw error;
  }
}

async function assemble(
  settings: Settings,
  options: GateOptions,
  onClose: OnClose,
): Promise<Omit<RunningGate, 'close'>> {
  const limits = { ...DEFAULT_LIMITS, ...settings.limits };
  if (options.isService) {
    const { connectionsThatFit } = await import('./descriptors.js');
    limits.connections = connectionsThatFit(limits.connections, options.log);
  }
  checkEncrypted(settings);
  const pages =
    settings.allowOrigins &&
    new (await import('../http/browser.js')).AllowedOrigins(settings.allowOrigins);
  // First, since tokens and leases are for the URL, and a port of 0 is known only now.
  const listener = options.inProcessOnly
    ? undefined
    : await openListener(String(settings.listen ?? 0), settings.tls, limits);
  onClose(() => listener?.close());
  const origin = listener?.origin ?? `https://${randomId().slice(0, 8)}.acle.invalid`;
  const shared = await openShared(settings, { ...options, limits }, onClose);
  const combinedUrls = settings.combined ? urlsOf('', origin, settings.publicUrl) : undefined;
  const servers = new Servers((name) => urlsOf(name, origin, settings.publicUrl), {
    ...shared,
    combinedUrls,
  });
  onClose(() => servers.close());
  await servers.open(settings, options.acceptsNoPolicy);

  // Nobody can ask after the health of a gate that has no listener.
  const health = listener && new (await import('./health.js')).Health(shared, () => servers.all);
  onClose(() => health?.close());
  const { adminListen = 0 } = settings;
  const adminTls = isExposed(adminListen) ? settings.tls : undefined;
  const admin = await serveAdmin(String(adminListen), adminTls, () => servers.all, shared);
  onClose(() => admin.close());
  const parts = { settings, shared, listener, servers, health, admin };
  const monitor = await serveMetrics(parts);
  onClose(() => monitor?.close());
  await shared.replica?.join(peerAddress(settings, origin), (request, out) =>
    servers.handle(request, out),
  );
  listener?.serve(clientHandler(parts, pages));
  return {
    origin,
    adminUrl: admin.url,
    metricsUrl: monitor && `${monitor.origin}/metrics`,
    servers: servers.all as [Served, ...Served[]],
    isCombined: settings.combined === true,
    lifecycle: new Lifecycle(parts),
  };
}

async function openShared(
  settings: Settings,
  given: GateOptions & Pick<Shared, 'limits'>,
  onClose: OnClose,
): Promise<Shared> {
  const { home, log, trafficLog, limits, isService, loaded = [], scratch: state = home } = given;
  const telemetry = await openTelemetry(isService ? settings : undefined, log);
  onClose(() => telemetry.close());
  const ledger = await openLedger(state, settings.ledger, Date.now, log);
  onClose(() => ledger.close());
  const replica = isService ? await replicaFor(settings, ledger, home, log) : undefined;
  onClose(() => replica?.close());
  const about = { acle: VERSION, pid: process.pid, replica: replica?.id };
  const audit = await AuditChain.open(state, about, Date.now, { log });
  onClose(() => audit.close());
  const onDroppedPolicy = isService ? 'refuse' : 'warn';
  return {
    home,
    state,
    ledger,
    replica,
    audit,
    telemetry,
    limits,
    log,
    trafficLog,
    loaded,
    onDroppedPolicy,
    listens: !given.inProcessOnly,
    signed: given.signed,
    newWatch: given.newWatch,
    agent: given.agent,
  };
}

function clientHandler(
  { servers, health, shared }: GateProcess,
  pages: AllowedOrigins | undefined,
): Handler {
  const { metrics } = shared.telemetry;
  return (request, out) => {
    if (health?.answers(request, out) || pages?.answers(request, out)) return;
    if (metrics) out.once('finish', () => metrics.responded(out.statusCode));
    servers.handle(request, out);
  };
}

async function serveMetrics(parts: GateProcess): Promise<Listener | undefined> {
  const { settings, shared, servers, health } = parts;
  const { metrics, activity } = shared.telemetry;
  if (metrics === undefined) return undefined;
  const address = String(settings.metricsListen);
  const listener = await openListener(address, undefined, shared.limits, '--metrics-listen');
  const scrape = async (): Promise<string> =>
    metrics.scrape(servers.all, activity, (await health?.readiness()) ?? {});
  listener.serve((request, out) => {
    if (health?.answers(request, out)) return;
    if (request.url?.split('?')[0] !== '/metrics') return void out.writeHead(404).end();
    scrape().then(
      (text) => out.writeHead(200, { 'content-type': metrics.contentType }).end(text),
      () => out.writeHead(500).end(),
    );
  });
  return listener;
}

/** A gate is a replica if it shares both its ledger and its URL. It has not joined yet. */
async function replicaFor(
  { publicUrl, peerListen }: Settings,
  ledger: Ledger | RedisLedger,
  home: Home,
  log: Log,
): Promise<Replica | undefined> {
  if (!('replicas' in ledger) || publicUrl === undefined) {
    if (peerListen === undefined) return undefined;
    const advice = 'Add --ledger and --public-url, or leave it out.';
    throw new AcleError('usage', `--peer-listen is for a replica of a fleet. ${advice}`);
  }
  const { Replica } = await import('../fleet/replica.js');
  return new Replica(ledger, await homeKey(home, 'gate'), log);
}

/** By default, any port of the address that clients' requests come to. */
function peerAddress({ peerListen }: Settings, origin: string): string {
  return String(peerListen ?? `${new URL(origin).hostname}:0`);
}

/** What the process was built around. */
const FIXED = [
  'listen',
  'publicUrl',
  'allowOrigins',
  'combined',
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
  readonly health: Health | undefined;
}

/** What a service manager asks of a gate: become ready, reload, and drain. One at a time. */
class Lifecycle {
  readonly #mutex = new Mutex();
  #draining = false;

  constructor(private readonly gate: GateProcess) {}

  /** Launches and appraises each server, so that a fault shows now and not at a call. */
  warm(): Promise<void> {
    return this.#mutex.run(async () => {
      await this.gate.servers.warm();
      if (this.gate.health) this.gate.health.serving = !this.#draining;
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
    if (health) health.serving = false;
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
    const { home, replica } = shared;
    replica?.keys.renew(await homeKey(home, 'gate'), await publishedKeys(home, 'gate'));
    const taken = await servers.reload(settings);
    await admin.announce();
    return taken;
  }
}
