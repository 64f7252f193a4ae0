import { dirname } from 'node:path';

import type { InstanceWatch } from '../../../gate-runtime/instances/watch.js';
import type { Served } from '../../../gate-runtime/process/served.js';
import { Programs } from '../../../gate-runtime/sandbox/programs.js';
import { messageOf } from '../../core/errors/errors.js';
import type { Log } from '../../core/errors/log.js';
import type { Need } from '../../core/errors/need.js';
import { type JsonObject, objectOf, own, textOf } from '../../core/json/json.js';
import { operationOf } from '../../core/manifest/format.js';
import { loadManifest } from '../../core/manifest/load.js';
import { META_DENIAL, withNote } from '../../core/mcp/acle-meta.js';
import type { Conversation } from '../../core/mcp/conversation.js';
import type { Answer } from '../../core/mcp/message.js';
import { sessionProfile } from '../../core/mcp/revision.js';
import { isFolder, statOf } from '../../core/platform/disk.js';
import { Mutex } from '../../core/platform/mutex.js';
import { follow, isWithin, isWithinAny } from '../../core/platform/paths.js';
import { Home } from '../../core/storage/home.js';
import { shellWord } from '../../core/text/text.js';
import { textsIn } from './call-arguments.js';
import { Consent } from './consent.js';
import { declarationsForLaunch, signedForLaunch, startedAs } from './launch.js';
import { LiveGrants } from './live-grants.js';
import { readRecord } from './need-record.js';
import { NeedWatch, type WatchOptions } from './need-watch.js';
import { pathIn, whyWithheld } from './path-needs.js';
import type { Route } from './route.js';
import { hasCredential } from './server.js';

const CHANGES =
  /write|edit|save|create|update|delete|remove|move|rename|append|insert|commit|patch/i;
const MAX_ARGUMENTS = 100;

/** One run of a wrapped entry: it asks the client's user for what the server turns out to need. */
export class WrappedSession {
  readonly #preparing = new Mutex();

  /**
   * Undefined unless `acle wrap` drafted the manifest. One that an author signed is a contract.
   * @param command is empty for a remote server
   */
  static async open(
    route: Route,
    command: readonly string[],
    log: Log,
  ): Promise<WrappedSession | undefined> {
    const home = await Home.open();
    const { manifest: stored } = await loadManifest(route.manifest, home);
    const isDrafted = stored.name.startsWith('local.wrap/') && isWithin(home.root, route.manifest);
    if (!isDrafted) return undefined;
    const isLocal = command.length > 0;
    const launched = isLocal
      ? { ...stored, server: declarationsForLaunch(route, stored, command, home) }
      : stored;
    const path = await signedForLaunch(launched, stored, route, home);
    const grants = new LiveGrants(route, command, home, launched);
    const consent = new Consent(await readRecord(home, stored.name), grants, home, log);
    return new WrappedSession(path, consent, grants, {
      home,
      log,
      isConfined: isLocal && !route.unconfined,
      hasCredential: hasCredential(startedAs(route, stored, command)),
      canTrace: new Programs(grants.granted.writes ?? []).find('strace') !== undefined,
    });
  }

  private constructor(
    /** The signed manifest to start the gate with. */
    readonly manifestPath: string,
    readonly consent: Consent,
    private readonly grants: LiveGrants,
    private readonly options: WatchOptions & { readonly isConfined: boolean; readonly log: Log },
  ) {}

  readonly newWatch = (): InstanceWatch => new NeedWatch(this.consent, this.grants, this.options);

