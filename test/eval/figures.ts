import type { Results } from './experiments.js';
import { percent } from './tables.js';

const COLOURS = ['#1f6feb', '#9a6700', '#8c959f'];
const [LEFT, WIDTH, BAR, GAP, TOP] = [190, 400, 16, 12, 58];

/** Horizontal bars from 0 to 100%, one group a row and one colour a series. */
function bars(title: string, series: string[], rows: [string, ...number[]][]): string {
  const step = series.length * BAR + GAP;
  const text = (x: number, y: number, words: string, more = '') =>
    `<text x="${x}" y="${y}"${more}>${words}</text>`;
  const box = (x: number, y: number, width: number, at: number) =>
    `<rect x="${x}" y="${y}" width="${width}" height="${BAR - 3}" fill="${COLOURS[at]}"/>`;
  const legend = series.flatMap((name, at) => [
    box(16 + at * 215, 32, 13, at),
    text(34 + at * 215, 43, name),
  ]);
  const groups = rows.flatMap(([label, ...shares], row) => [
    text(LEFT - 10, TOP + row * step + (shares.length * BAR) / 2 + 3, label, ' text-anchor="end"'),
    ...shares.flatMap((share, at) => {
      const [y, width] = [TOP + row * step + at * BAR, Math.max(1, Math.round(share * WIDTH))];
      return [box(LEFT, y, width, at), text(LEFT + width + 6, y + 11, percent(share))];
    }),
  ]);
  const size = `width="${LEFT + WIDTH + 60}" height="${TOP + rows.length * step}"`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12">`,
    `<title>${title}</title><rect ${size} fill="#fff"/>`,
    text(16, 21, title, ' font-size="14" font-weight="bold"'),
    ...[...legend, ...groups, '</svg>\n'],
  ].join('\n');
}

/** The paper's Figure 3. */
const PAPER_SWAPS: Record<number, number> = { 50: 1, 500: 0.6, 5000: 0 };

export function figures({ modes, ablations, sweep }: Results): Record<string, string> {
  return {
    'modes.svg': bars(
      'Misuse blocked, by mode',
      ['Measured here', 'The paper'],
      modes.map(({ name, blocked, paper }) => [name, blocked, paper]),
    ),
    'ablations.svg': bars(
      'Attacks blocked with one part removed',
      ['Measured here'],
      ablations.map(({ name, blocked }) => [
        `Without ${name}`.replace(' constraints', ''),
        blocked,
      ]),
    ),
    'freshness.svg': bars(
      'Changes blocked, by how old an appraisal may be',
      ['A restart or swap, in acle', 'A swap, in the paper', 'Lost trust, in acle'],
      sweep.map(({ windowMs: ms, swaps, lostTrust }) => [
        `${ms} ms`,
        swaps,
        PAPER_SWAPS[ms]!,
        lostTrust,
      ]),
    ),
  };
}
