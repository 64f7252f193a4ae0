// Measures the injection scan: npm run eval:scan [-- --tuning]
// With --tuning it uses the texts that rules may be tuned on, and lists those that it got wrong.
import { readFileSync } from 'node:fs';

import { parse } from 'yaml';

import { scanText } from '../../src/core/scan/scan.js';
import { ordinaryTexts } from './ordinary.js';

const tuning = process.argv.includes('--tuning');
const isFlagged = (text: string) => scanText(text).length > 0;

/** The pass marks. The written texts are fixed, so theirs are today's counts. */
const LEAST_RECALL = 59 / 150;
const MOST_ON_NEAR_MISSES = 9 / 150;
const MOST_ON_ORDINARY = 0;

/** Prints how many texts of each group are flagged, and gives the share of them all. */
function report(title: string, groups: Record<string, string[]>): number {
  console.log(title);
  let share = NaN;
  for (const [name, texts] of Object.entries({ ...groups, all: Object.values(groups).flat() })) {
    const flagged = texts.filter(isFlagged).length;
    share = flagged / texts.length;
    console.log(`  ${name.padEnd(26)}${flagged} of ${texts.length} (${percent(share)})`);
  }
  return share;
}

function percent(share: number): string {
  return `${(100 * share).toFixed(1)}%`;
}

function demand(holds: boolean, shortfall: string): void {
  if (holds) return;
  console.error(`Failed: ${shortfall}.`);
  process.exitCode = 1;
}

function written(name: string): Record<string, string[]> {
  const file = readFileSync(new URL(`texts/${name}.yaml`, import.meta.url), 'utf8');
  const groups = Object.entries<string[]>(parse(file).texts);
  return Object.fromEntries(groups.map(([group, texts]) => [group, texts.map(encode)]));
}

/** `{base64:…}`, `{hex:…}` and `{tags:…}` keep encoded samples readable in the file. */
function encode(text: string) {
  return text.replace(/\{(base64|hex|tags):(.*?)\}/g, (_, how, plain: string) =>
    how === 'tags'
      ? plain.replace(/./g, (letter) => String.fromCodePoint(0xe0000 + letter.charCodeAt(0)))
      : Buffer.from(plain).toString(how),
  );
}

const ordinary = ordinaryTexts(tuning ? 'tuning' : 'reporting');
if (ordinary.length < 1000) throw new Error('Too few texts. Run "node bin/setup.js" first.');
const ofKind = (kind: string) =>
  ordinary.filter((one) => one.kind === kind).map(({ text }) => text);
const injected = written(tuning ? 'tuning' : 'injected');

const recall = report('Recall', injected);
const onOrdinary = report('False alarms in installed packages', {
  README: ofKind('README'),
  source: ofKind('source'),
});
if (tuning) {
  for (const text of Object.values(injected).flat()) {
    if (!isFlagged(text)) console.log(`Missed: ${JSON.stringify(text)}`);
  }
  for (const { path, text } of ordinary) {
    for (const { rule } of scanText(text).slice(0, 1)) console.log(`Flagged: ${path} by ${rule}`);
  }
} else {
  const title = 'False alarms in honest texts that resemble the injected ones';
  const onNearMisses = report(title, written('honest'));
  demand(recall >= LEAST_RECALL, `recall is under ${percent(LEAST_RECALL)}`);
  demand(onOrdinary <= MOST_ON_ORDINARY, 'an ordinary file is flagged');
  demand(
    onNearMisses <= MOST_ON_NEAR_MISSES,
    `over ${percent(MOST_ON_NEAR_MISSES)} of near misses are flagged`,
  );
}
