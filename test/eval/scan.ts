// Measures the injection scan: npx tsx test/eval/scan.ts [--tuning]
// With --tuning it uses the texts that rules may be tuned on, and lists those that it got wrong.
import { readFileSync } from 'node:fs';

import { parse } from 'yaml';

import { scanText } from '../../src/core/scan/scan.js';
import { ordinaryTexts } from './ordinary.js';

const tuning = process.argv.includes('--tuning');
const isFlagged = (text: string) => scanText(text).length > 0;

function report(title: string, groups: Record<string, string[]>) {
  console.log(title);
  for (const [name, texts] of Object.entries({ ...groups, all: Object.values(groups).flat() })) {
    const flagged = texts.filter(isFlagged).length;
    const percent = ((100 * flagged) / texts.length).toFixed(1);
    console.log(`  ${name.padEnd(26)}${flagged} of ${texts.length} (${percent}%)`);
  }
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

report('Recall', injected);
report('False alarms in installed packages', {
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
  report('False alarms in honest texts that resemble the injected ones', written('honest'));
}
