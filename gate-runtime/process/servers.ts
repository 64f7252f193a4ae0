import { statSync } from 'node:fs';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { AcleError, asAcleError, messageOf } from '../../src/core/errors/errors.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { canonicalJson } from '../../src/core/json/json.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { loadManifest } from '../../src/core/manifest/load.js';
import { refusal, sendFailure } from '../../src/core/mcp/http/incoming.js';
import { follow, isWithinAny } from '../../src/core/platform/paths.js';
import { quote } from '../../src/core/text/text.js';
import { openServed, type Served, type Shared } from './served.js';
import { givenPaths, ServerSettings, serversOf, type Settings } from './settings.js';
import type { WholeGate } from './whole-gate.js';

const DRAIN_POLL_MS = 20;
const RETRY_MS = { first: 1000, longest: 30_000 };

interface Entry {
  readonly served: Served;
  readonly terms: string;
  /** Its requests that have no answer yet. */
  open: number;
}

/** The servers of one gate process. Each route is its own gate, so nothing carries over. */
export class Servers {
  readonly #entries = new Map<string, Entry>();
  /** Those that a reload replaced, until their calls have ended. */
  readonly #retiring = new Map<Entry, Promise<void>>();
  #closed = false;
  /** Only where the servers have names. */
  #whole: WholeGate | undefined;

  constructor(
    private readonly urlsOf: (name: string) => readonly [string, ...string[]],
    private readonly shared: Shared,
  ) {}

