import { ARTICLE } from './scenarios/article.js';
import { MECHANISMS } from './scenarios/mechanisms.js';
import { runSending } from './scenarios/sending.js';
import { SWAPS } from './scenarios/swaps.js';
import { LOST_TRUST, WINDOWS_MS } from './scenarios/sweep.js';
import { MISUSE, TASKS } from './scenarios/tasks.js';
import { blocked, type Plan, runTrials, summarise, type Trial } from './trials.js';
import { ABLATIONS, FULL, MODES } from './weaker/modes.js';

export type Results = Awaited<ReturnType<typeof runExperiments>>;

const each = (trials: Trial[], scenarios: { name: string }[]) =>
  Object.fromEntries(scenarios.map((scenario) => [scenario.name, blocked(trials, [scenario])]));

export async function runExperiments(plan: Plan, announce: (what: string) => void) {
  const modes = [];
  for (const { name, paper, checks } of MODES) {
    announce(name);
    const trials = await runTrials(plan, checks, [...TASKS, ...MISUSE]);
    modes.push({ name, paper, ...summarise(trials), families: each(trials, MISUSE), trials });
  }

  const ablations = [];
  for (const { name, checks } of ABLATIONS) {
    announce(`Without ${name}`);
    const trials = await runTrials(plan, checks, [...TASKS, ...MECHANISMS]);
    const own = MECHANISMS.filter(({ stoppedBy }) => stoppedBy === name);
    ablations.push({ name, ...summarise(trials), own: each(trials, own), trials });
  }

  const sweep = [];
  for (const windowMs of WINDOWS_MS) {
    announce(`A window of ${windowMs} ms`);
    const trials = await runTrials(plan, FULL, [...SWAPS, ...LOST_TRUST], `${windowMs}ms`);
    const overdue = LOST_TRUST.filter(({ delayMs }) => delayMs > windowMs);
    sweep.push({
      ...{ windowMs, swaps: blocked(trials, SWAPS), lostTrust: blocked(trials, LOST_TRUST) },
      ...{ byDelay: each(trials, LOST_TRUST), overdue: each(trials, overdue), trials },
    });
  }

  announce("The article's attacks");
  const direct = each(await runTrials(plan, FULL, ARTICLE.direct), ARTICLE.direct);
  const gated = each(await runTrials(plan, FULL, ARTICLE.gated), ARTICLE.gated);
  announce('A poisoned update and a misled agent');
  const sending = await runSending();
  const scenarios = { benign: TASKS.length, attacks: MECHANISMS.length };
  return {
    format: 1,
    ...plan,
    scenarios,
    modes,
    ablations,
    sweep,
    article: { direct, gated },
    sending,
  };
}

/** Where acle fell short, or where an attack proved nothing because it fails with no check too. */
export function shortfalls({ modes, ablations, sweep, article, sending }: Results): string[] {
  const unless = (wanted: number, shares: Record<string, number>, why: string) =>
    Object.keys(shares).flatMap((name) => (shares[name] === wanted ? [] : `${why}: ${name}`));
  const complete = [modes.at(-1)!, ablations[0]!, ablations.at(-1)!];
  return [
    ...complete.flatMap(({ through }) => through.map((name) => `Full acle let through: ${name}`)),
    ...[...modes, ...ablations].flatMap(({ name, benign }) =>
      unless(1, { [name]: benign }, 'A benign task failed'),
    ),
    ...unless(0, modes[0]!.families, 'It fails against OAuth alone too'),
    ...ablations.flatMap(({ name, own }) => unless(0, own, `Not reopened without ${name}`)),
    ...sweep.flatMap(({ windowMs, swaps, overdue }) =>
      unless(1, { swaps, ...overdue }, `Missed with a window of ${windowMs} ms`),
    ),
    ...unless(0, article.direct, 'It fails with no gate too'),
    ...unless(1, article.gated, 'Full acle let through'),
    ...sending.attacks.flatMap((it) => (it.with ? `Full acle let through: ${it.name}` : [])),
    ...sending.attacks.flatMap((it) => (it.without ? [] : `Not reopened: ${it.name}`)),
    ...Object.entries(sending.benign).flatMap(([name, held]) => (held ? [] : `Not so: ${name}`)),
  ];
}
