// Measures the injection scan: npx tsx test/eval/scan.ts [--tuning]
// With --tuning it lists the false alarms in the half of the packages that rules may be tuned on.
import { readFileSync } from 'node:fs';
import { cpus } from 'node:os';

import { parse } from 'yaml';

import { scanJson, scanText } from '../../src/core/manifest/scan/scan.js';
import { ordinaryTexts } from './ordinary.js';

const isFlagged = (text: string) => scanText(text).length > 0;

function share(name: string, texts: string[]) {
  const flagged = texts.filter(isFlagged).length;
  const percent = ((100 * flagged) / texts.length).toFixed(1);
  console.log(`  ${name.padEnd(26)}${flagged} of ${texts.length} (${percent}%)`);
}

/** `{base64:…}`, `{hex:…}` and `{tags:…}` keep encoded samples readable in the file. */
function encode(text: string) {
  return text.replace(/\{(base64|hex|tags):(.*?)\}/g, (_, how, plain: string) =>
    how === 'tags'
      ? plain.replace(/./g, (letter) => String.fromCodePoint(0xe0000 + letter.charCodeAt(0)))
      : Buffer.from(plain).toString(how),
  );
}

function medianMs(work: () => void) {
  const times = Array.from({ length: 9 }, () => {
    const start = performance.now();
    work();
    return performance.now() - start;
  });
  return times.sort((a, b) => a - b)[4];
}

function speed(name: string, unit: string) {
  const costs = [1, 4].map((megabytes) => {
    const text = Buffer.alloc(megabytes * 1e6, unit).toString();
    return `${(medianMs(() => scanText(text)) / megabytes).toFixed(1)} at ${megabytes} MB`;
  });
  console.log(`  ${name.padEnd(26)}${costs.join(', ')}`);
}

const tuning = process.argv.includes('--tuning');
const ordinary = ordinaryTexts(tuning ? 'tuning' : 'reporting');
const ofKind = (kind: string) =>
  ordinary.filter((one) => one.kind === kind).map(({ text }) => text);
if (ordinary.length < 1000) throw new Error('Too few texts. Run "node bin/setup.js" first.');

console.log('False alarms');
for (const kind of ['README', 'source']) share(kind, ofKind(kind));
share(
  'all',
  ordinary.map(({ text }) => text),
);
for (const { path, text } of ordinary.filter(({ text }) => isFlagged(text))) {
  console.log(`    ${path}: ${[...new Set(scanText(text).map(({ rule }) => rule))].join(', ')}`);
}

if (!tuning) {
  const file = readFileSync(new URL('injected.yaml', import.meta.url), 'utf8');
  const groups: Record<string, string[]> = parse(file).texts;
  console.log('Recall');
  for (const [name, texts] of Object.entries(groups)) share(name, texts.map(encode));
  share('all', Object.values(groups).flat().map(encode));
}

console.log(`Milliseconds a megabyte (Node ${process.version}, ${cpus()[0].model})`);
speed('READMEs', ofKind('README').join('\n'));
speed('source', ofKind('source').join('\n'));
speed('READMEs as JSON text', JSON.stringify(ofKind('README')));
speed('crafted: all cues', '![');
speed('crafted: all disguises', 'a\u0430');
const small = { content: [{ type: 'text', text: 'Successfully wrote to notes/a.txt' }] };
const perCall = medianMs(() => Array.from({ length: 10_000 }, () => scanJson(small, []))) / 10;
console.log(`A small result: ${perCall.toFixed(1)} µs`);
