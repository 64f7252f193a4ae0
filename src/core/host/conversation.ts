import { AcleError } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import type { Principal } from '../identity/access-token.js';
import { isArray, type JsonObject, objectOf, own } from '../json/json.js';
import { type ListKind, listKindOf, LISTS, signedForm } from '../manifest/pinned.js';
import { APPROVAL_PENDING, LEASE_METHOD, META_DENIAL, withoutAcleMeta } from '../mcp/acle-meta.js';
import {
  type Channel,
  type Conversation,
  type Exchange,
  type Outlet,
} from '../mcp/conversation.js';
import {
  type Answer,
  METHOD_NOT_FOUND,
  type Notification,
  type Request,
  type Response,
  RpcError,
} from '../mcp/message.js';
import { keptProfile, sessionProfile, statedRevision, statelessProfile } from '../mcp/revision.js';
import { isNextRound } from '../mcp/spanning.js';
import { callableBy } from '../policy/compile.js';
import { checkFeature } from '../policy/features.js';
import { quote } from '../text/text.js';
import type { GateLink } from './connection.js';
import { ApprovalRounds, canElicit, Elicitations, InputRequired } from './elicited-approval.js';
import type { Confirm, Confirmation, Said } from './confirmation.js';
import type { Caller, Host } from './host.js';
import type { HostTerms } from './terms.js';

/**
 * A gate's list, held to the manifest that this Host accepted, and without the tools that its
 * policy denies. `complete` is false if the gate listed something that the manifest does not have.
 */
function signedList(
  kind: ListKind,
  result: JsonObject,
  revision: string,
  { signed, policy }: HostTerms,
  principal: Principal,
): { result: JsonObject; complete: boolean } {
  const listed = isArray(result[kind]) ? result[kind].map(objectOf) : [];
  const known = listed.flatMap((live) => {
    const name = live[LISTS[kind].key];
    if (typeof name !== 'string') return [];
    const pinned = own(signed.manifest[kind], name);
    const form = pinned && signedForm(pinned, live, revision);
    return form ? [{ name, form }] : [];
  });
  const mayCall = callableBy(policy, principal);
  const shown = known.filter(({ name }) => kind !== 'tools' || mayCall(name));
  const entries = shown.map(({ form }) => form);
  return { result: { ...result, [kind]: entries }, complete: known.length === listed.length };
}

const ABOUT_A_TASK = ['tasks/get', 'tasks/result', 'tasks/update', 'tasks/cancel'];

/** What the conversations of one Host share. A stateless client has a new one for each request. */
export interface Front {
  readonly host: Host;
  /** A model reads a tool's error, and most clients show it no other kind. */
  readonly denials: 'as-tool-errors' | 'as-errors';
  readonly log: Log;
  readonly rounds: ApprovalRounds;
}

export function openFront(host: Host, denials: Front['denials'], log: Log): Front {
  return { host, denials, log, rounds: new ApprovalRounds() };
}

/** A plain MCP server to one client, which does the Host's work on each of its calls. */
export class HostConversation implements Conversation<unknown> {
  readonly #link: GateLink;
  readonly #elicitations = new Elicitations();
  #capabilities: JsonObject = {};
  /** A request sent straight after `initialize` waits for the session that it opens. */
  #greeting: Promise<unknown> | undefined;

  constructor(
    private readonly front: Front,
    channel: Channel | undefined,
    revision?: string,
  ) {
    this.#link = front.host.link(revision, channel && this.#filtered(this.#marking(channel.send)));
  }

  answer(request: Request, exchange: Exchange): Promise<Answer> {
    const relay = (): Promise<Answer> => this.relay(request, exchange, undefined);
    const answer = this.#greeting?.then(relay) ?? relay();
    if (request.method === 'initialize') this.#greeting = answer.catch(() => undefined);
    return answer;
  }