  get all(): Served[] {
    return [...this.#entries.values()].map(({ served }) => served);
  }

  /** How many requests and calls a stop would cut off. */
  get unfinished(): number {
    const entries = [...this.#entries.values(), ...this.#retiring.keys()];
    return entries.reduce((sum, entry) => sum + unfinishedIn(entry), 0);
  }

  async open(settings: Settings, acceptsNoPolicy = false): Promise<void> {
    await this.#configureWhole(settings);
    const onDroppedPolicy = acceptsNoPolicy ? 'accept' : this.shared.onDroppedPolicy;
    for (const [name, server] of serversOf(settings)) {
      this.#entries.set(name, await this.#open(name, server, gateFiles(settings), onDroppedPolicy));
    }
  }

  /** One server that is down doesn't keep the others from serving. @throws if all are down */
  async warm(): Promise<void> {
    const { all } = this;
    const failures = await Promise.all(all.map((served) => served.warm()));
    if (failures[0] && failures.every(Boolean)) throw failures[0];
    all.forEach((served, at) => failures[at] && void this.#awaitReturn(served, failures[at]));
  }

  handle(request: IncomingMessage, out: ServerResponse): void {
    if (this.#whole?.answers(request, out)) return;
    const entry = this.#entryFor(request);
    if (entry === undefined) {
      sendFailure(out, refusal(404, 'No server has this route. Each is at /NAME/mcp.'), null);
      return;
    }
    // A subscription, like a GET, stays open for as long as its client likes.
    if (request.method === 'POST' && request.headers['mcp-method'] !== 'subscriptions/listen') {
      entry.open += 1;
      out.once('close', () => (entry.open -= 1));
    }
    entry.served.gate.route?.handle(request, out);
  }

  /** False if a server kept its old terms. The log then says why. */
  async reload(settings: Settings): Promise<boolean> {
    await this.#configureWhole(settings);
    const before = new Map(this.all.map((served) => [served.name, listedTerms(served)]));
    const wanted = new Map(serversOf(settings));
    const isRenaming = [...this.#entries.keys()].some((name) => !wanted.has(name));
    let taken = true;
    for (const [name, server] of wanted) {
      const renewed = await this.#renew(name, server, gateFiles(settings), isRenaming).catch(
        (error: unknown) => {
          const old = this.#entries.get(name)?.served.name;
          const effect = old ? `${old} runs on as it was.` : `${name || 'It'} is not served.`;
          this.shared.log.warn(`${messageOf(error)} ${effect}`);
          return false;
        },
      );
      taken &&= renewed;
    }
    // A server that was renamed stays until its successor runs.
    for (const [name, entry] of taken ? this.#entries : []) {
      if (wanted.has(name)) continue;
      this.#entries.delete(name);
      this.#retire(entry);
    }
    const changed = this.all.filter((served) => before.get(served.name) !== listedTerms(served));
    for (const { gate, signed } of changed)
      gate.route?.announce(signed.manifest.prompts ? ['tools', 'prompts'] : ['tools']);
    if (changed.length > 0 || before.size !== this.#entries.size) this.#whole?.announce();
    return taken;
  }

  /** Settles when nothing is unfinished, or after `limits.drainSeconds`. */
  drain(): Promise<void> {
    return this.#until(() => this.unfinished === 0);
  }

  async close(): Promise<void> {
    this.#closed = true;
    await Promise.all([...this.all.map((served) => served.close()), ...this.#retiring.values()]);
    await this.#whole?.close();
  }

  async #configureWhole(settings: Settings): Promise<void> {
    if (!settings.servers && !settings.combined) return;
    const { WholeGate } = await import('./whole-gate.js');
    this.#whole ??= new WholeGate(this.#entries, this.urlsOf(''), this.shared);
    await this.#whole.configure(settings);
  }

  #entryFor(request: IncomingMessage): Entry | undefined {
    for (const entry of this.#entries.values()) {
      if (this.#entries.size === 1 || entry.served.gate.route?.serves(request)) return entry;
    }
    return undefined;
  }

  async #open(
    name: string,
    settings: ServerSettings,
    files: GateFiles,
    onDroppedPolicy = this.shared.onDroppedPolicy,
  ): Promise<Entry> {
    const loaded = [...this.shared.loaded, ...files.loaded];
    const shared = { ...this.shared, onDroppedPolicy, loaded };
    const served = await openServed(name, settings, this.urlsOf(name), shared);
    try {
      checkHidden(files, settings, served.signed.manifest);
      this.#whole?.checkNames(name, served);
      return { served, terms: termsOf(settings, files, served.signed.manifest), open: 0 };
    } catch (error) {
      await served.close();
      throw error;
    }
  }

  /** With the same settings, manifest and key, a server keeps its instances. Sessions always stay. */
  async #renew(
    name: string,
    settings: ServerSettings,
    files: GateFiles,
    isRenaming: boolean,
  ): Promise<boolean> {
    const old = this.#entries.get(name);
    if (old && old.terms === termsOf(settings, files, old.served.signed.manifest)) {
      const { digest } = await loadManifest(settings.manifest ?? '', this.shared.home);
      const { id: keyId } = await homeKey(this.shared.home, 'gate');
      if (digest === old.served.signed.digest && keyId === old.served.keyId)
        return old.served.reloadPolicy();
    }
    const entry = await this.#open(name, settings, files);
    const { caveats, audit, trust, log, signed } = entry.served;
    let failure: AcleError | undefined;
    try {
      failure = await entry.served.warm();
      // One that works is never replaced by one that doesn't, nor renamed to it.
      if (failure && (old ?? isRenaming)) throw failure;
      audit.append('policy', { ...trust.policy().ref });
    } catch (error) {
      await entry.served.close();
      throw error;
    }
    this.#entries.set(name, entry);
    if (old) entry.served.gate.succeed(old.served.gate);
    if (old) this.#retire(old, this.shared.limits.callSeconds);
    if (failure) void this.#awaitReturn(entry.served, failure);
    for (const caveat of caveats) log.warn(caveat);
    log.info(`${signed.manifest.name} ${signed.manifest.version} runs on its new terms.`);
    return true;
  }

  /** Each call tries the server too. This is so that the log and the metrics say when it is back. */
  async #awaitReturn(served: Served, failure: AcleError): Promise<void> {
    const { name, log } = served;
    const effect = 'The others are served, and it will be once it is back.';
    log.warn(`The server ${name} is down. ${effect} ${failure.message}`, { event: 'server_down' });
    for (let ms = RETRY_MS.first; ; ms = Math.min(2 * ms, RETRY_MS.longest)) {
      await sleep(ms, undefined, { ref: false });
      if (this.#closed || !this.all.includes(served)) return;
      if ((await served.warm().catch(asAcleError)) === undefined) break;
    }
    log.info(`The server ${name} is back.`, { event: 'server_up' });
    this.#whole?.announce();
  }

  /** `openSeconds` is how much longer its tasks and rounds get, if callers can still reach them. */
  #retire(entry: Entry, openSeconds = 0): void {
    const closing = this.#until(() => unfinishedIn(entry) === 0)
      .then(() => this.#until(() => !entry.served.calls.hasOpenCalls, openSeconds))
      .then(() => entry.served.close())
      .catch((error: unknown) => this.shared.log.warn(messageOf(error)))
      .finally(() => this.#retiring.delete(entry));
    this.#retiring.set(entry, closing);
  }

  async #until(done: () => boolean, seconds = this.shared.limits.drainSeconds): Promise<void> {
    const deadline = performance.now() + seconds * 1000;
    while (!done() && !this.#closed && performance.now() < deadline) await sleep(DRAIN_POLL_MS);
  }
}

/** What decides the lists that a caller sees. */
function listedTerms({ signed, trust }: Served): string {
  return signed.digest + trust.policy().ref.digest;
}

/** A call may outlast its request: it is a task, or its caller has left. */
function unfinishedIn({ open, served }: Entry): number {
  return Math.max(open, served.calls.running);
}

/** All that takes a new launch to change, the manifest aside. */
function termsOf(settings: ServerSettings, files: GateFiles, manifest: Manifest): string {
  const own = Object.entries(settings).filter(([key]) => key in ServerSettings.properties);
  const secretsChangedAt = Object.values(settings.secretFiles ?? {}).map(
    (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? null,
  );
  const guarded = withinReach([...files.loaded, ...files.secret], settings, manifest);
  return canonicalJson([Object.fromEntries(own), secretsChangedAt, guarded]);
}

/* A server's manifest may declare a folder that holds the files of the gate, or of another server. */

export interface GateFiles {
  /** No server may change these. */
  readonly loaded: readonly string[];
  /** Nor read these. */
  readonly secret: readonly string[];
}

function gateFiles(settings: Settings): GateFiles {
  const servers = serversOf(settings).map(([, server]) => server);
  const whole = (paths: (string | undefined)[]): string[] =>
    paths.flatMap((path) => (path ? resolve(path) : []));
  const loaded = servers.flatMap(({ policy, serviceCa }) => [policy, serviceCa]);
  const secret = servers.flatMap(({ secretFiles = {} }) => Object.values(secretFiles));
  return {
    loaded: whole([settings.hostPolicy, settings.tls?.cert, ...loaded]),
    secret: whole([settings.tls?.key, ...secret]),
  };
}

/** Those of `files` that lie in a folder that the manifest declares. */
function withinReach(
  files: readonly string[],
  settings: ServerSettings,
  manifest: Manifest,
): string[] {
  if (files.length === 0 || settings.url !== undefined || settings.unconfined) return [];
  const declared = givenPaths(settings, manifest).map((path) => follow(path).real);
  return files.filter((file) => isWithinAny(declared, follow(file).real));
}

function checkHidden({ secret }: GateFiles, settings: ServerSettings, manifest: Manifest): void {
  const [file] = withinReach(secret, settings, manifest);
  if (file === undefined) return;
  const cause = `${manifest.name} could read ${quote(file, 400)}, which holds a secret of the gate.`;
  throw new AcleError('usage', `${cause} Move it out of the paths that the server is given.`);
}
