import { Appraiser } from '../../src/core/attestation/appraisal.js';
import type { WorkloadClaims } from '../../src/core/attestation/evidence.js';
import { AcleError, asAcleError, type ErrorCode } from '../../src/core/errors/errors.js';
import { type Log, withFacts } from '../../src/core/errors/log.js';
import { toJwks } from '../../src/core/identity/keys.js';
import { describeDropped, noteProviderPolicy } from '../../src/core/ledger/dropped-policy.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import { loadManifest, type VerifiedManifest, withHosts } from '../../src/core/manifest/load.js';
import { ToolSchemas } from '../../src/core/manifest/tool-schemas.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import { defaultProfile } from '../../src/core/mcp/revision.js';
import { LivePolicy, loadPolicy, type Policy } from '../../src/core/policy/load.js';
import type { Home } from '../../src/core/storage/home.js';
import type { AuditChain, AuditLog } from '../audit/chain.js';
import type { GateFlows } from '../calls/flows.js';
import type { Replica } from '../fleet/replica.js';
import type { GateParts } from '../http/conversation.js';
import { Gate } from '../http/gate.js';
import type { InstanceOptions } from '../instances/instance.js';
import { assembleParts } from './assemble.js';
import { caveatsOf } from './caveats.js';
import { openRoles } from './roles.js';
import { type ServerSettings, typedVars } from './settings.js';
import { openSource } from './source.js';
import { watchRegistry } from './standing.js';
import { commandOf, routingOf } from './target.js';
import type { WatchedServer } from './telemetry/activity.js';
import type { Telemetry } from './telemetry/telemetry.js';

const DOWN: readonly ErrorCode[] = ['unreachable', 'server_failed', 'timeout'];

/** What the servers of one gate process share. */
export interface Shared {
  readonly home: Home;
  /** The home, unless the gate's state is thrown away. */
  readonly state: Home;
  readonly ledger: Ledger;
  readonly replica: Replica | undefined;
  readonly audit: AuditChain;
  readonly telemetry: Telemetry;
  readonly limits: Limits;
  /** The files that the process loaded besides the manifests. No workload may change them. */
  readonly loaded: readonly string[];
  /**
   * What happens if a server that ran under a policy has none now. A gate inside `invoke` or
   * `connect` only warns, since its one caller chose its flags.
   */
  readonly onDroppedPolicy: 'refuse' | 'accept' | 'warn';
  /** False for a gate that only its own process calls. */
  readonly listens: boolean;
  /** With `combined`, the URLs of that endpoint. A token for it is good at every server. */
  readonly combinedUrls?: readonly [string, ...string[]] | undefined;
  /** For a gate of one server, its manifest, if that has been verified already. */
  readonly signed?: VerifiedManifest | undefined;
  readonly newWatch?: InstanceOptions['newWatch'];
  /** For such a gate, the agent that all its calls are for. */
  readonly agent: string | undefined;
  readonly log: Log;
  readonly trafficLog: Log;
}

/** One server behind its gate. */
export interface Served
  extends
    WatchedServer,
    Pick<GateParts, 'calls' | 'issuer' | 'log' | 'checkManifest' | 'checkPolicy'> {
  /** Its path on the listener. */
  readonly route: string;
  readonly signed: VerifiedManifest;
  readonly gate: Gate;
  /** The id of the key that signs its receipts. */
  readonly keyId: string;
  readonly limits: Limits;
  /** What acle does not enforce on this server, in sentences. */
  readonly caveats: readonly string[];
  /**
   * Launches the workload and has it appraised, so that a fault shows now and not at a call. Gives
   * the failure of a server that is down, which may pass, and throws any other.
   */
  warm(): Promise<AcleError | undefined>;
  /**
   * Has what `warm` measured appraised again, which needs no running instance.
   * @throws what a call would meet, if the TPM or the Verifier fails
   */
  tryAppraisal(): Promise<void>;
  /** Reads the provider's policy again. A bad one leaves the old one in force, and gives false. */
  reloadPolicy(): Promise<boolean>;
  /**
   * Goes on under a manifest that differs only in `server`, and keeps its sessions.
   * @param relaunch whether running instances must be replaced, as for other mounts
   * @returns `gone`, which settles when those have stopped
   */
  regrant(next: VerifiedManifest, relaunch: boolean): Promise<{ gone?: Promise<unknown> }>;
  close(): Promise<void>;
}

