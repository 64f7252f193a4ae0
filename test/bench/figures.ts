import { table } from '../support/table.js';

export function quantile(values: number[], share: number) {
  return values.toSorted((a, b) => a - b)[Math.max(0, Math.ceil(values.length * share) - 1)]!;
}

export const median = (values: number[]) => quantile(values, 0.5);

export const show = (value: number) =>
  value >= 100 ? Math.round(value).toLocaleString('en') : value.toPrecision(3);

/** The median of the rounds, then the least and the greatest. */
export const spread = (values: number[]) =>
  `${show(median(values))} (${show(Math.min(...values))}–${show(Math.max(...values))})`;

/** Each round's figure over the same round's other, so that a slow spell touches both. */
export const ratios = (values: number[], others: number[]) =>
  values.map((value, round) => value / others[round]!);

export type Target = [what: string, rounds: number[], relation: '≥' | '≤', limit: number];

export function targets(rows: Target[]) {
  const judged = rows.map(([what, rounds, relation, limit]) => {
    const met = relation === '≥' ? median(rounds) >= limit : median(rounds) <= limit;
    return [what, spread(rounds), `${relation} ${limit}`, met ? 'met' : 'missed'];
  });
  return table(['Figure', 'Measured', 'Target', 'Verdict'], judged);
}
