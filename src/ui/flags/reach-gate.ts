import { rmSync } from 'node:fs';
import { mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';

import type { Served, Shared } from '../../../gate-runtime/process/served.js';
import type { Settings } from '../../../gate-runtime/process/settings.js';
import { AcleError } from '../../core/errors/errors.js';
import { type Log, silentLog } from '../../core/errors/log.js';
import { namedAgent } from '../../core/flows/agent.js';
import { parseGateUrl } from '../../core/host/connection.js';
import type { HostFlowOptions } from '../../core/host/flows.js';
import type { Host } from '../../core/host/host.js';
import { openHost, tokensFor } from '../../core/host/open.js';
import { claimedPrincipal, type Principal } from '../../core/identity/access-token.js';
import { own } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { launchCommand } from '../../core/manifest/launch.js';
import { loadManifest } from '../../core/manifest/load.js';
import { variablesOf } from '../../core/manifest/variables.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import { Home } from '../../core/storage/home.js';
import { onceStarted } from '../gate-start.js';
import { terminalLog, warn, withProgress } from '../output.js';
import { type GateFlags, gateFlags, loadedFiles, settingsIn } from './gate.js';
import { type HostFlags, identityIn, tokenIn } from './host.js';

/** What `--config F --subject S` does without, so that it needs no login and touches nothing shared. */
const OF_PRODUCTION = [
  'oauth',
  'verifier',
  'issuer',
  'serviceCa',
  'ledger',
  'approvalWebhook',
  'publicUrl',
  'listen',
  'otlp',
];

export interface Reached {
  readonly host: Host;
  /** What acle does not enforce on this server. They have been printed as warnings. */
  readonly caveats: readonly string[];
  readonly messageBytes: number;
  /** For a gate in this process. The Host then follows the new manifest too. */
  readonly regrant?: Served['regrant'];
  close(): Promise<void>;
}

type ReachFlags = GateFlags & HostFlags & { gate?: string; server?: string };

interface Reaching {
  /** For denials, and for whatever a launched server prints. */
  readonly trafficLog?: Log;
  readonly retryMs?: number;
  /** How long to wait for a gate that is starting. Without it, none is waited for. */
  readonly waitMs?: number | 'default';
  readonly home?: Home;
  /** From {@link ownGateSettings}, and the manifest that they name, if they have been read already. */
  readonly settings?: Settings;
  readonly signed?: Shared['signed'];
  readonly newWatch?: Shared['newWatch'];
  /** Whose marks a call sets, unless ACLE_AGENT says. The default is the principal. */
  readonly agent?: string;
  readonly refine?: HostFlowOptions['refine'];
}

/** A Host for `--gate URL`, or for a gate that is started in this process for `--manifest`. */
export async function reachGate(
  flags: ReachFlags,
  command: readonly string[],
  { trafficLog = silentLog, retryMs = 0, newWatch, refine, waitMs, ...given }: Reaching = {},
): Promise<Reached> {
  const agent = namedAgent() ?? given.agent;
  const home = given.home ?? (await Home.open());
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
    const url = parseGateUrl(flags.gate);
    const open = (): Promise<Host> =>
      openHost({ ...caller, url, policy: flags['host-policy'], flows: { agent } });
    const host = await (waitMs === undefined ? open() : onceStarted(url, open, waitMs));
    const { caveats } = host.terms;
    caveats.forEach((caveat) => warn(caveat));
    const { messageBytes } = DEFAULT_LIMITS;
    return { host, caveats, messageBytes, close: () => host.close() };
  }
  const settings = given.settings ?? (await ownGateSettings(flags, command, home));
  const isTrial = triesSubject(flags);
  const { startGate } = await import('../../../gate-runtime/process/start.js');
  const scratch = isTrial ? await scratchHome() : undefined;
  const options = {
    home,
    scratch,
    log: terminalLog,
    trafficLog,
    loaded: loadedFiles(flags),
    inProcessOnly: true,
    signed: given.signed,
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
      // Neither ACLE_TOKEN nor a login stands in for the subject that is tried.
      ...(isTrial && { token: undefined }),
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

/** The settings of the gate that {@link reachGate} would start. */
export async function ownGateSettings(
  flags: ReachFlags,
  command: readonly string[],
  home: Home,
): Promise<Settings> {
  if (flags.manifest === undefined && flags.config === undefined) {
    const ways =
      '--gate URL (or ACLE_GATE) for a running gate, or --manifest F and "-- COMMAND…" to start one';
    throw new AcleError('usage', `Say where the server is: ${ways}.`);
  }

  const leftOut = triesSubject(flags) ? OF_PRODUCTION : [];
  const hostPolicy = flags['host-policy'] && resolve(flags['host-policy']);
  const chosen = await embedded(
    await settingsIn(flags, command, { hostPolicy }, leftOut),
    flags.server,
    leftOut,
  );
  return withLaunch(chosen, home, flags.config === undefined);
}

/** Whom that gate's Host would call as. */
export async function ownPrincipal(flags: ReachFlags, home: Home): Promise<Principal> {
  const token = triesSubject(flags) ? undefined : tokenIn(flags);
  const url = new URL('https://acle.invalid/mcp');
  const tokens = await tokensFor({ token, identity: identityIn(flags), url, home });
  return claimedPrincipal((await tokens.token()).value);
}

function triesSubject({ config, subject, token }: ReachFlags): boolean {
  return config !== undefined && subject !== undefined && token === undefined;
}

/** With no command or URL, a server is started as its manifest says. */
async function withLaunch(given: Settings, home: Home, isFromFlags: boolean): Promise<Settings> {
  const { manifest, command, url } = given;
  if (manifest === undefined || (command ?? url) !== undefined) return given;
  const { typedVars } = await import('../../../gate-runtime/process/settings.js');
  const signed = await loadManifest(manifest, home);
  const isByName = manifest.split('@')[0] === signed.manifest.name;
  const settings = isFromFlags && isByName ? await asAdded(given, signed.manifest, home) : given;
  const kinds = variablesOf(signed.manifest);
  const paths = Object.entries(settings.vars ?? {}).filter(([name]) => kinds.get(name) === 'path');
  return {
    ...settings,
    command: launchCommand(signed.manifest, new Map([...typedVars(settings), ...paths])),
  };
}

/** With the values from `acle add`. Any --var turns that off, so a kept secret goes to no other host. */
async function asAdded(settings: Settings, manifest: Manifest, home: Home): Promise<Settings> {
  if (Object.keys(settings.vars ?? {}).length > 0) return settings;
  const { keptValues } = await import('../../authoring/add/kept.js');
  const kept = await keptValues(manifest, home);
  if (kept === undefined) return settings;
  const env = Object.entries(kept.env).filter(
    ([name]) => !process.env[name] && own(settings.secretFiles, name) === undefined,
  );
  return { ...settings, vars: kept.vars, env: { ...Object.fromEntries(env), ...settings.env } };
}

/** The flags, with ACLE_GATE as `--gate` if they name no server. */
export function withDefaultGate<T extends GateFlags & { gate?: string }>(
  flags: T,
  command: readonly string[],
): T {
  const isNamed =
    (flags.gate ?? flags.manifest ?? flags.config ?? flags.url ?? command[0]) !== undefined;
  return isNamed ? flags : { ...flags, gate: process.env['ACLE_GATE'] || undefined };
}

/** This gate serves only its own process, whatever address the file gives `gate serve`. */
async function embedded(
  settings: Settings,
  chosen: string | undefined,
  leftOut: readonly string[],
): Promise<Settings> {
  const { chosenServer } = await import('../../../gate-runtime/process/settings.js');
  return {
    ...settings,
    ...chosenServer(settings, chosen),
    ...Object.fromEntries(leftOut.map((key) => [key, undefined])),
    servers: undefined,
    combined: undefined,
    listen: undefined,
    tls: undefined,
    adminListen: undefined,
  };
}

async function scratchHome(): Promise<Home> {
  warn('As another subject, this uses a throw-away ledger and log. Its calls are real.');
  const folder = await mkdtemp(join(tmpdir(), 'acle-trial-'));
  process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
  return Home.open(folder);
}