  /** The conversation with the client, with acle's questions added. */
  around(inner: Conversation<unknown>, regrant: Served['regrant']): Conversation<unknown> {
    const { questions } = this.consent;
    this.grants.regrant = regrant;
    return {
      answer: (request, exchange, context) => {
        const { method, params = {} } = request;
        if (method === 'initialize') questions.capabilities = sessionProfile(params).capabilities;
        if (method !== 'tools/call') return inner.answer(request, exchange, context);
        return questions.during(params, exchange, async () => {
          if (this.options.isConfined) await this.#prepare(params);
          const send = (): Promise<Answer> => {
            exchange.onCancel(() => undefined);
            return inner.answer(request, exchange, context);
          };
          return this.#withAdvice(await this.#pastRestarts(send), params);
        });
      },
      accept: async (message, context) => {
        if (message.kind === 'response' && questions.take(message)) return;
        const isAboutRoots =
          'method' in message && message.method.startsWith('notifications/roots/');
        if (isAboutRoots) questions.forgetRoots();
        await inner.accept(message, context);
      },
      close: () => {
        questions.close();
        return inner.close();
      },
    };
  }

  /** Asks about the paths in a call's arguments. After a no, the sandbox still has the last word. */
  async #prepare(params: JsonObject): Promise<void> {
    const { consent, grants, options } = this;
    await grants.catchUp().catch((error: unknown) => options.log.warn(messageOf(error)));
    if (!consent.questions.canAsk) return;
    if ((await this.#shownIn(params)).length > 0) {
      // Calls sent together take turns, so that each one's question follows from the answers so far.
      await this.#preparing.run(async () => {
        for (const need of await this.#shownIn(params)) await consent.ask([need], 'named');
      });
      await this.#preparing.idle();
    }
    await grants.handedOver();
  }

  /** A yes for one call may stop the instance that another was about to reach, and never did. */
  async #pastRestarts(send: () => Promise<Answer>): Promise<Answer> {
    const { relaunches } = this.grants;
    const answer = await send();
    const { code, ran } = denialIn(answer);
    if (code !== 'unreachable' || ran !== false || this.grants.relaunches === relaunches)
      return answer;
    await this.grants.handedOver();
    return this.#pastRestarts(send);
  }

  async #shownIn(params: JsonObject): Promise<Need[]> {
    const tool = textOf(params, 'name') ?? '';
    const profile = own(this.grants.manifest.tools, tool);
    if (profile === undefined) return [];
    const mayWrite = operationOf(profile) !== 'read';
    const needs = textsIn(params['arguments'])
      .slice(0, MAX_ARGUMENTS)
      .filter((text) => /^(\/|~\/|\.\.?\/|file:)/.test(text))
      .flatMap((text) => pathIn(text, process.cwd()) ?? [])
      .flatMap((path): Need[] => {
        const flag = mayWrite && CHANGES.test(tool) ? '--write' : '--read';
        if (statOf(path)) return [{ flag, value: path }];
        const isNew = flag === '--write' && isFolder(dirname(path));
        return isNew ? [{ flag, value: dirname(path) }] : [];
      })
      .filter((need) => !this.consent.isMet(need));
    if (needs.length === 0) return [];
    const projects = await this.consent.projects();
    const offered = needs.filter(
      (need) =>
        isWithinAny(projects, follow(need.value).real) &&
        whyWithheld(need, this.options.home) === undefined,
    );
    return this.consent.gathered(offered, projects);
  }

  /** A refused call has no result that a receipt covers, so its advice can be added here. */
  #withAdvice(answer: Answer, params: JsonObject): Answer {
    const { code, ran } = denialIn(answer);
    const { entry, laterTools } = this.consent.record;
    const isLater =
      code === 'tool_undeclared' && laterTools.some((it) => it['name'] === params['name']);
    if (ran !== false || !(isLater || code === 'tool_drifted' || code === 'workload_mismatch'))
      return answer;
    const command = `acle wrap --server ${shellWord(entry)} --refresh`;
    return withNote(
      answer,
      `To review and accept the server as it is now, the user runs "${command}" and restarts it.`,
    );
  }
}

function denialIn({ result }: Answer): JsonObject {
  return objectOf(objectOf(result?.['_meta'])[META_DENIAL]);
}
