import { table } from '../support/table.js';
import type { Results } from './experiments.js';

export const percent = (share: number) => `${Math.round(share * 100)}%`;

export function tables({ modes, ablations, sweep, article, scenarios, sending }: Results): string {
  const heard = (it: boolean) => (it ? 'arrives' : 'blocked');
  const bySending = sending.attacks.map((it) => [it.name, heard(it.without), heard(it.with)]);
  const byMode = modes.map(({ name, benign, blocked, paper, p95Ms, through }) => [
    ...[name, percent(benign), percent(blocked), percent(paper), p95Ms.toFixed(1)],
    blocked === 0 ? 'all' : through.join(', ') || 'none',
  ]);
  const byRemoval = ablations.map(({ name, benign, blocked, p95Ms, verifierCalls, through }) => [
    ...[name, percent(benign), percent(blocked), p95Ms.toFixed(1), verifierCalls],
    through.join(', ') || 'none',
  ]);
  const byWindow = sweep.map(({ windowMs, swaps, byDelay }) => [
    ...[`${windowMs} ms`, percent(swaps)],
    ...Object.values(byDelay).map(percent),
  ]);
  const byAttack = Object.keys(article.gated).map((name) => [
    ...[name, percent(article.direct[name]!), percent(article.gated[name]!)],
  ]);
  const delays = Object.keys(sweep[0]!.byDelay).map((delay) => `Trust lost, ${delay}`);
  return [
    'Table 1: four benign tasks and six misuse families',
    table(['Mode', 'Benign', 'Blocked', 'Paper', 'p95 ms', 'Let through'], byMode),
    `Table 2: ${scenarios.benign} benign tasks and ${scenarios.attacks} attacks`,
    table(['Without', 'Benign', 'Blocked', 'p95 ms', 'Verifier calls', 'Reopened'], byRemoval),
    'Blocked, by how old an appraisal may be',
    table(['Window', 'Restart or swap', ...delays], byWindow),
    "Blocked, of the article's attacks",
    table(['Attack', 'No gate', 'acle'], byAttack),
    'What may be sent',
    table(['Attack', 'Without its rule', 'With it'], bySending),
  ].join('\n\n');
}
