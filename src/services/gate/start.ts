import { AuditChain } from '../../../gate-runtime/audit/chain.js';
import type { Home } from '../../core/base/home.js';
import type { Log } from '../../core/base/log.js';
import { VERSION } from '../../core/base/package.js';
import { openLedger } from '../../core/ledger/open.js';
import { refusal, sendFailure } from '../../core/mcp/http/incoming.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import { serveAdmin } from '../admin/server.js';
import { serversOf } from './config.js';
import { type Handler, openListener, urlsOf } from './listener.js';
import { openServed, type Served } from './served.js';
import type { Settings } from './settings.js';

export interface Surroundings {
  readonly home: Home;
  readonly log: Log;
  /** For denials, and for whatever the servers print. */
  readonly trafficLog: Log;
  /** The configuration file, if the settings came from one. */
  readonly loaded?: readonly string[];
}

export interface RunningGate {
  /** What was bound, as `http://HOST:PORT`. */
  readonly origin: string;
  readonly adminUrl: string;
  readonly servers: readonly [Served, ...Served[]];
  close(): Promise<void>;
}

/** One gate process: a listener, a ledger, an audit chain, admin routes and each server's gate. */
export async function startGate(
  settings: Settings,
  surroundings: Surroundings,
): Promise<RunningGate> {
  const closers: (() => unknown)[] = [];
  const close = async (): Promise<void> => {
    for (const closer of closers.splice(0).reverse()) await closer();
  };
  try {
    return { ...(await assemble(settings, surroundings, (closer) => closers.push(closer))), close };
  } catch (error) {
    await close().catch(() => undefined);
    throw error;
  }
}

async function assemble(
  settings: Settings,
  { home, log, trafficLog, loaded = [] }: Surroundings,
  onClose: (closer: () => unknown) => void,
): Promise<Omit<RunningGate, 'close'>> {
  const limits = { ...DEFAULT_LIMITS, ...settings.limits };
  // First, since tokens and leases are for the URL, and a port of 0 is known only now.
  const listener = await openListener(String(settings.listen ?? 0), settings.tls, limits);
  onClose(() => listener.close());
  const ledger = await openLedger(home, settings.ledger, Date.now, log);
  onClose(() => ledger.close());
  const audit = await AuditChain.open(home, { acle: VERSION, pid: process.pid }, Date.now, { log });
  onClose(() => audit.close());

  const files = [
    ...loaded,
    ...[settings.hostPolicy, settings.tls?.cert].flatMap((path) => path ?? []),
  ];
  const shared = { home, ledger, audit, limits, log, trafficLog, loaded: files };
  const opened: Served[] = [];
  for (const [name, server] of serversOf(settings)) {
    const served = await openServed(
      server,
      urlsOf(name, listener.origin, settings.publicUrl),
      shared,
    );
    onClose(() => served.close());
    opened.push(served);
  }
  const servers = opened as [Served, ...Served[]];
  const admin = await serveAdmin(settings.adminListen, servers, shared);
  onClose(() => admin.close());
  listener.serve(router(servers));
  return { origin: listener.origin, adminUrl: admin.url, servers };
}

/** A route is its own gate, with its own sessions and audience, so nothing carries over. */
function router(servers: readonly [Served, ...Served[]]): Handler {
  const [only] = servers;
  if (servers.length === 1) return (request, out) => only.gate.handle(request, out);
  return (request, out) => {
    const served = servers.find(({ gate }) => gate.serves(request));
    if (served) served.gate.handle(request, out);
    else sendFailure(out, refusal(404, 'No server has this route. Each is at /NAME/mcp.'), null);
  };
}
