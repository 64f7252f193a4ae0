import { otherMethod } from '../../src/core/admission/permit.js';
import { type JsonObject, objectOf, own } from '../../src/core/json/json.js';
import type { ListKind } from '../../src/core/manifest/pinned.js';
import { withoutAcleMeta } from '../../src/core/mcp/acle-meta.js';
import type { Answer, Request } from '../../src/core/mcp/message.js';
import { RISK_TABLE } from '../../src/core/policy/boundary.js';
import { callableBy } from '../../src/core/policy/compile.js';
import { checkFeature, FEATURE_LISTS, featureOf } from '../../src/core/policy/features.js';
import { guardModes } from '../../src/core/policy/settings.js';
import { OutputGuard } from '../guards/output.js';
import type { Instance } from '../instances/instance.js';
import type { Pool } from '../instances/pool.js';
import { checkAttempts } from '../instances/violation.js';
import type { RequestContext, ServingOptions } from './context.js';
import type { Relay } from './relay.js';
import type { Tasks } from './tasks.js';

/** How one method is treated. The table of methods explains each value. */
export interface UnleasedRule {
  readonly admits: 'token' | 'signedPrompt';
  readonly guards: 'greeting' | ListKind | 'server' | 'ownTasks';
}

/** The requests that need no lease. They run server code too, so the guards see them. */
export class Requests {
  #warnedOfInstructions = false;

  constructor(
    private readonly options: ServingOptions & { readonly reloads: boolean },
    private readonly pool: Pool,
    private readonly tasks: Tasks,
    private readonly relay: Relay,
  ) {}

  async serve(request: Request, rule: UnleasedRule, context: RequestContext): Promise<Answer> {
    const { policy, signed } = this.options.trust;
    const { principal } = context.caller;
    const emptyList = checkFeature(policy(), signed.manifest, request, principal);
    if (emptyList) return { result: emptyList };
    context.client.checkRoom(request);
    if (featureOf(request) && !own(FEATURE_LISTS, request.method)) {
      const facts = { subject: principal.subject, method: request.method.slice(0, 200) };
      this.options.audit.append('access', { ...facts, ...targetOf(request) });
    }
    return this.#serve(request, rule, context);
  }

  async #serve(
    request: Request,
    { admits, guards }: UnleasedRule,
    context: RequestContext,
  ): Promise<Answer> {
    const instance = context.client.use(await this.pool.obtain(context.poolKey));
    const output = new OutputGuard(this.options.trust.policy());
    instance.uses += 1;
    try {
      // A workload that the provider's policy won't have is not asked anything.
      await instance.appraisal(RISK_TABLE.low.freshness, context.presented.arrivedAt);
      if (admits === 'signedPrompt') await checkPrompt(instance, request);
      if (guards === 'greeting') return { result: this.#greeting(instance, output, context) };
      if (guards === 'tools' || guards === 'prompts' || guards === 'resourceTemplates') {
        return await this.#list(instance, guards, output, context);
      }
      if (this.options.userSecrets && featureOf(request)) {
        (await this.options.userSecrets.of(context.caller.principal))(instance);
      }
      const answer = await this.#forward(instance, request, output, context);
      if (answer.result) context.client.remember(request);
      const ownTasks = guards === 'ownTasks' && answer.result;
      return output.screenAnswer(ownTasks ? { result: this.tasks.own(ownTasks, context) } : answer);
    } finally {
      instance.uses -= 1;
      output.report(this.options, { instance: instance.id, method: request.method });
    }
  }

  #greeting({ greeting }: Instance, output: OutputGuard, { client }: RequestContext): JsonObject {
    const offered = objectOf(greeting.result['capabilities']);
    // Whatever the server says of itself, a reload can change its tools.
    const tools = { ...objectOf(offered['tools']), listChanged: true };
    const mayChange = this.options.reloads && client.hasSession && offered['tools'];
    const result: JsonObject = mayChange
      ? { ...greeting.result, capabilities: { ...offered, tools } }
      : greeting.result;
    const { instructions } = this.options.trust.signed.manifest;
    if ((result['instructions'] ?? undefined) !== instructions && !this.#warnedOfInstructions) {
      this.#warnedOfInstructions = true;
      this.options.log.warn("The server's instructions have changed. Clients get the signed ones.");
    }
    return { ...output.screen({ ...result, instructions: undefined }), instructions };
  }

  async #list(
    instance: Instance,
    kind: ListKind,
    output: OutputGuard,
    context: RequestContext,
  ): Promise<Answer> {
    const policy = this.options.trust.policy();
    const visible = kind === 'tools' ? callableBy(policy, context.caller.principal) : () => true;
    const answer = await instance.catalog(kind).list(visible);
    if (!answer.result) return output.screenAnswer(answer);
    // The entries are the signed ones, which were reviewed; only what surrounds them is scanned.
    const { [kind]: entries, ...rest } = answer.result;
    return { result: { [kind]: entries, ...output.screen(rest) } };
  }

  async #forward(
    instance: Instance,
    request: Request,
    output: OutputGuard,
    context: RequestContext,
  ): Promise<Answer> {
    const { client, exchange } = context;
    const { id, method, params } = request;
    const othersFollow = [...instance.clients].some(
      (c) => c !== client && c.follows(params?.['uri']),
    );
    if (method === 'resources/unsubscribe' && othersFollow) return { result: {} };

    const { egress } = guardModes(this.options.trust.policy(), undefined, 'low');
    // A subscription is open for hours, and is no call whose connections need telling apart.
    const window =
      method === 'subscriptions/listen' ? undefined : instance.egress?.open([], egress);
    try {
      return await instance.request(otherMethod(method), params && withoutAcleMeta(params), {
        id,
        session: client,
        exchange,
        related: (message) =>
          this.relay.related(instance, message, { client, output, emit: exchange.emit }),
      });
    } finally {
      checkAttempts((await window?.close())?.attempts ?? []);
    }
  }
}

async function checkPrompt(instance: Instance, { method, params = {} }: Request): Promise<void> {
  const ref = objectOf(params['ref']);
  if (method !== 'prompts/get' && ref['type'] !== 'ref/prompt') return;
  const { name } = method === 'prompts/get' ? params : ref;
  await instance.catalog('prompts').definitionOf(typeof name === 'string' ? name : '');
}

/** The prompt or resource that a request is about, for the log. A URI's other parts may be secret. */
export function targetOf({ method, params = {} }: Request): { prompt?: string; uri?: string } {
  const { name, uri } = method === 'completion/complete' ? objectOf(params['ref']) : params;
  const feature = featureOf({ method, params });
  if (feature === 'prompts' && typeof name === 'string') return { prompt: name.slice(0, 200) };
  if (feature !== 'resources' || typeof uri !== 'string') return {};
  const [path = ''] = uri.slice(0, 4000).split(/[?#]/, 1);
  return { uri: path.replace(/\/\/[^/]*@/, '//').slice(0, 400) };
}
