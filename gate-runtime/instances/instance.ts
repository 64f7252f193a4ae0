import type { Serving } from '../../src/core/admission/context.js';
import type { Appraisal } from '../../src/core/attestation/appraisal.js';
import { Appraiser } from '../../src/core/attestation/appraiser.js';
import type { WorkloadClaims } from '../../src/core/attestation/evidence.js';
import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import { digestJson, randomId } from '../../src/core/json/digest.js';
import { type JsonObject, own, stringifyJson } from '../../src/core/json/json.js';
import { inputSchemasOf, type ListKind } from '../../src/core/manifest/pinned.js';
import type { Notification, Request } from '../../src/core/mcp/message.js';
import type { ClientProfile } from '../../src/core/mcp/revision.js';
import type { GuardMode } from '../../src/core/policy/assurance.js';
import type { ServerFolders } from '../../src/core/policy/path-bound.js';
import { guardModes, relaxedGuards } from '../../src/core/policy/settings.js';
import { digestKey, keyedDigest } from '../audit/keyed.js';
import type { Runtime } from '../calls/runtime.js';
import { Catalog, type Drift } from '../guards/discovery.js';
import { type Attempt, EgressGuard } from '../guards/egress/guard.js';
import { describeObserved } from '../guards/egress/journal.js';
import type { Asker, Peer } from '../upstream/peer.js';
import type { Client } from './client.js';
import { greet, type Greeting, readList } from './handshake.js';
import { launchServer, type RunningServer, withinStart } from './launch.js';
import { CallMonitors } from './monitors.js';
import type { Permissions } from './permissions.js';
import { violation, violationBetweenCalls } from './violation.js';

export interface InstanceEvents {
  unprompted(instance: Instance, message: Request | Notification, askers: readonly Asker[]): void;
}

/** One launch of the workload, or one link to a remote server. It never comes back once ended. */
export class Instance implements Serving {
  readonly id: string;
  readonly egress: EgressGuard;
  readonly oversight: CallMonitors;
  /** The sessions that have used it. */
  readonly clients = new Set<Client>();
  /** Settles with the reason, as soon as the instance serves no more. */
  readonly ended: Promise<AcleError>;
  /** How many requests and unfinished calls it has. */
  uses = 0;

  readonly #appraiser: Appraiser;
  readonly #catalogs = new Map<ListKind, Catalog>();
  #upstream: RunningServer | undefined;
  #greeting: Greeting | undefined;
  #reason: AcleError | undefined;
  #gone: Promise<void> | undefined;
  #announceEnd: (reason: AcleError) => void = () => undefined;

