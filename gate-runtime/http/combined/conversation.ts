import { AcleError } from '../../../src/core/errors/errors.js';
import {
  isArray,
  type Json,
  type JsonObject,
  objectOf,
  own,
  textOf,
} from '../../../src/core/json/json.js';
import { LEASE_METHOD, ownRequest } from '../../../src/core/mcp/acle-meta.js';
import { type Channel, type Conversation, Exchange } from '../../../src/core/mcp/conversation.js';
import {
  type Answer,
  INVALID_PARAMS,
  METHOD_NOT_FOUND,
  notification,
  type Notification,
  type Request,
  type Response,
  RpcError,
} from '../../../src/core/mcp/message.js';
import {
  type ClientProfile,
  keptProfile,
  META_SERVER,
  paramsFor,
  sessionProfile,
  STATELESS_REVISION,
  statelessProfile,
} from '../../../src/core/mcp/revision.js';
import { noSuchTask } from '../../../src/core/mcp/spanning.js';
import { VERSION } from '../../../src/core/platform/package.js';
import { quote } from '../../../src/core/text/text.js';
import { noCommonRevision } from '../../instances/handshake.js';
import type { Arrival } from '../conversation.js';
import { Links } from './links.js';
import { combinedName, findNamed, type Members, type NamedKind } from './names.js';

/** How long a list waits for one server. A session is told if that server answers later. */
const PATIENCE_MS = 10_000;
const MAX_PAGES = 100;
const RESOURCE_NOT_FOUND = -32002;

/** Each list's member in its result, and the capability of a server that has it. */
const LISTS: Readonly<Record<string, readonly [string, string]>> = {
  'tools/list': ['tools', 'tools'],
  'prompts/list': ['prompts', 'prompts'],
  'resources/list': ['resources', 'resources'],
  'resources/templates/list': ['resourceTemplates', 'resources'],
};

/** A request on its way to the servers. */
interface Asking {
  readonly request: Request;
  readonly exchange: Exchange;
  readonly arrival: Arrival;
  readonly stateless: ClientProfile | undefined;
}

/** One session at the combined endpoint, or one request outside any. It only chooses the server. */
export class CombinedConversation implements Conversation<Arrival> {
  readonly #links: Links;

  constructor(
    private readonly members: Members,
    private readonly channel: Channel | undefined,
    revision: string | undefined,
  ) {
    this.#links = new Links(members, channel, revision);
  }

  async answer(request: Request, exchange: Exchange, arrival: Arrival): Promise<Answer> {
    const { method, params = {} } = request;
    const stateless = statelessProfile(params);
    const asking = { request, exchange, arrival, stateless };
    if (method === 'tools/call') return this.#toNamed('tools', params, asking);
    if (stateless) this.#checkEra(stateless);
    if (method === (stateless ? 'server/discover' : 'initialize')) return this.#greet(asking);
    if (own(LISTS, method)) return this.#list(asking);
    switch (method) {
      case 'ping':
        return { result: stateless ? { resultType: 'complete' } : {} };
      case 'logging/setLevel':
        await this.#fromEach('logging', asking, (send) => send(request));
        return { result: {} };
      case 'prompts/get':
        return this.#toNamed('prompts', params, asking);
      case 'completion/complete': {
        const ref = objectOf(params['ref']);
        if (ref['type'] !== 'ref/prompt') return this.#toResource(ref['uri'], asking);
        return this.#toNamed('prompts', ref, asking, (named) => ({ ...params, ref: named }));
      }
      case 'resources/read':
      case 'resources/subscribe':
      case 'resources/unsubscribe':
        return this.#toResource(params['uri'], asking);
      case 'tasks/get':
      case 'tasks/result':
      case 'tasks/update':
      case 'tasks/cancel':
        return this.#toTask(asking);
      default: {
        const advice = method === LEASE_METHOD ? 'Run "acle join".' : "Use the server's own URL.";
        const message = `The combined endpoint has no method ${quote(method)}. ${advice}`;
        throw new RpcError(METHOD_NOT_FOUND, message, { code: 'method_refused', ran: false });
      }
    }
  }

