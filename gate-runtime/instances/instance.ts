import type { Admitted } from '../../src/core/admission/admit.js';
import type { Serving, Trust } from '../../src/core/admission/context.js';
import type { OtherMethod, Permit } from '../../src/core/admission/permit.js';
import {
  type Appraisal,
  Appraiser,
  type Attestation,
} from '../../src/core/attestation/appraisal.js';
import type { WorkloadClaims } from '../../src/core/attestation/evidence.js';
import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { digestJson } from '../../src/core/json/digest.js';
import { type Json, type JsonObject, own } from '../../src/core/json/json.js';
import { needsInspection } from '../../src/core/manifest/inspection.js';
import { inputSchemasOf, type ListKind } from '../../src/core/manifest/pinned.js';
import type { Outlet } from '../../src/core/mcp/conversation.js';
import type { Limits } from '../../src/core/mcp/limits.js';
import type { Answer, Notification, Request, RequestId } from '../../src/core/mcp/message.js';
import type { ClientProfile } from '../../src/core/mcp/revision.js';
import type { GuardMode } from '../../src/core/policy/boundary.js';
import type { ServerFolders } from '../../src/core/policy/path-bound.js';
import { guardModes, relaxedGuards, tracesFiles } from '../../src/core/policy/settings.js';
import type { AuditLog } from '../audit/chain.js';
import { keyedDigest } from '../audit/keyed.js';
import { Catalog, type Drift } from '../guards/discovery.js';
import type { Routing } from '../guards/egress/dial.js';
import type { EgressGuard } from '../guards/egress/guard.js';
import { type Attempt, describeObserved, LOCAL_SERVICE } from '../guards/egress/journal.js';
import type { HeldSecret } from '../guards/inspect/secrets.js';
import type { Launch } from '../sandbox/options.js';
import type { Asker, Peer } from '../upstream/peer.js';
import { greet, type Greeting, readList } from './handshake.js';
import { launchServer, withinStart } from './launch.js';
import type { CallMonitor, CallMonitors } from './monitors.js';
import type { PathOptions, Permissions } from './permissions.js';
import { isConfined, type RunningServer, type Source } from './server.js';
import { violation, violationBetweenCalls } from './violation.js';
import type { InstanceWatch } from './watch.js';

export interface InstanceEvents {
  unprompted(instance: Instance, message: Request | Notification, askers: readonly Asker[]): void;
}

/** A session that uses an instance. */
export interface InstanceClient {
  readonly id: string;
  readonly closed: boolean;
  /** Whether the server left the session's latest call unanswered, and the session was told. */
  readonly sawFailure: boolean;
  isListening(): boolean;
  hasCalled(instance: Instance): boolean;
  /** The gate is stopping the instance. If the session has called it, its next call gets `loss`. */
  lose(instance: Instance, loss: AcleError): void;
  /** The server has failed. If the session has called it, its next answer says so. */
  noteCrash(instance: Instance): void;
  forget(ended: Instance): void;
  follows(uri: Json | undefined): boolean;
  deliver(message: Request | Notification, from: Instance, via?: Outlet): void;
}

/** What every instance of one server is launched with. */
export interface InstanceOptions {
  readonly trust: Pick<Trust, 'signed' | 'policy' | 'ledger'>;
  readonly source: Source;
  /** The source's variables hold only their placeholders. */
  readonly secrets: readonly HeldSecret[];
  readonly routing: Routing;
  readonly limits: Limits;
  readonly isolation: PathOptions['isolation'];
  /** Whether different principals may be served by one instance. */
  readonly shareInstances: boolean;
  readonly attestation: Attestation;
  readonly audit: AuditLog;
  /** Keys the log's digest of the command line, which may hold a short password. */
  readonly launchKey: string;
  readonly newId: () => string;
  /** Only for a server that `acle wrap` has wrapped. */
  readonly newWatch?: () => InstanceWatch;
  readonly log: Log;
  /** For what a one-off caller has no use for: denials, and whatever the server prints. */
  readonly trafficLog: Log;
}

/** One launch of the workload, or one link to a remote server. It never comes back once ended. */
export class Instance implements Serving {
  readonly id: string;
  /** The sessions that have used it. */
  readonly clients = new Set<InstanceClient>();
  /** Settles with the reason, as soon as the instance serves no more. */
  readonly ended: Promise<AcleError>;
  /** How many requests and unfinished calls it has. */
  uses = 0;
  readonly watch: InstanceWatch | undefined;
  /** Its own copies, which no other instance sees. */
  readonly secrets: readonly HeldSecret[];

  readonly #appraiser: Appraiser;
  readonly #catalogs = new Map<ListKind, Catalog>();
  #upstream: RunningServer | undefined;
  #monitors: CallMonitors | undefined;
  #greeting: Greeting | undefined;
  #reason: AcleError | undefined;
  #gone: Promise<void> | undefined;
  #announceEnd: (reason: AcleError) => void = () => undefined;