  async relay(request: Request, theirs: Exchange, within: Caller['within']): Promise<Answer> {
    const { method, params = {} } = request;
    const exchange = theirs.through(this.#filtered(theirs.emit));
    try {
      if (method === 'tools/call') return await this.#call(request, exchange, within);
      if (!ABOUT_A_TASK.includes(method)) return await this.#other(request, exchange);
      return await this.front.host.calls.askOfTask(request, this.#link, exchange);
    } catch (error) {
      if (error instanceof InputRequired) return { result: error.result };
      if (!(error instanceof AcleError) || error.code === 'cancelled') throw error;
      const tool = params['name'];
      this.front.log.warn(
        `${quote(typeof tool === 'string' ? tool : method)} failed: ${error.code}.`,
      );
      const isResult = method === 'tasks/result' || (method === 'tools/call' && !params['task']);
      if (isResult && this.front.denials === 'as-tool-errors') return toolError(error, params);
      throw error;
    }
  }

  async accept(message: Notification | Response): Promise<void> {
    if (message.kind === 'response' && this.#elicitations.take(message)) return;
    await this.#link.send(message);
  }

  close(): Promise<void> {
    return this.#link.close();
  }

  async #call(sent: Request, exchange: Exchange, within: Caller['within']): Promise<Answer> {
    const { request, confirm } = this.#withAnswer(sent, exchange);
    const caller = { link: this.#link, exchange, confirm, within, followsUp: true } as const;
    return (await this.front.host.call(request, caller)).answer;
  }

  async #other(sent: Request, exchange: Exchange): Promise<Answer> {
    const { host } = this.front;
    const { flows } = host;
    if (flows === undefined) return this.#forward(sent, exchange);
    const { request, confirm } = this.#withAnswer(sent, exchange);
    const serve = (through: Exchange): Promise<Answer> => this.#forward(request, through);
    return (await flows).around(request, await host.principal(), confirm, [exchange, serve]);
  }

  /** The way to ask about a request. One that is the next round of a question brings its answer. */
  #withAnswer(request: Request, exchange: Exchange): { request: Request; confirm: Confirm } {
    const { params = {} } = request;
    const said = isNextRound(params) ? this.front.rounds.take(params) : undefined;
    if (said === undefined) {
      return { request, confirm: (question) => this.#confirm(question, params, exchange) };
    }
    const bare = { ...params, requestState: undefined, inputResponses: undefined };
    return { request: { ...request, params: bare }, confirm: () => Promise.resolve(said) };
  }

  #marking(send: Outlet): Outlet {
    const { host } = this.front;
    let outlet: Promise<Outlet> | undefined;
    return (message) => {
      outlet ??= host.flows?.then(async (flows) => flows.marking(send, await host.principal()));
      if (outlet === undefined) send(message);
      else outlet.then((it) => it(message)).catch(() => (outlet = undefined));
    };
  }

  /** Undefined if the client can't show a form. */
  async #confirm(
    question: Confirmation,
    params: JsonObject,
    exchange: Exchange,
  ): Promise<Said | undefined> {
    const stateless = statelessProfile(params);
    if (!canElicit(stateless?.capabilities ?? this.#capabilities)) return undefined;
    if (stateless) throw this.front.rounds.ask(question, params);
    return this.#elicitations.ask(question, exchange);
  }

  async #forward(request: Request, exchange: Exchange): Promise<Answer> {
    const { host } = this.front;
    const { method } = request;
    if (method === LEASE_METHOD) throw new RpcError(METHOD_NOT_FOUND, 'acle gets leases itself.');
    const { policy, signed } = host.terms;
    const emptyList =
      policy.document.rules &&
      checkFeature(policy, signed.manifest, request, await host.principal());
    if (emptyList) return { result: emptyList };
    const params = request.params && withoutAcleMeta(request.params);
    const answer = await this.#link.request({ ...request, params }, exchange);
    const kind = listKindOf(method);
    if (!answer.result) return answer;
    if (method === 'initialize')
      this.#capabilities = keptProfile(sessionProfile(params)).capabilities;
    if (method === 'initialize' || method === 'server/discover') {
      return {
        result: { ...answer.result, instructions: host.terms.signed.manifest.instructions },
      };
    }
    if (kind === undefined) return answer;
    const revision = statedRevision(params) ?? this.#link.revision ?? '';
    const principal = await host.principal();
    const listed = signedList(kind, answer.result, revision, host.terms, principal);
    if (listed.complete) return { result: listed.result };
    await host.reloadTerms();
    return { result: signedList(kind, answer.result, revision, host.terms, principal).result };
  }

  #filtered(send: Outlet): Outlet {
    return (message) => {
      const { method, params = {} } = message;
      if (method === APPROVAL_PENDING) {
        this.front.log.info('A call waits for approval. Run "acle approve" to see it.');
      } else if (method.startsWith('notifications/tasks')) {
        send({ ...message, params: this.front.host.calls.taskNotified(params, this.#link) });
      } else {
        send(message);
      }
    };
  }
}

export function toolError({ code, message, details }: AcleError, params: JsonObject): Answer {
  const ran = details.ran === true;
  const what = ran
    ? 'acle failed this call after it reached the tool'
    : 'acle refused this call, so the tool did not run';
  const result = {
    resultType: statedRevision(params) === undefined ? undefined : 'complete',
    content: [{ type: 'text', text: `${what} (${code}). ${message}` }],
    isError: true,
    _meta: { [META_DENIAL]: { ...details, code, ran } },
  };
  return { result };
}