  accept(message: Notification | Response): Promise<void> {
    return this.#links.accept(message);
  }

  close(): Promise<void> {
    return this.#links.close();
  }

  /** A client that is refused the stateless era tries the other, in which it sees those servers. */
  #checkEra(profile: ClientProfile): void {
    for (const [server, { served }] of this.members) {
      if (served.gate.manifest.manifest.revisions?.includes(STATELESS_REVISION) ?? true) continue;
      throw noCommonRevision(profile, `the manifest of ${server} names only older ones`);
    }
  }

  /** It comes from the manifests, so no server is launched or waited for. */
  #greet({ request, stateless }: Asking): Answer {
    const texts = [...this.members].flatMap(([server, { served }]) => {
      const { instructions } = served.gate.manifest.manifest;
      return instructions ? `For the tools named ${server}__*:\n${instructions}` : [];
    });
    const [instructions, serverInfo] = [
      texts.join('\n\n') || undefined,
      { name: 'acle', version: VERSION },
    ];
    if (stateless) {
      const capabilities = { tools: {}, prompts: {}, resources: {}, completions: {} };
      const _meta = { [META_SERVER]: serverInfo };
      const supportedVersions = [STATELESS_REVISION];
      return { result: { ...UNCACHED, supportedVersions, capabilities, instructions, _meta } };
    }
    const profile = (this.#links.profile = keptProfile(sessionProfile(request.params)));
    const changing = { listChanged: true };
    const capabilities = {
      tools: changing,
      prompts: changing,
      resources: { ...changing, subscribe: true },
      completions: {},
      logging: {},
    };
    return {
      result: { protocolVersion: profile.revision, capabilities, serverInfo, instructions },
    };
  }

  #toNamed(
    kind: NamedKind,
    named: JsonObject,
    { request, exchange, arrival }: Asking,
    toParams = (renamed: JsonObject): JsonObject => renamed,
  ): Promise<Answer> {
    const found = findNamed(this.members, kind, named['name']);
    if (found === undefined) {
      const cause = `No server's ${kind} include ${quote(textOf(named, 'name') ?? '')}.`;
      const advice = `Names here are SERVER__NAME, as ${kind}/list gives them.`;
      throw new AcleError('tool_undeclared', `${cause} ${advice}`, { ran: false });
    }
    const params = toParams({ ...named, name: found.name });
    return this.#links.ask(found.server, { ...request, params }, exchange, arrival);
  }

  /** Only the gate that holds a task knows its id, and the others refuse it without asking their server. */
  async #toTask({ request, exchange, arrival }: Asking): Promise<Answer> {
    for (const server of [...this.members.keys()]) {
      try {
        return await this.#links.ask(server, request, exchange, arrival);
      } catch (error) {
        if (!(error instanceof RpcError)) throw error;
      }
    }
    throw noSuchTask(request);
  }

  /** To the server that lists it now, or else to the one whose signed template it fits. */
  async #toResource(uri: Json | undefined, asking: Asking): Promise<Answer> {
    if (typeof uri !== 'string') throw new RpcError(INVALID_PARAMS, 'The request names no URI.');
    const lists = await this.#entries('resources/list', asking);
    let owners = lists
      .filter(([, all]) => all.some((it) => it['uri'] === uri))
      .map(([server]) => server);
    if (owners.length === 0) {
      owners = [...this.members].flatMap(([server, { served }]) => {
        const templates = Object.keys(served.gate.manifest.manifest.resourceTemplates ?? {});
        return templates.some((template) => fits(template, uri)) ? server : [];
      });
    }
    const [owner, other] = owners;
    if (owner === undefined)
      throw new RpcError(RESOURCE_NOT_FOUND, `No server lists ${quote(uri)}.`);
    if (other !== undefined) {
      const cause = `Both ${owner} and ${other} list ${quote(uri)}.`;
      const advice = `Ask at the URL of the one that you mean, such as /${owner}/mcp.`;
      throw new AcleError('out_of_bounds', `${cause} ${advice}`, { ran: false });
    }
    return this.#links.ask(owner, asking.request, asking.exchange, asking.arrival);
  }

  async #list(asking: Asking): Promise<Answer> {
    const { method } = asking.request;
    const [kind = ''] = own(LISTS, method) ?? [];
    const isNamed = kind === 'tools' || kind === 'prompts';
    const entries = (await this.#entries(method, asking)).flatMap(([server, all]) =>
      isNamed
        ? all.map((it) => ({ ...it, name: combinedName(server, textOf(it, 'name') ?? '') }))
        : all,
    );
    return { result: { [kind]: entries, ...(asking.stateless && UNCACHED) } };
  }

  /** Every page of each server's list. */
  #entries(method: string, asking: Asking): Promise<[string, JsonObject[]][]> {
    const [kind = '', capability = ''] = own(LISTS, method) ?? [];
    return this.#fromEach(capability, asking, async (send) => {
      const entries: JsonObject[][] = [];
      let cursor: string | undefined;
      do {
        const { result = {} } = await send(requestFor(asking, method, { cursor }));
        entries.push(isArray(result[kind]) ? result[kind].map(objectOf) : []);
        cursor = textOf(result, 'nextCursor');
      } while (cursor !== undefined && entries.length < MAX_PAGES);
      return entries.flat();
    });
  }

  /**
   * Asks the servers that have a capability, side by side. The others are not asked, since even an
   * error would mark the agent. One that fails or is slow is left out, and its gate logs why.
   */
  async #fromEach<T>(
    capability: string,
    asking: Asking,
    ask: (send: (request: Request) => Promise<Answer>) => Promise<T>,
  ): Promise<[string, T][]> {
    const { exchange, arrival, stateless } = asking;
    const open: Exchange[] = [];
    exchange.onCancel(() => open.forEach((it) => it.cancel()));
    const {
      revision: protocolVersion,
      capabilities,
      info: clientInfo,
    } = this.#links.profile ?? sessionProfile({});
    const greeting = stateless
      ? requestFor(asking, 'server/discover')
      : ownRequest('initialize', { protocolVersion, capabilities, clientInfo });
    const servers = [...this.members.keys()];
    const found = new Map<string, T>();
    let isLate = false;
    const asked = servers.map(async (server) => {
      const own = new Exchange(exchange.emit);
      open.push(own);
      const send = (request: Request): Promise<Answer> =>
        this.#links.ask(server, request, own, arrival);
      if (objectOf((await send(greeting)).result?.['capabilities'])[capability] === undefined)
        return;
      found.set(server, await ask(send));
      if (isLate && capability !== 'logging')
        this.channel?.send(notification(`notifications/${capability}/list_changed`));
    });
    let timer: NodeJS.Timeout | undefined;
    await Promise.race([
      Promise.allSettled(asked),
      new Promise((end) => (timer = setTimeout(end, PATIENCE_MS))),
    ]);
    clearTimeout(timer);
    isLate = true;
    return [...found].sort(([a], [b]) => servers.indexOf(a) - servers.indexOf(b));
  }
}

const UNCACHED = { resultType: 'complete', ttlMs: 0, cacheScope: 'private' };

function requestFor({ stateless }: Asking, method: string, params: JsonObject = {}): Request {
  return ownRequest(method, stateless ? paramsFor(stateless, params) : params);
}

/** Whether a URI has an RFC 6570 template's fixed parts, in their order. */
function fits(template: string, uri: string): boolean {
  const [first = '', ...rest] = template.split(/\{[^}]*\}/);
  let at = uri.startsWith(first) ? first.length : -1;
  for (const part of rest) {
    const found = at < 0 ? -1 : uri.indexOf(part, at);
    at = found < 0 ? -1 : found + part.length;
  }
  return at >= 0 && uri.endsWith(rest.at(-1) ?? first);
}
