import { setTimeout as sleep } from 'node:timers/promises';

import type { Drift } from '../../../gate-runtime/guards/discovery.js';
import type { Attempt } from '../../../gate-runtime/guards/egress/journal.js';
import { FileMonitor, FileRecord } from '../../../gate-runtime/guards/files.js';
import type {
  CallEgress,
  CallWatch,
  Explanation,
  InstanceWatch,
} from '../../../gate-runtime/instances/watch.js';
import type { FileAccess } from '../../../gate-runtime/sandbox/options.js';
import type { SandboxView } from '../../../gate-runtime/sandbox/process.js';
import { AcleError } from '../../core/errors/errors.js';
import { distinct, type Need } from '../../core/errors/need.js';
import { type JsonObject, stringifyJson, stringsOf } from '../../core/json/json.js';
import { splitEndpoint } from '../../core/manifest/endpoint.js';
import { isAnyHost } from '../../core/manifest/permissions.js';
import type { Answer } from '../../core/mcp/message.js';
import { follow, isWithinAny } from '../../core/platform/paths.js';
import type { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { endpointsIn, textsIn } from './call-arguments.js';
import type { Consent } from './consent.js';
import { endpointNeed, isLocal, isRefusal, looksLikeTelemetry } from './endpoints.js';
import { explanationOf } from './explanation.js';
import type { LiveGrants } from './live-grants.js';
import { isAmong } from './need-record.js';
import { lacksSocket } from './need-text.js';
import {
  guessDenied,
  hiddenData,
  holdsCredentials,
  isPath,
  needToSave,
  outermost,
  pathNeeds,
  pathsIn,
  type Surroundings,
  whyWithheld,
} from './path-needs.js';

/** Many servers report a failure as an ordinary result. */
const READS_AS_FAILURE =
  /\b(error|fail(ed|ure)|fatal|unable to|cannot|can't|could ?n[o']t|denied|refused|no such file|not found|does not exist|no results|nothing found|unavailable|unreachable|timed out)\b|\bE[A-Z]{4,}\b/i;
const WAIT_MS = { ownPort: 1000, argumentHost: 2000, sweep: 2000 };
const MAX = { questionsPerCall: 3, kept: 300, toolBytes: 64 * 1024, failureText: 20_000 };

export interface WatchOptions {
  readonly home: Home;
  /** Whether its entry gives it one. */
  readonly hasCredential: boolean;
  readonly canTrace: boolean;
}

interface OpenCall {
  readonly texts: readonly string[];
  /** The endpoints of its URL arguments. */
  readonly urls: readonly string[];
  readonly files: FileRecord;
  /** What it was refused. A connection may still be waiting when the call ends. */
  readonly needs: Need[];
}

/** Turns what one instance of a wrapped server is refused into needs, questions and notes. */
export class NeedWatch implements InstanceWatch {
  readonly onFile: InstanceWatch['onFile'];
  readonly onTrace: InstanceWatch['onTrace'];
  readonly #files = new FileMonitor((access) => this.#onDenied(access));
  readonly #calls = new Set<OpenCall>();
  /** The files that it was refused outside any call, and how many of them have been noted. */
  readonly #idle = { denied: new Array<FileAccess>(), noted: 0 };
  #ports: readonly number[] = [];
  /** The data in the real home that a call has told of. */
  readonly #told: Need[] = [];
  #view: SandboxView | undefined;