/** Verifies a server's manifest, measures its code and puts a gate in front. Nothing runs yet. */
export async function openServed(
  configured: string,
  settings: ServerSettings,
  urls: readonly [string, ...string[]],
  common: Shared,
): Promise<Served> {
  const signed = common.signed ?? (await verifiedManifest(settings, common.home));
  const { manifest } = signed;
  const name = configured || manifest.name;
  const log = withFacts(common.log, { server: name });
  const shared = { ...common, log, trafficLog: withFacts(common.trafficLog, { server: name }) };
  const { home, ledger, limits, trafficLog, replica, telemetry } = shared;
  const live = await LivePolicy.open(
    () => providerPolicy(configured, settings, signed, shared),
    log,
  );
  const policy = (): Policy => live.current;
  const vars = new Map(Object.entries(settings.vars ?? {}));
  const routing = routingOf(settings);
  const loaded = [...shared.loaded, ...signed.files];
  const around = { home, log, loaded, manifestPath: settings.manifest };
  const userSecrets =
    settings.perUser &&
    (await (
      await import('./user-secrets.js')
    ).openUserSecrets(configured, settings, manifest, urls[0], shared));
  const { source, secrets } = await openSource(settings, manifest, around);
  const standing = await watchRegistry(settings, signed, shared);
  const clock = Date.now;
  const roleContext = { home, urls, combinedUrls: shared.combinedUrls, signed, policy, clock, log };
  const roles = await openRoles(settings, roleContext);
  const { authority, issuerKeys, attestation } = roles;
  const audit = auditOf(name, manifest.name, shared);

  const reload = async (): Promise<boolean> => {
    if (!(await live.reload())) return false;
    gate.policyChanged();
    // Appraisals name the policy that they were made under, so a new policy needs new ones.
    for (const instance of pool.instances()) instance.policyChanged();
    audit.append('policy', { ...policy().ref });
    return true;
  };
  const peek = (): Promise<Policy> => loadPolicy(settings.policy, 'provider', manifest);
  const following =
    replica &&
    new (await import('./fleet-policy.js')).FleetPolicy({
      server: manifest.name,
      ledger,
      policy,
      peek,
      reload,
    });
  const schemas = new ToolSchemas(manifest);
  const proofWindowMs = limits.proofWindowSeconds * 1000;
  let flows: Promise<GateFlows> | undefined;
  const isConfined = source.kind === 'launched' && source.sandbox === 'confined';
  const openFlows = async (): Promise<GateFlows> =>
    new (await import('../calls/flows.js')).GateFlows(trust, { isConfined, agent: shared.agent });
  const trust = {
    flows: () => (flows ??= openFlows()),
    urls,
    authority,
    issuerKeys,
    signed,
    schemas,
    policy,
    ledger,
    clock,
    proofWindowMs,
  };
  const { approvalWebhook: webhook } = settings;
  const parts = assembleParts({
    flows: trust.flows,
    plainHost: settings.plainClients
      ? await (await import('../calls/plain.js')).openPlainHost(trust)
      : undefined,
    reloads: shared.listens,
    userSecrets,
    notify:
      webhook === undefined
        ? undefined
        : (await import('../calls/webhook.js')).approvalWebhook(
            webhook,
            urls[0],
            roles.receiptKey,
            log,
          ),
    trust,
    roles,
    audit,
    source,
    secrets,
    vars,
    routing,
    limits,
    log,
    trafficLog,
    replica,
    newWatch: shared.newWatch,
    tracer: telemetry.tracer(name, manifest),
    checkManifest: () => standing?.check(),
    checkPolicy: following && ((ask) => following.check(ask)),
    isolation: settings.isolation ?? 'per-paths',
    shareInstances: settings.shareInstances ?? false,
  });
  const { pool, calls, tasks, approvals } = parts;
  const caveats = (): string[] => caveatsOf(source, trust);
  const { published, endorsements } = roles;
  const keys = { ...toJwks(published), ...(endorsements.length > 0 && { endorsements }) };
  const gate = new Gate(parts, { limits, keys, caveats, replica });
  if (shared.listens) await gate.openRoute();
  let measured: WorkloadClaims | undefined;
  return {
    ...parts,
    name,
    signed,
    gate,
    limits,
    url: urls[0],
    keyId: roles.receiptKey.id,
    route: new URL(urls.at(-1) ?? urls[0]).pathname,
    caveats: caveats(),
    reloadPolicy: reload,
    async regrant(next, relaunch) {
      const running = pool.instances();
      const gone = relaunch ? pool.relaunch(next.manifest) : undefined;
      trust.signed = roleContext.signed = next;
      await Promise.all(running.map((instance) => instance.manifestChanged()));
      audit.append('regrant', { manifest: next.digest });
      return { gone };
    },
    async warm() {
      const instance = await pool.warm(defaultProfile(manifest.revisions)).catch(asAcleError);
      if (instance instanceof AcleError) {
        if (DOWN.includes(instance.code)) return instance;
        throw instance;
      }
      measured = (await instance.appraisal(0, clock())).claims.workload;
      return undefined;
    },
    async tryAppraisal() {
      const claims = measured;
      if (claims) await new Appraiser(() => claims, attestation).fresh(0, clock());
    },
    async close() {
      standing?.stop();
      following?.stop();
      approvals.close();
      await Promise.all([pool.close(), calls.close(), tasks.close()]);
      await gate.close();
      roles.close();
    },
  };
}