  constructor(
    readonly profile: ClientProfile,
    private readonly permissions: Permissions,
    private readonly runtime: Runtime,
  ) {
    const { server = {} } = runtime.trust.signed.manifest;
    this.id = runtime.replica?.newId() ?? randomId();
    this.ended = new Promise((resolve) => (this.#announceEnd = resolve));
    this.#appraiser = new Appraiser(() => this.#measure(), runtime.attestation);
    this.egress = new EgressGuard({
      always: server.endpoints ?? [],
      blocked: server.blocked ?? [],
      mode: this.#modeBetweenCalls(),
      routing: runtime.routing,
      onAttempt: (attempt) => this.#onAttempt(attempt),
      log: runtime.log,
    });
    this.oversight = new CallMonitors(runtime, {
      egress: this.egress,
      record: (event, facts) => this.#record(event, facts),
      stop: (reason) => void this.end(reason, 'kill'),
    });
  }

  /** Launches the server and greets it. Its tools are compared meanwhile; a first call waits. */
  async start(events: InstanceEvents): Promise<this> {
    const { limits, log, trafficLog, trust, audit } = this.runtime;
    try {
      const upstream = await launchServer(await this.oversight.equip(), {
        ...this.permissions,
        egress: this.egress,
        name: trust.signed.manifest.name,
        inputSchemas: inputSchemasOf(trust.signed.manifest),
        limits,
        log,
        serverLog: trafficLog,
        mayQuoteOutput: () => !this.runtime.shareInstances || this.#greeting === undefined,
        events: {
          unprompted: (message, askers) => events.unprompted(this, message, askers),
          closed: (reason) => void this.end(reason, 'kill'),
        },
      });
      this.#upstream = upstream;
      if (this.#reason) throw this.#reason;
      const policy = this.runtime.trust.policy().ref;
      const claims = this.#measure();
      // It covers the command line, which may hold a short password.
      const launch = keyedDigest(digestKey(this.runtime.receiptKey, 'launch'), claims.launch);
      audit.append('launch', { ...claims, launch, revision: this.profile.revision, policy });
      this.#greeting = await withinStart(greet(upstream.peer, this.profile), upstream, limits);
    } catch (error) {
      const reason = this.#reason ?? asAcleError(error);
      await this.end(reason, 'kill');
      throw reason.with({ ran: false });
    }
    this.catalog('tools')
      .refresh()
      .catch(() => undefined);
    return this;
  }

  get peer(): Peer {
    return this.#started(this.#upstream).peer;
  }

  /** If the server is another gate, the keys that sign its receipts. */
  get gateKeys(): RunningServer['gateKeys'] {
    return this.#upstream?.gateKeys;
  }

  /** @throws `arguments_invalid` if the server would store a mark in place of its credential */
  checkUnredacted(args: JsonObject): void {
    const marks = this.#started(this.#upstream).redactionMarks();
    const text = marks.length > 0 ? stringifyJson(args) : '';
    const mark = marks.find((it) => text.includes(it));
    if (mark === undefined) return;
    const cause = `The arguments hold ${mark}, which stands for a credential that was kept from you.`;
    const advice = 'Sent back, it could overwrite the real value. Leave that part out of the call.';
    throw new AcleError('arguments_invalid', `${cause} ${advice}`);
  }

  get filesOf(): RunningServer['filesOf'] {
    return this.#upstream?.filesOf;
  }

  get folders(): ServerFolders | undefined {
    const { source } = this.runtime;
    if (source.kind !== 'launched') return undefined;
    const { reads, writes, othersWrite } = this.permissions;
    const bases = [source.workload[source.sandbox].cwd, ...reads, ...writes];
    return { bases, writes: othersWrite };
  }

  get greeting(): Greeting {
    return this.#started(this.#greeting);
  }

  get isReady(): boolean {
    return this.#greeting !== undefined && this.#reason === undefined;
  }

  get appraisalAgeMs(): number | undefined {
    return this.#appraiser.ageMs;
  }

  isUnchanged(): boolean {
    return this.#reason === undefined && this.#upstream?.isUnchanged() === true;
  }

  appraisal(maxAgeMs: number, arrivedAt: number): Promise<Appraisal> {
    return this.#appraiser.fresh(maxAgeMs, arrivedAt);
  }

  policyChanged(): void {
    this.#appraiser.forget();
    this.egress.setMode(this.#modeBetweenCalls());
    if (!this.oversight.lacksTrace) return;
    const why = 'The server was restarted, since the new policy records its files. Call again.';
    void this.end(new AcleError('workload_mismatch', why), 'stop');
  }

  definitionOf(tool: string): Promise<JsonObject> {
    return this.catalog('tools')
      .definitionOf(tool)
      .catch((error: unknown) => Promise.reject(asAcleError(error).with({ ran: false })));
  }

  catalog(kind: ListKind): Catalog {
    const { signed, policy } = this.runtime.trust;
    const modeOf = (name: string): string => {
      const tool = kind === 'tools' ? own(signed.manifest.tools, name) : undefined;
      return guardModes(policy(), tool && name, tool?.risk ?? 'low').discovery;
    };
    const catalog =
      this.#catalogs.get(kind) ??
      new Catalog({
        kind,
        pinned: signed.manifest[kind] ?? {},
        revision: this.greeting.revision,
        read: () => readList(this.peer, this.profile, kind),
        observed: (name) => modeOf(name) === 'observe',
        onDrift: (drift) => this.#onDrift(drift),
      });
    this.#catalogs.set(kind, catalog);
    return catalog;
  }

  /** Fails whatever is in flight with `reason`. Every lease that names the instance is now void. */
  async end(reason: AcleError, how: 'stop' | 'kill'): Promise<void> {
    const first = this.#reason === undefined;
    if (first) {
      this.#reason = reason;
      this.#announceEnd(reason);
      const isRoutine = how === 'stop' && reason.code === 'unreachable';
      if (this.#upstream) this.#record('end', { reason: isRoutine ? 'stopped' : reason.code });
      if (this.#greeting && reason.code === 'server_failed') {
        this.runtime.trafficLog.warn(reason.message);
      }
    }
    // A second reason comes from the first one's own shutdown, and must not turn it into a kill.
    if (first || this.#greeting === undefined) this.#gone = this.#upstream?.end(reason, how);
    await this.#gone;
  }

  #modeBetweenCalls(): GuardMode {
    return guardModes(this.runtime.trust.policy(), undefined, 'low').egress;
  }

  #measure(): WorkloadClaims {
    const { source, trust, isolation, routing } = this.runtime;
    const { reads, writes } = this.permissions;
    const launched = source.kind === 'launched' ? source : undefined;
    const launch = digestJson({
      url: source.kind === 'remote' ? source.url.origin + source.url.pathname : undefined,
      argv: launched?.workload.confined.argv,
      runtime: launched?.workload.runtimeDigest,
      env: Object.keys(launched?.env ?? {}).sort(),
      resolve: Object.fromEntries(routing.resolve),
      reads,
      writes,
    });
    return {
      name: trust.signed.manifest.name,
      instance: this.id,
      manifest: trust.signed.digest,
      code: launched?.workload.digest,
      launch,
      confinement: this.#started(this.#upstream).confinement,
      // Under `per-paths`, tools still share an instance and the endpoints of calls in flight.
      isolation: isolation === 'per-paths' ? 'shared' : isolation,
      ownFiles: (isolation === 'per-paths' && this.permissions.isOwn) || undefined,
      relaxed: relaxedGuards(trust.policy()),
    };
  }

  #onAttempt(attempt: Attempt): void {
    const { log, trafficLog, trust } = this.runtime;
    this.#record('egress', { ...attempt });
    if (attempt.verdict === 'violation') {
      const isBusy = this.uses > 0;
      const { manifest } = trust.signed;
      const error = isBusy ? violation([attempt]) : violationBetweenCalls(attempt, manifest);
      (isBusy ? trafficLog : log).warn(error.message, { event: 'egress', ...attempt });
      void this.end(error, 'kill');
    } else if (attempt.verdict === 'observed') {
      log.warn(describeObserved(attempt));
    } else {
      trafficLog.info(`Refused ${attempt.endpoint}, which the manifest lists as blocked.`);
    }
  }

  #onDrift({ kind, name, fields, description }: Drift): void {
    this.#record('drift', { kind, name: name.slice(0, 200), fields });
    this.runtime.log.warn(description, { event: 'drift', instance: this.id });
  }

  /** What has happened already can't be denied for want of room in the log. */
  #record(event: string, facts: JsonObject): void {
    try {
      this.runtime.audit.append(event, { instance: this.id, ...facts });
    } catch (error) {
      this.runtime.log.warn(asAcleError(error).message);
    }
  }

  #started<T>(part: T | undefined): T {
    if (part === undefined) throw new AcleError('internal', 'The instance has not started.');
    return part;
  }
}
