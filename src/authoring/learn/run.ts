import { dirname, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import type { EgressGuard } from '../../../gate-runtime/guards/egress/guard.js';
import type { Attempt } from '../../../gate-runtime/guards/egress/journal.js';
import type { InspectorOptions } from '../../../gate-runtime/guards/inspect/inspector.js';
import { membersOf } from '../../../gate-runtime/guards/inspect/outbound.js';
import { greet, type Greeting, readList } from '../../../gate-runtime/instances/handshake.js';
import type { InstanceOptions } from '../../../gate-runtime/instances/instance.js';
import { launchServer, withinStart } from '../../../gate-runtime/instances/launch.js';
import type { RunningServer } from '../../../gate-runtime/instances/server.js';
import type { TargetSettings } from '../../../gate-runtime/process/settings.js';
import { openSource } from '../../../gate-runtime/process/source.js';
import { routingOf } from '../../../gate-runtime/process/target.js';
import type { FileAccess, Launch } from '../../../gate-runtime/sandbox/options.js';
import type { Peer, PeerEvents } from '../../../gate-runtime/upstream/peer.js';
import { AcleError } from '../../core/errors/errors.js';
import { type Log, silentLog, withoutRepeats } from '../../core/errors/log.js';
import type { JsonObject } from '../../core/json/json.js';
import { needsInspection } from '../../core/manifest/inspection.js';
import { inputSchemasOf } from '../../core/manifest/pinned.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import type { ClientProfile } from '../../core/mcp/revision.js';
import { statOf } from '../../core/platform/disk.js';
import type { Home } from '../../core/storage/home.js';
import { printable } from '../../core/text/text.js';
import type { Proposal } from './proposal.js';
import type { SeenRequest } from './seen-request.js';

/** The server to learn from, and how it is reached. */
export type LearnTarget = Pick<
  InstanceOptions,
  'source' | 'secrets' | 'routing' | 'limits' | 'log'
>;

/** Holds the code to the manifest as a gate would, so that what is learnt is true of that code. */
export async function openLearnTarget(
  proposal: Proposal,
  manifestPath: string,
  target: TargetSettings,
  { home, log }: { readonly home: Home; readonly log: Log },
): Promise<LearnTarget> {
  const common = { routing: routingOf(target), limits: DEFAULT_LIMITS, log: withoutRepeats(log) };
  const around = { home, log: common.log, loaded: [resolve(manifestPath)], manifestPath };
  return { ...common, ...(await openSource(target, proposal.original, around)) };
}

/** The trace comes through a pipe of its own, so it may trail the server's answer. */
const QUIET_MS = 100;
const MAX_QUIET_WAITS = 20;

export interface Audience {
  readonly profile: ClientProfile;
  readonly unprompted: PeerEvents['unprompted'];
}

export type Mounts = Pick<Launch, 'reads' | 'writes'>;

/** One traced launch of the server. */
export class LearnRun {
  /** Not yet looked at. */
  readonly attempts: Attempt[] = [];
  isAlive = true;

  readonly #denied = new Map<string, FileAccess>();
  readonly #opened = new Set<string>();
  readonly #requests: SeenRequest[] = [];
  #accesses = 0;
  #isInCall = false;
  #upstream: RunningServer | undefined;

  constructor(
    readonly mounts: Mounts,
    private readonly proposal: Proposal,
    private readonly target: LearnTarget,
    private readonly ask: (endpoint: string) => Promise<boolean>,
  ) {}

  /** A remote server has none. */
  get egress(): EgressGuard | undefined {
    return this.#upstream?.egress;
  }

  get peer(): Peer {
    if (this.#upstream === undefined)
      throw new AcleError('internal', 'The server has not started.');
    return this.#upstream.peer;
  }

  /** Launches, greets and lists, as a gate does before a first call. */
  async start({ profile, unprompted }: Audience): Promise<Greeting> {
    const { source, routing, limits, log } = this.target;
    const onFile = (access: FileAccess): void => {
      this.#accesses += 1;
      if (!access.allowed) this.#denied.set(`${access.mode} ${access.path}`, access);
      else if (access.mode === 'write') this.#opened.add(access.path);
    };
    const { proposal, ask } = this;
    const upstream = await launchServer(source.kind === 'remote' ? source : { ...source, onFile }, {
      ...this.mounts,
      limits,
      log,
      serverLog: silentLog,
      egress: {
        always: proposal.granted('endpoints', undefined),
        blocked: proposal.original.server?.blocked ?? [],
        mode: 'enforce',
        routing,
        onAttempt: (attempt) => this.attempts.push(attempt),
        ask,
        log,
      },
      inspection: this.#inspection(),
      name: this.proposal.original.name,
      inputSchemas: inputSchemasOf(this.proposal.original),
      events: { unprompted, closed: () => void (this.isAlive = false) },
    });
    this.#upstream = upstream;
    const greeting = await withinStart(greet(upstream.peer, profile), upstream, limits);
    await withinStart(readList(upstream.peer, profile, 'tools'), upstream, limits);
    return greeting;
  }

  /** Lets a call use the secrets, and notes its requests as the tool's. */
  async during<T>(tool: string, args: JsonObject, run: () => Promise<T>): Promise<T> {
    this.#noteRequestsBetweenCalls();
    const terms = { tool, arguments: args, rules: [], effects: {}, isObserved: false };
    const inspector = this.#upstream?.inspector;
    const call = inspector?.prepare({ ...terms, charge: () => Promise.resolve() });
    if (call) inspector?.resume(call);
    this.#isInCall = true;
    try {
      return await run();
    } finally {
      this.#isInCall = false;
      if (call?.failure) this.proposal.rules.noteRefusal(call.failure, tool);
      if (call) inspector?.pause(call);
      this.proposal.rules.note(this.#requests.splice(0), terms);
    }
  }

  /** The accesses denied since this was last asked, once the trace has caught up. */
  async takeDenied(): Promise<FileAccess[]> {
    if (this.target.source.kind === 'remote') return [];
    for (let waits = 0, seen = -1; seen !== this.#accesses && waits < MAX_QUIET_WAITS; waits++) {
      seen = this.#accesses;
      await sleep(QUIET_MS);
    }
    const denied = [...this.#denied.values()];
    this.#denied.clear();
    return denied;
  }

  /**
   * A declared path that the server has changed since `time`. The trace shows no writes to a file
   * that is already open, so this looks at every path that it has ever opened to write.
   */
  writtenSince(time: number): string | undefined {
    return [...this.#opened].find((path) => {
      const { ctimeMs = time } = statOf(path) ?? statOf(dirname(path)) ?? {};
      const clockTickMs = ctimeMs % 1000 === 0 ? 2000 : 20;
      return ctimeMs + clockTickMs >= time;
    });
  }

  async stop(): Promise<void> {
    this.isAlive = false;
    const reason = new AcleError('cancelled', 'The server was restarted, to be given other files.');
    await this.#upstream?.end(reason, 'stop');
    this.#noteRequestsBetweenCalls();
  }

  #noteRequestsBetweenCalls(): void {
    this.proposal.rules.note(this.#requests.splice(0), undefined);
  }

  #inspection(): InspectorOptions | undefined {
    const { original: manifest, rules } = this.proposal;
    const { secrets, routing, limits, log } = this.target;
    if (!rules.forAll && !needsInspection(manifest)) return undefined;
    return {
      manifest,
      secrets,
      routing,
      limit: limits.inspectBytes,
      isObserved: () => false,
      onRefusal: ({ endpoint, reason }, stop) => {
        log.warn(printable(`A request to ${endpoint} was refused: ${reason}.`));
        if (stop && !this.#isInCall) rules.noteRefusal(stop, undefined);
      },
      learning: {
        all: rules.forAll,
        saw: (request) => {
          const { endpoint, method, target } = request;
          const headers = request.headers.map(([name]) => name);
          this.#requests.push({ endpoint, method, target, headers, content: membersOf(request) });
        },
      },
    };
  }
}
