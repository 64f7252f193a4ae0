import { AcleError } from '../errors/errors.js';
import { isArray } from '../json/json.js';
import type { Exchange, Outlet } from '../mcp/conversation.js';
import type { Answer, Request } from '../mcp/message.js';
import type { Clock } from '../platform/clock.js';
import type { Policy } from '../policy/policy.js';
import { printable, quote, shellWord } from '../text/text.js';
import { agentName } from './agent.js';
import { describeLabel, type Mark, Marks, type MarkStore, UNTRUSTED } from './marks.js';
import { type Act, type Closed, closing } from './rules.js';

/** The agent chooses nothing that these send, and their answers are signed or empty. */
const WITHOUT_TEXT =
  /^(initialize|server\/discover|ping|logging\/setLevel|(tools|prompts|resources\/templates)\/list|tasks\/.*|acle\/.*)$/;
/** The agent chooses nothing that these send. */
const WITHOUT_ARGUMENTS = /^(resources\/(list|unsubscribe)|subscriptions\/listen)$/;
const QUIET_MESSAGE =
  /^(.*list_changed|notifications\/(cancelled|subscriptions\/.*|acle\/.*)|roots\/list)$/;
const MOST_WAITING = 100;
const SOURCES_SHOWN = 3;

export interface FlowOptions {
  readonly store: MarkStore;
  readonly clock: Clock;
  readonly policy: () => Policy;
  readonly server: () => string;
}

/** What a person must say yes to before an act goes ahead. */
export interface FlowQuestion {
  /** The rule, and the earlier calls that brought it into force. */
  readonly rule: string;
  /** Whether a yes may hold for all of this server. */
  readonly mayExtend: boolean;
  /** The time of the newest mark that another server has set. */
  readonly othersAt: number;
}

/** Marks an agent with what one server sends it, and holds its acts there to a policy's `flows`. */
export class FlowGuard {
  constructor(private readonly options: FlowOptions) {}

  marksOf(agent: string): Promise<Marks> {
    return Marks.of(this.options.store, agent);
  }

  /** Gives the question that the act needs, if any. @throws `data_flow_violation` if it is denied */
  check(marks: Marks, act: Act): FlowQuestion | undefined {
    const { policy, clock, server } = this.options;
    const { document, cite } = policy();
    const closed = closing(document.flows ?? [], marks.all, act, clock());
    const first = closed.find(({ flow }) => flow.else !== 'ask') ?? closed[0];
    if (first === undefined) return undefined;
    const rule = cite(`/flows/${first.index}`);
    if (first.flow.else !== 'ask') {
      const clear = `acle flow clear --agent ${shellWord(agentName(marks.agent))}`;
      throw violation(
        act,
        first,
        rule,
        `Start a new conversation, and have a person run: ${printable(clear)}`,
      );
    }
    const own = marks.all.filter((it) => it.server === server());
    return {
      rule: `${rule}, since this agent has read ${sourcesOf(first.marks)}`.slice(0, 1500),
      mayExtend: !own.some(({ label }) => label === UNTRUSTED) && !act.labels.includes(UNTRUSTED),
      othersAt: marks.all.find((it) => !own.includes(it))?.at ?? 0,
    };
  }

  /** @param marks as just read, if they were */
  async mark(
    agent: string,
    { labels, by }: Pick<Act, 'labels' | 'by'>,
    marks?: Marks,
  ): Promise<void> {
    if (labels.length === 0) return;
    const { server, clock } = this.options;
    await (marks ?? (await this.marksOf(agent))).add(labels, server(), by, clock);
  }

  /**
   * Serves a request that is no call. A resource's address can carry data out as an argument can,
   * and its answer can hold whatever any of the server's tools could.
   */
  async around(
    agent: string,
    { method }: Request,
    act: Act,
    ask: (question: FlowQuestion) => Promise<void>,
    [exchange, serve]: readonly [Exchange, (exchange: Exchange) => Promise<Answer>],
  ): Promise<Answer> {
    if (WITHOUT_TEXT.test(method)) return serve(exchange);
    const question = WITHOUT_ARGUMENTS.test(method)
      ? undefined
      : this.check(await this.marksOf(agent), act);
    if (question) await ask(question);
    const answer = await serve(
      exchange.through(this.marking(exchange.emit, agent, () => act.labels)),
    );
    if (holdsText(method, answer)) await this.mark(agent, act);
    return answer;
  }

  /** Passes a server's messages on in order, each once it has marked the agent. */
  marking(send: Outlet, agent: string, labels: () => readonly string[]): Outlet {
    let [last, waiting] = [Promise.resolve(), 0];
    return (message) => {
      const act = {
        labels: QUIET_MESSAGE.test(message.method) ? [] : labels(),
        by: message.method.slice(0, 100),
      };
      if (waiting === 0 && act.labels.length === 0) send(message);
      else if (waiting < MOST_WAITING || act.labels.length === 0) {
        waiting += 1;
        last = last
          .then(() => this.mark(agent, act))
          .then(() => send(message))
          // What can't be marked is withheld.
          .catch(() => undefined)
          .finally(() => (waiting -= 1));
      }
    };
  }
}

/** Clients list resources as they start, and many servers have none. */
function holdsText(method: string, { result, error }: Answer): boolean {
  if (method !== 'resources/list') return error !== undefined || Object.keys(result).length > 0;
  const { resources } = result ?? {};
  return isArray(resources) && resources.length > 0;
}

export function violation(
  { by }: Pick<Act, 'by'>,
  { endpoint, marks }: Closed,
  rule: string,
  advice: string,
): AcleError {
  const cause = `${quote(by)} can send to ${endpoint}, and this agent has read ${sourcesOf(marks)}.`;
  return new AcleError('data_flow_violation', `${cause} Rule: ${rule}. ${advice}`, {
    rule,
    ran: false,
  });
}

function sourcesOf(marks: readonly Mark[]): string {
  const labels = [...new Set(marks.map(({ label }) => label))];
  const through = (label: string): string =>
    marks
      .filter((it) => it.label === label)
      .slice(0, SOURCES_SHOWN)
      .map(({ by, server }) => `${quote(by)} of ${server}`)
      .join(', ');
  return printable(
    labels.map((it) => `${describeLabel(it)} through ${through(it)}`).join('; and '),
  );
}