  constructor(
    readonly profile: ClientProfile,
    private readonly permissions: Permissions,
    private readonly options: InstanceOptions,
  ) {
    this.id = options.newId();
    this.secrets = options.secrets.map((secret) => ({ ...secret }));
    this.watch = options.newWatch?.();
    this.ended = new Promise((resolve) => (this.#announceEnd = resolve));
    this.#appraiser = new Appraiser(() => this.#measure(), options.attestation);
  }

  /** Launches the server and greets it. Its tools are compared meanwhile; a first call waits. */
  async start(events: InstanceEvents): Promise<this> {
    const { limits, trust, audit, launchKey } = this.options;
    try {
      const upstream = (this.#upstream = await this.#launch(events));
      if (this.#reason) throw this.#reason;
      // The policy may have changed during the launch.
      upstream.egress?.setMode(this.#modeBetweenCalls());
      this.watch?.launched(upstream.view, this.ended);
      if (this.watch) await this.manifestChanged();
      const claims = this.#measure();
      const launch = keyedDigest(launchKey, claims.launch);
      const { revision } = this.profile;
      audit.append('launch', { ...claims, launch, revision, policy: trust.policy().ref });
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

  /** Runs the tool that the permit names. Nothing else can. */
  call(permit: Permit, params: JsonObject, asker: Asker): Promise<Answer> {
    return this.#peer.call(permit, params, asker);
  }

  request(method: OtherMethod, params: JsonObject | undefined, asker?: Asker): Promise<Answer> {
    return this.#peer.request(method, params, asker);
  }

  notify(method: OtherMethod, params: JsonObject | undefined): void {
    this.#peer.notify(method, params);
  }

  respond(id: RequestId, answer: Answer): void {
    this.#peer.respond(id, answer);
  }

  /** Cancels the open requests of one call, which fail with `reason`. */
  cancel(call: object, reason: AcleError): void {
    this.#peer.cancel(call, reason);
  }

  /** Lets go of a call that became a task and has ended. */
  forget(call: object): void {
    this.#peer.forget(call);
  }

  /** A remote server has none. */
  get egress(): EgressGuard | undefined {
    return this.#upstream?.egress;
  }

  /** Undefined if neither the manifest nor the policy has this call's requests or files followed. */
  monitor(admitted: Admitted<Serving>): CallMonitor | undefined {
    return this.#monitors?.attach(admitted, this.#upstream?.inspector);
  }

  /** If the server is another gate, the keys that sign its receipts. */
  get gateKeys(): RunningServer['gateKeys'] {
    return this.#upstream?.gateKeys;
  }

  /** @throws `arguments_invalid` if the server would store a mark in place of its credential */
  checkUnredacted(args: JsonObject): void {
    const mark = this.#peer.redactor().markIn(args);
    if (mark === undefined) return;
    const cause = `The arguments hold ${mark}, which stands for a credential that was kept from you.`;
    const advice = 'Sent back, it could overwrite the real value. Leave that part out of the call.';
    throw new AcleError('arguments_invalid', `${cause} ${advice}`);
  }

  get filesOf(): RunningServer['filesOf'] {
    return this.#upstream?.filesOf;
  }

  get folders(): ServerFolders | undefined {
    const { source } = this.options;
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

  get hasEnded(): boolean {
    return this.#reason !== undefined;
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
    this.egress?.setMode(this.#modeBetweenCalls());
    const { source, trust } = this.options;
    if (this.#monitors?.files || !isConfined(source) || !tracesFiles(trust.policy())) return;
    const why = 'The server was restarted, since the new policy records its files. Call again.';
    void this.end(new AcleError('workload_mismatch', why), 'stop');
  }

  /** Takes up what a new manifest can change without a launch: the endpoints and open ports. */
  async manifestChanged(): Promise<void> {
    const { server = {} } = this.options.trust.signed.manifest;
    this.#appraiser.forget();
    this.egress?.setEndpoints(server.endpoints ?? [], server.blocked ?? []);
    await this.#upstream?.view?.expose(server.listens ?? []);
  }

  definitionOf(tool: string): Promise<JsonObject> {
    return this.catalog('tools')
      .definitionOf(tool)
      .catch((error: unknown) => Promise.reject(asAcleError(error).with({ ran: false })));
  }

  catalog(kind: ListKind): Catalog {
    const { signed, policy } = this.options.trust;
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
        read: () => readList(this.#peer, this.profile, kind),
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
      for (const client of this.clients) client.forget(this);
      const isRoutine = how === 'stop' && reason.code === 'unreachable';
      if (this.#upstream)
        this.#record('end', {
          reason: isRoutine ? 'stopped' : reason.code,
          limit: reason.details['limit'],
        });
      if (this.#greeting && reason.code === 'server_failed') {
        this.options.trafficLog.warn(reason.message);
      }
    }
    // A second reason comes from the first one's own shutdown, and must not turn it into a kill.
    if (first || this.#greeting === undefined) this.#gone = this.#upstream?.end(reason, how);
    await this.#gone;
  }

  get #peer(): Peer {
    return this.#started(this.#upstream).peer;
  }

  async #launch(events: InstanceEvents): Promise<RunningServer> {
    const { source, routing, limits, log, trafficLog, trust } = this.options;
    const { secrets } = this;
    const { manifest } = trust.signed;
    if (isConfined(source) && (needsInspection(manifest) || tracesFiles(trust.policy()))) {
      this.#monitors = new (await import('./monitors.js')).CallMonitors({
        trust,
        log,
        record: (event, facts) => this.#record(event, facts),
        onTooMany: (what, limit) => this.#onTooMany(what, limit),
        stop: (reason) => void this.end(reason, 'kill'),
      });
    }
    const { watch } = this;
    const tracing = [this.#monitors?.files, watch].filter((it) => it?.onFile !== undefined);
    const onFile: Launch['onFile'] =
      tracing[0] && ((access) => tracing.forEach((it) => it?.onFile?.(access)));
    const onTrace: Launch['onTrace'] = (mark) => tracing.forEach((it) => it?.onTrace?.(mark));
    return launchServer(isConfined(source) ? { ...source, onFile, onTrace } : source, {
      ...this.permissions,
      state: manifest.server?.state ? { folder: await this.#stateFolder() } : undefined,
      unixSockets: manifest.server?.unixSockets,
      egress: {
        always: manifest.server?.endpoints ?? [],
        blocked: manifest.server?.blocked ?? [],
        mode: this.#modeBetweenCalls(),
        routing,
        undeclared: watch && 'blocked',
        awaitGrant: watch && ((endpoint, isOwn) => watch.awaitGrant(endpoint, isOwn)),
        onAttempt: (attempt) => this.#onAttempt(attempt),
        onTooMany: (verdict, limit) => this.#onTooMany(`${verdict} endpoints`, limit),
        log,
      },
      inspection: this.#monitors?.inspection({ secrets, routing, limit: limits.inspectBytes }),
      name: manifest.name,
      inputSchemas: inputSchemasOf(manifest),
      limits,
      log,
      serverLog: trafficLog,
      mayQuoteOutput: () => !this.options.shareInstances || this.#greeting === undefined,
      hasStarted: () => this.#greeting !== undefined,
      events: {
        unprompted: (message, askers) => events.unprompted(this, message, askers),
        closed: (reason) => void this.end(reason, 'kill'),
      },
    });
  }

  async #stateFolder(): Promise<string | undefined> {
    const [{ source, trust }, { principal }] = [this.options, this.permissions];
    if (principal === undefined || !isConfined(source)) return undefined;
    const { stateFolder } = await import('../sandbox/private-home.js');
    return stateFolder(source.home, trust.signed.manifest.name, principal);
  }

  #modeBetweenCalls(): GuardMode {
    return guardModes(this.options.trust.policy(), undefined, 'low').egress;
  }

  #measure(): WorkloadClaims {
    const { source, trust, isolation, routing } = this.options;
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
    const { log, trafficLog, trust } = this.options;
    this.#record('egress', { ...attempt });
    this.watch?.onAttempt(attempt);
    if (attempt.verdict === 'violation') {
      const isBusy = this.uses > 0;
      const { manifest } = trust.signed;
      const error = isBusy ? violation([attempt]) : violationBetweenCalls(attempt, manifest);
      (isBusy ? trafficLog : log).warn(error.message, { event: 'egress', ...attempt });
      void this.end(error, 'kill');
    } else if (attempt.verdict === 'observed') {
      if (!this.watch || attempt.reason !== LOCAL_SERVICE) log.warn(describeObserved(attempt));
    } else if (!this.watch) {
      trafficLog.info(`Refused ${attempt.endpoint}, which the manifest lists as blocked.`);
    }
  }

  #onTooMany(what: string, limit: number): void {
    this.#record('unrecorded', { what, limit });
    const cause = `The server has reached the limit of ${limit} ${what} for one instance.`;
    this.options.log.warn(`${cause} Further ones are not recorded until it is restarted.`);
  }

  #onDrift(drift: Drift): void {
    const { kind, name, fields, description } = drift;
    this.watch?.onDrift(drift);
    this.#record('drift', { kind, name: name.slice(0, 200), fields });
    this.options.log.warn(description, { event: 'drift', instance: this.id });
  }

  /** What has happened already can't be denied for want of room in the log. */
  #record(event: string, facts: JsonObject): void {
    try {
      this.options.audit.append(event, { instance: this.id, ...facts });
    } catch (error) {
      this.options.log.warn(asAcleError(error).message);
    }
  }

  #started<T>(part: T | undefined): T {
    if (part === undefined) throw new AcleError('internal', 'The instance has not started.');
    return part;
  }
}