/** The live view and the metrics hear of every entry, even one that the disk has no room for. */
function auditOf(name: string, server: string, { audit, telemetry }: Shared): AuditLog {
  const route = name === server ? undefined : name;
  return {
    append(event, facts) {
      telemetry.activity.note(name, event, facts);
      return audit.append(event, { server, route, ...facts });
    },
    sync: () => audit.sync(),
    check: () => audit.check(),
  };
}

export async function verifiedManifest(
  settings: ServerSettings,
  home: Home,
): Promise<VerifiedManifest> {
  if (settings.manifest === undefined) {
    const advice = 'Give --manifest F. "acle manifest init" drafts one.';
    throw new AcleError('usage', `A gate needs the server's signed manifest. ${advice}`);
  }
  commandOf(settings);
  return withHosts(await loadManifest(settings.manifest, home), typedVars(settings));
}

async function providerPolicy(
  route: string,
  settings: ServerSettings,
  { manifest }: VerifiedManifest,
  { ledger, log, audit, onDroppedPolicy }: Shared,
): Promise<Policy> {
  const policy = await loadPolicy(settings.policy, 'provider', manifest);
  const dropped = await noteProviderPolicy(ledger, manifest.name, policy.ref, route);
  ledger.noteWindow?.(policy.longestWindowMs);
  if (dropped === undefined) return policy;
  const cause = describeDropped(manifest.name, dropped);
  if (onDroppedPolicy === 'refuse') {
    const advice = 'Give it its policy, or start the gate once with --no-policy to do without.';
    throw new AcleError('policy_downgrade', `${cause} ${advice}`);
  }
  if (onDroppedPolicy === 'accept') {
    const { earlier } = dropped;
    audit.append('policy_dropped', { server: manifest.name, route: route || undefined, earlier });
    await audit.sync();
    await dropped.accept();
    log.warn(`${cause} That is recorded, as --no-policy asks.`, { event: 'policy_dropped' });
  } else {
    log.warn(`${cause} If that is a mistake, pass --policy.`);
  }
  return policy;
}
