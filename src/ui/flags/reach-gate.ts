import { resolve } from 'node:path';

import type { Served, Shared } from '../../../gate-runtime/process/served.js';
import type { Settings } from '../../../gate-runtime/process/settings.js';
import { AcleError } from '../../core/errors/errors.js';
import { type Log, silentLog } from '../../core/errors/log.js';
import { namedAgent } from '../../core/flows/agent.js';
import { parseGateUrl } from '../../core/host/connection.js';
import type { HostFlowOptions } from '../../core/host/flows.js';
import type { Host } from '../../core/host/host.js';
import { openHost } from '../../core/host/open.js';
import { own } from '../../core/json/json.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import { Home } from '../../core/storage/home.js';
import { terminalLog, warn, withProgress } from '../output.js';
import { type GateFlags, gateFlags, loadedFiles, settingsIn } from './gate.js';
import { type HostFlags, identityIn, tokenIn } from './host.js';

export interface Reached {
  readonly host: Host;
  /** What acle does not enforce on this server. They have been printed as warnings. */
  readonly caveats: readonly string[];
  readonly messageBytes: number;
  /** For a gate in this process. The Host then follows the new manifest too. */
  readonly regrant?: Served['regrant'];
  close(): Promise<void>;
}

interface Reaching {
  /** For denials, and for whatever a launched server prints. */
  readonly trafficLog?: Log;
  readonly retryMs?: number;
  readonly newWatch?: Shared['newWatch'];
  /** Whose marks a call sets, unless ACLE_AGENT says. The default is the principal. */
  readonly agent?: string;
  readonly refine?: HostFlowOptions['refine'];
}

/** A Host for `--gate URL`, or for a gate that is started in this process for `--manifest`. */
export async function reachGate(
  flags: GateFlags & HostFlags & { gate?: string; server?: string },
  command: readonly string[],
  { trafficLog = silentLog, retryMs = 0, newWatch, refine, ...given }: Reaching = {},
): Promise<Reached> {
  const agent = namedAgent() ?? given.agent;
  const home = await Home.open();
  const caller = {
    home,
    log: terminalLog,
    token: tokenIn(flags),
    identity: identityIn(flags),
    retryMs,
  };
  if (flags.gate !== undefined) {
    const stray = Object.keys(gateFlags).find(
      (name) => name !== 'proxy' && own(flags, name) !== undefined,
    );
    if (stray !== undefined || command.length > 0) {
      const what = stray === undefined ? 'a command' : `--${stray}`;
      throw new AcleError(
        'usage',
        `--gate names a running gate, and ${what} is for starting one. Leave one of them out.`,
      );
    }
    const host = await openHost({
      ...caller,
      url: parseGateUrl(flags.gate),
      policy: flags['host-policy'],
      flows: { agent },
    });
    const { caveats } = host.terms;
    caveats.forEach((caveat) => warn(caveat));
    const { messageBytes } = DEFAULT_LIMITS;
    return { host, caveats, messageBytes, close: () => host.close() };
  }
  if (flags.manifest === undefined && flags.config === undefined) {
    const ways = '--gate URL for a running gate, or --manifest F and "-- COMMAND…" to start one';
    throw new AcleError('usage', `Say where the server is: ${ways}.`);
  }

  const hostPolicy = flags['host-policy'] && resolve(flags['host-policy']);
  const settings = await embedded(await settingsIn(flags, command, { hostPolicy }), flags.server);
  const { startGate } = await import('../../../gate-runtime/process/start.js');
  const options = {
    home,
    log: terminalLog,
    trafficLog,
    loaded: loadedFiles(flags),
    inProcessOnly: true,
    newWatch,
    agent,
  };
  const gate = await withProgress('Measuring the server', () => startGate(settings, options));
  try {
    const [served] = gate.servers;
    const { limits, caveats, trust } = served;
    caveats.forEach((caveat) => warn(caveat));
    const connection = await served.gate.connect();
    const host = await openHost({
      ...caller,
      url: connection.url,
      connection,
      get signed() {
        return trust.signed;
      },
      policy: settings.hostPolicy,
      caveats,
      flows: { agent, refine, sharesMarks: true, store: gate.servers[0].trust.ledger },
    });
    const close = (): Promise<void> => host.close().finally(() => gate.close());
    const regrant: Served['regrant'] = (next, relaunch) =>
      served.regrant(next, relaunch).finally(() => host.reloadTerms());
    return { host, caveats, messageBytes: limits.messageBytes, regrant, close };
  } catch (error) {
    await gate.close();
    throw error;
  }
}

/** This gate serves only its own process, whatever address the file gives `gate serve`. */
async function embedded(settings: Settings, chosen: string | undefined): Promise<Settings> {
  const { chosenServer } = await import('../../../gate-runtime/process/settings.js');
  return {
    ...settings,
    ...chosenServer(settings, chosen),
    servers: undefined,
    listen: undefined,
    tls: undefined,
    adminListen: undefined,
  };
}
