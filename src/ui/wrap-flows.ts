import { pathsAmong } from '../authoring/flows/paths.js';
import { PRIVATE } from '../authoring/flows/suggest.js';
import type { Config } from '../authoring/wrap/configs.js';
import { type Client, clientsOf } from '../authoring/wrap/flow-parties.js';
import { type FlowChoices, readChoices, saveChoices } from '../authoring/wrap/flows.js';
import type { Options } from '../authoring/wrap/options.js';
import { UNTRUSTED } from '../core/flows/marks.js';
import type { JsonObject } from '../core/json/json.js';
import { quote } from '../core/text/text.js';
import { countOf, showLabels } from './flow-view.js';
import { say } from './output.js';

const LABELS = { private: [PRIVATE], untrusted: [UNTRUSTED], none: [] } as const;

interface Wanted {
  /** Undefined leaves them as they are. */
  readonly on: boolean | undefined;
  /** For the servers that were named. */
  readonly labels: readonly (keyof typeof LABELS)[] | undefined;
  readonly isShown: boolean;
}

/** The last step of `acle wrap`: it sets flows as asked, and says how many paths are open. */
export async function settleFlows(
  configs: readonly Config[],
  { on, labels, isShown }: Wanted,
  { home, only, ask, dryRun }: Options,
): Promise<JsonObject> {
  const stored = await readChoices(home);
  let choices: FlowChoices = { ...stored, on: on ?? stored.on };
  let clients = await clientsOf(configs, choices, home);
  const correct = async (corrections: FlowChoices['labels']): Promise<void> => {
    choices = { ...choices, labels: { ...choices.labels, ...corrections } };
    if (!dryRun) await saveChoices(home, { on: choices.on, labels: corrections });
    clients = await clientsOf(configs, choices, home);
  };
  const isAsked = on !== undefined || labels !== undefined;
  const named = clients.flatMap(({ parties }) => parties).filter(({ name }) => only.includes(name));
  const given = labels && [...new Set(labels.flatMap((it) => LABELS[it]))];
  if (isAsked) await correct(Object.fromEntries(given ? named.map(({ id }) => [id, given]) : []));

  const isLabelling = isShown && (on === true || labels !== undefined);
  if (isLabelling) clients.forEach(showLabels);
  const hasAny = clients.some(({ parties }) => parties.length > 0);
  if (isLabelling && hasAny && ask && !labels && !dryRun) {
    if (await ask('Do you want to correct any of these labels?')) {
      await correct(await askLabels(clients, ask));
    }
  }
  const open = clients.flatMap(({ parties }) => pathsAmong(parties)).filter((it) => it.open).length;
  const unseen = clients.filter(({ parties }) => parties.length > 0).flatMap((it) => it.unseen);
  if (isShown && hasAny && !dryRun) {
    stepsFor(choices, isAsked, open).forEach((it) => say(it));
    const names = unseen.map(({ name }) => quote(name)).join(', ');
    if (unseen.length > 0) say(`That leaves out what acle doesn't run: ${names}.`);
  }
  const servers = clients.flatMap(({ parties }) =>
    parties.map(({ name, suggested }) => ({ name, labels: suggested.map(({ label }) => label) })),
  );
  return { on: choices.on, open, servers };
}

async function askLabels(
  clients: readonly Client[],
  ask: (question: string) => Promise<boolean>,
): Promise<FlowChoices['labels']> {
  const corrections: FlowChoices['labels'] = {};
  for (const { name, id } of clients.flatMap(({ parties }) => parties)) {
    if (!(await ask(`Correct ${quote(name)}?`))) continue;
    corrections[id] = [
      ...((await ask(`Can ${quote(name)} return private data?`)) ? [PRIVATE] : []),
      ...((await ask(`Can ${quote(name)} return text that strangers wrote?`)) ? [UNTRUSTED] : []),
    ];
  }
  return corrections;
}

function stepsFor({ on }: FlowChoices, isChanged: boolean, open: number): string[] {
  const paths = `${countOf(open)} from private data and untrusted text to the outside`;
  const advice = on
    ? '"acle flow report" shows why.'
    : '"acle flow report" shows them, and "acle wrap --flows" closes them.';
  const how = [
    'Once an agent has seen both private data and untrusted text, a call that can send asks first.',
    'To correct a label, run: acle wrap --server NAME --label private|untrusted|none',
  ];
  return [
    ...(isChanged
      ? [...(on ? how : ['Flows are off.']), 'This holds once a client restarts.']
      : []),
    `${paths} ${open === 1 ? 'is' : 'are'} open.${open > 0 ? ` ${advice}` : ''}`,
  ];
}