  constructor(
    private readonly consent: Consent,
    private readonly grants: LiveGrants,
    private readonly options: WatchOptions,
  ) {
    if (options.canTrace) [this.onFile, this.onTrace] = [this.#files.onFile, this.#files.onTrace];
  }

  launched(view: SandboxView | undefined, ended: Promise<AcleError>): void {
    this.#view = view;
    if (view === undefined) return;
    const timer = setInterval(() => this.#sweep(), WAIT_MS.sweep).unref();
    void ended.then(() => {
      clearInterval(timer);
      this.#sweep();
    });
  }

  async awaitGrant(endpoint: string, isOwn: (() => boolean) | undefined): Promise<void> {
    const calls = [...this.#calls];
    const need = endpointNeed({ endpoint, reason: 'not declared' });
    if (need === undefined || calls.length === 0) return;
    const urls = calls.flatMap((call) => call.urls);
    const isNamed = urls.includes(endpoint);
    this.consent.followsUrls ||= isNamed;
    if (!this.consent.questions.canAsk || (!isNamed && looksLikeTelemetry(endpoint))) return;
    if (!isNamed && isOwn) {
      // A server may be waiting for a child of its own to listen there.
      await sleep(WAIT_MS.ownPort);
      if (isOwn()) return;
    }
    if (!isNamed && !isLocal(endpoint) && !this.#hasCredential()) {
      // A browser greets its maker before it loads the page, and a page loads from many hosts.
      if (urls.length > 0 && !this.consent.followsUrls) await sleep(WAIT_MS.argumentHost);
      if (this.consent.followsUrls || (urls.length > 0 && urls.every(isLocal))) {
        await this.consent.answered();
        return;
      }
    }
    const [wide = need, ...more] = this.#widened(need, urls);
    for (const call of calls) call.needs.push(need);
    await this.consent.ask([wide, ...more], isNamed ? 'named' : 'tried');
  }

  onAttempt(attempt: Attempt): void {
    const need = isRefusal(attempt) ? endpointNeed(attempt) : undefined;
    const urls = [...this.#calls].flatMap((call) => call.urls);
    if (need) void this.consent.note(this.#widened(need, urls));
  }

  onDrift({ kind, name, unsigned }: Drift): void {
    const code = this.grants.manifest.workload?.digest;
    if (unsigned === undefined) {
      void this.consent.update(() => ({ update: `the definition of ${quote(name)} has changed` }));
    } else if (kind === 'tools' && stringifyJson(unsigned).length <= MAX.toolBytes) {
      void this.consent.update((record) => {
        const kept = record.code === code ? record.laterTools : [];
        return { code, laterTools: [...kept.filter((it) => it['name'] !== name), unsigned] };
      });
    }
  }

  call(args: JsonObject): CallWatch {
    const texts = textsIn(args);
    const call = { texts, urls: endpointsIn(texts), files: new FileRecord(), needs: [] };
    return {
      resume: async () => {
        if (this.#view === undefined || this.#calls.has(call)) return;
        this.#sweep();
        await this.#files.resume(call.files);
        this.#calls.add(call);
      },
      explain: async (outcome, seen) => {
        const view = this.#view;
        if (view === undefined || !this.#calls.has(call)) return undefined;
        await this.#files.pause(call.files);
        this.#calls.delete(call);
        return this.#explain(call, outcome, seen, view);
      },
    };
  }

  async #explain(
    call: OpenCall,
    outcome: Answer | AcleError,
    { contacted, attempts }: CallEgress,
    view: SandboxView,
  ): Promise<Explanation | undefined> {
    const { consent, options } = this;
    const failure = failureIn(outcome);
    consent.followsUrls ||= call.urls.some((it) => contacted.has(it));
    const refused = attempts.filter(isRefusal);
    const network = [...call.needs, ...refused.flatMap((it) => endpointNeed(it) ?? [])].flatMap(
      (need) => this.#widened(need, call.urls).slice(0, 1),
    );
    const ports = this.#newPorts();
    const sockets = view.lacksSockets ? lacksSocket(failure) : [];
    const { named, paths } = await this.#pathsOf(call, outcome, failure, view);
    const withheld = paths.filter((it) => whyWithheld(it, options.home) !== undefined);
    const offered = paths.filter((it) => !withheld.includes(it));
    const local = [...offered, ...sockets, ...ports].filter((it) => !consent.isMet(it));

    const isCutShort = outcome instanceof AcleError && outcome.code === 'cancelled';
    for (const need of isCutShort ? [] : local.slice(0, MAX.questionsPerCall)) {
      await consent.ask([need], isWithinAny(named, need.value) ? 'named' : 'tried');
    }
    if (failure !== undefined && !isCutShort) await consent.answered();
    // What it lacked as it started is never asked about, but may well be why it fails now.
    const isUnexplained = failure !== undefined && local.length + network.length === 0;
    const earlier = isUnexplained ? this.#idleNeeds(view, true) : [];
    const lacked = distinct([...local, ...network, ...earlier]);
    await consent.note(lacked.filter((it) => !consent.isMet(it)));

    // A call that worked without some host most likely tried to send telemetry.
    const isNews = (need: Need): boolean => {
      if (consent.isMet(need)) return isPath(need);
      if (need.flag === '--endpoint')
        return isAnyHost(need.value) || call.urls.includes(need.value);
      return !consent.isDeclined(need);
    };
    const wasReached = ({ flag, value }: Need): boolean =>
      flag === '--endpoint' && (contacted.has(value) || (isAnyHost(value) && contacted.size > 0));
    const told = lacked.filter((it) =>
      failure === undefined ? isNews(it) : !(consent.isMet(it) && wasReached(it)),
    );
    const open = told.filter((it) => !consent.isMet(it));
    const isMeant = (need: Need): boolean => need.flag === '--write' || named.includes(need.value);
    return explanationOf({
      server: consent.record.entry,
      home: options.home,
      granted: told.filter((it) => !open.includes(it)),
      open,
      sentTo: call.urls.filter((url) => refused.some((it) => it.endpoint === url)),
      withheld: failure === undefined ? [] : withheld.filter(isMeant),
      uncarried: failure === undefined ? [] : refused.filter((it) => !endpointNeed(it)),
      roots: open.some(isPath) ? await consent.roots() : [],
    });
  }

  /** The paths that a call lacked. Of one that worked, only those whose lack may have changed its result. */
  async #pathsOf(
    call: OpenCall,
    outcome: Answer | AcleError,
    failure: string | undefined,
    view: SandboxView,
  ): Promise<{ named: string[]; paths: Need[] }> {
    const [{ privateHome }, around] = [view.layout, this.#around(view)];
    const traced = call.files.observed(true).undeclared as Pick<FileAccess, 'path' | 'mode'>[];
    const hidden = privateHome ? hiddenData(privateHome, around) : [];
    const fresh = hidden.filter((it) => !isAmong(this.#told, it));
    if (this.#told.length < MAX.kept) this.#told.push(...fresh);
    if (failure === undefined && traced.length + fresh.length === 0)
      return { named: [], paths: [] };

    const named = pathsIn(call.texts, around.cwd);
    const denied =
      this.onFile || failure === undefined ? traced : guessDenied(failure, named, around);
    const unsaved = outcome instanceof AcleError ? stringsOf(outcome.details['unsaved']) : [];
    const saves = privateHome ? unsaved.map((path) => needToSave(path, privateHome)) : [];
    const needs = pathNeeds(denied, named, around, failure !== undefined);
    const projects = needs.length > 0 ? await this.consent.projects() : [];
    const places = [...projects, ...named, ...(privateHome ? [privateHome.at] : [])];
    const matters = ({ value }: Need): boolean =>
      failure !== undefined ||
      isWithinAny(places, value) ||
      isWithinAny(places, follow(value).real);
    const all = [...saves, ...needs.filter(matters), ...(failure === undefined ? fresh : hidden)];
    return { named, paths: this.consent.gathered(outermost(all), projects) };
  }

  /** For the host of a URL argument, and a server that holds no credential: all public hosts. */
  #widened(need: Need, urls: readonly string[]): Need[] {
    const isPublic = need.flag === '--endpoint' && !isLocal(need.value);
    if (!isPublic || !urls.includes(need.value) || this.#hasCredential()) return [need];
    const { port } = splitEndpoint(need.value);
    const ports = port === 80 || port === 443 ? [port, 80 + 443 - port] : [port];
    return ports.map((it) => ({ flag: '--endpoint', value: `*:${it}` }));
  }

  #hasCredential(): boolean {
    const { reads = [], writes = [] } = this.grants.granted;
    return this.options.hasCredential || [...reads, ...writes].some(holdsCredentials);
  }

  #onDenied(access: FileAccess): void {
    if (this.#calls.size === 0 && this.#idle.denied.length < MAX.kept)
      this.#idle.denied.push(access);
  }

  #idleNeeds(view: SandboxView, hasFailed: boolean): Need[] {
    return pathNeeds(this.#idle.denied, [], this.#around(view), hasFailed).filter(
      (need) => !whyWithheld(need, this.options.home) && !this.consent.isMet(need),
    );
  }

  /** The ports that it has come to listen on since the last look. */
  #newPorts(): Need[] {
    const before = this.#ports;
    this.#ports = (this.#view?.listening() ?? []).slice(0, MAX.kept);
    return this.#ports
      .filter((port) => !before.includes(port))
      .map((port): Need => ({ flag: '--listen', value: String(port) }))
      .filter((need) => !this.consent.isMet(need));
  }

  /** Notes what happened outside a call, and asks for a port on which a call is waiting. */
  #sweep(): void {
    const { consent } = this;
    if (this.#view === undefined) return;
    if (this.#idle.noted < this.#idle.denied.length)
      void consent.note(this.#idleNeeds(this.#view, false));
    this.#idle.noted = this.#idle.denied.length;
    const ports = this.#newPorts();
    void consent.note(ports);
    for (const call of this.#calls) call.needs.push(...ports);
    for (const need of this.#calls.size > 0 ? ports : []) void consent.ask([need], 'tried');
  }

  #around({ layout: { declared, cwd, privateHome } }: SandboxView): Surroundings {
    return {
      home: this.options.home,
      cwd,
      privateHome,
      reads: declared.reads,
      writes: declared.writes,
    };
  }
}

/** The text of a failure, or nothing if the call seems to have worked. */
function failureIn(outcome: Answer | AcleError): string | undefined {
  if (outcome instanceof AcleError) return outcome.message;
  const { result, error } = outcome;
  const text = textsIn(result ? result['content'] : error)
    .join('\n')
    .slice(0, MAX.failureText);
  const isShort = text.length < 2000;
  return !result || result['isError'] === true || (isShort && READS_AS_FAILURE.test(text))
    ? text
    : undefined;
}
