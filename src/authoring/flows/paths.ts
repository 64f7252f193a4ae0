import { UNTRUSTED } from '../../core/flows/marks.js';
import { type Act, ANYWHERE, closing } from '../../core/flows/rules.js';
import type { Flow } from '../../core/policy/format.js';
import { PRIVATE, type Suggestion } from './suggest.js';

/** The one rule of `acle wrap --flows`, and the one that a report proposes. */
export const ASKING_RULE =
  "{ after: { data: '*', untrusted: true }, only: [], else: ask, except: reads }";

/** One of the servers that an agent can use. */
export interface Party {
  readonly name: string;
  /** What it marks an agent with. */
  readonly labels: readonly string[];
  /** What it probably should, and doesn't on every call. */
  readonly unmarked: readonly Suggestion[];
  readonly acts: readonly Pick<Act, 'by' | 'isRead' | 'reach'>[];
  /** Each policy that holds its calls. */
  readonly policies: readonly { flows: readonly Flow[]; cite(pointer: string): string }[];
}

/** How private data could get out, once a stranger's text has misled the agent. */
export type Path = {
  readonly private: string;
  readonly untrusted: string;
  readonly through: string;
  /** Those that could send. If the path is open, those that no rule holds. */
  readonly tools: string[];
  readonly endpoints: string[];
  readonly open: boolean;
  /** The rule that closes it. */
  readonly rule?: string;
};

export function pathsAmong(parties: readonly Party[]): Path[] {
  const having = (isWanted: (label: string) => boolean): Party[] =>
    parties.filter(({ labels, unmarked }) =>
      [...labels, ...unmarked.map(({ label }) => label)].some(isWanted),
    );
  const [holders, strangers] = [having(isData), having((it) => it === UNTRUSTED)];
  return parties
    .filter(({ acts }) => acts.some(canSend))
    .flatMap((sender) =>
      holders.flatMap((holder) => strangers.map((it) => pathOf(holder, it, sender))),
    );
}

export function isData(label: string): boolean {
  return label !== UNTRUSTED;
}

/** A stranger can't see what is read from a named service. */
function canSend({ isRead, reach }: Party['acts'][number]): boolean {
  return reach.length > 0 && (!isRead || reach.some(isWild));
}

function isWild(endpoint: string): boolean {
  return endpoint === ANYWHERE || endpoint.includes('*');
}

function pathOf(holder: Party, stranger: Party, sender: Party): Path {
  // Each class of data must be held, since an agent may have read that one alone.
  const classes = holder.labels.filter(isData).map((label) => [label]);
  if (holder.unmarked.some(({ label }) => label === PRIVATE)) classes.push([]);
  const misled = stranger.unmarked.some(({ label }) => label === UNTRUSTED) ? [] : [UNTRUSTED];
  const rulesFor = (act: Party['acts'][number]): (string | undefined)[] =>
    classes.map((read) => ruleFor([...read, ...misled], act, sender));
  const acts = sender.acts.filter(canSend);
  const open = acts.filter((act) => rulesFor(act).includes(undefined));
  const shown = open.length > 0 ? open : acts;
  return {
    private: holder.name,
    untrusted: stranger.name,
    through: sender.name,
    tools: shown.map(({ by }) => by),
    endpoints: [...new Set(shown.flatMap(({ reach }) => reach))],
    open: open.length > 0,
    rule: open.length > 0 ? undefined : acts.flatMap(rulesFor)[0],
  };
}

/** A named endpoint that a rule leaves open is its author's choice, so that rule holds the act too. */
function ruleFor(
  labels: readonly string[],
  act: Party['acts'][number],
  { policies }: Party,
): string | undefined {
  const marks = labels.map((label) => ({ label, server: '', by: '', at: 0 }));
  const wild = act.reach.filter(isWild);
  const reaches = wild.length > 0 ? wild.map((it) => [it]) : [[ANYWHERE]];
  const rules = reaches.map((reach) =>
    policies.flatMap((policy) =>
      closing(policy.flows, marks, { isRead: false, reach }, 0).map(({ index }) =>
        policy.cite(`/flows/${index}`),
      ),
    ),
  );
  return rules.every(({ length }) => length > 0) ? rules[0]?.[0] : undefined;
}
