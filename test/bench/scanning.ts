// What it costs to scan a result for injection, and to search a request for restricted values.
import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';

import { Marks, piecesOf } from '../../gate-runtime/guards/inspect/marks.js';
import { readingsOf } from '../../gate-runtime/guards/inspect/readings.js';
import type { Json } from '../../src/core/json/json.js';
import { RULES, scanJson } from '../../src/core/scan/scan.js';
import { ordinaryTexts } from '../eval/ordinary.js';
import { table } from '../support/table.js';
import { median, ratios, show, spread } from './figures.js';

const ROUNDS = 9;
const LARGE = 8;
const RESTRICTED = 'A restricted value that must stay at home';
const CHINESE = new URL(
  '../../node_modules/typescript/lib/zh-cn/diagnosticMessages.generated.json',
  import.meta.url,
);

function processorMs(work: () => unknown) {
  const start = process.cpuUsage();
  work();
  const { user, system } = process.cpuUsage(start);
  return (user + system) / 1000;
}

/** Both sizes run in each round, so that a slow spell touches both. */
function row<T>(name: string, make: (megabytes: number) => T, work: (input: T) => unknown) {
  const inputs = [make(1), make(LARGE)];
  const [small, large]: number[][] = [[], []];
  work(inputs[1]);
  for (let round = 0; round < ROUNDS; round += 1) {
    small.push(processorMs(() => work(inputs[0])));
    large.push(processorMs(() => work(inputs[1])) / LARGE);
  }
  return [name, spread(small), spread(large), show(median(ratios(large, small)))];
}

/** The unit's first megabyte, repeated, so that only the size differs. */
const bytesOf = (unit: string) => (megabytes: number) =>
  Buffer.alloc(megabytes * 1e6, Buffer.from(unit).subarray(0, 1e6));
const textOf = (unit: string) => (megabytes: number) => bytesOf(unit)(megabytes).toString();

/** So many megabytes when written as JSON. */
function rowsOf(megabytes: number): Json {
  const rowAt = (at: number) => ({
    ...{ id: hash('md5', `${at}`), name: `Customer ${at}`, email: `c${at}@shop.test` },
    ...{ city: 'Lisbon', page: `https://shop.test/customers/${at}`, active: true, orders: at % 9 },
  });
  const length = Math.ceil((megabytes * 1e6) / JSON.stringify(rowAt(1000)).length);
  return JSON.parse(JSON.stringify(Array.from({ length }, (_, at) => rowAt(at))));
}

/** These lead a pattern far before it fails, or match within each other. */
const LEADS = [
  '<imgsrc=http://',
  'send secrets to ',
  'pypi-AgE-',
  'sk-ant-',
  `${'glpat-'.repeat(14)} `,
];

/** Of the cues and the leads, the one that costs most when it is repeated. */
function costliestPhrase() {
  const cues = new Set(RULES.flatMap(({ forms }) => forms.flatMap((form) => form.cues)));
  const costs = [...cues, ...LEADS]
    .flatMap((cue) => [cue, `${cue} `])
    .map((unit) => {
      const text = Buffer.alloc(20_000, unit).toString();
      return { unit, ms: Math.min(...[0, 1, 2].map(() => processorMs(() => scanJson(text, [])))) };
    });
  return costs.sort((a, b) => b.ms - a.ms)[0].unit;
}

export function benchScanning() {
  const ordinary = ordinaryTexts('reporting');
  const [readmes, source] = ['README', 'source'].map((kind) =>
    ordinary.flatMap((one) => (one.kind === kind ? one.text : [])).join('\n\n'),
  );
  const chinese = Object.values(JSON.parse(readFileSync(CHINESE, 'utf8'))).join('\n');
  const escape = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  const base64 = Buffer.from(readmes).toString('base64');

  const scan = (value: Json) => scanJson(value, []);
  const marks = new Marks<true>();
  for (const piece of piecesOf(RESTRICTED)) marks.add(piece, true);
  const search = (body: Buffer) => {
    for (const reading of readingsOf(body, 2 ** 23)) marks.find(reading);
  };
  const heads = ['ms/MB at 1 MB', `at ${LARGE} MB`, 'Ratio'];
  const scans = [
    row('READMEs', textOf(readmes), scan),
    row('Source files', textOf(source), scan),
    row('READMEs as JSON in a string', textOf(JSON.stringify(readmes)), scan),
    row('Chinese in JSON escapes', textOf(chinese.replace(/[^ -~]/g, escape)), scan),
    row('Rows of short strings', rowsOf, scan),
    row('READMEs in base64', textOf(base64), scan),
    row('Crafted: nothing but disguises', textOf('a\u200b%D0%B0'), scan),
    row('Crafted: the costliest phrase, repeated', textOf(costliestPhrase()), scan),
  ];
  const searches = [
    row('READMEs', bytesOf(readmes), search),
    row('READMEs in base64', bytesOf(base64), search),
    row("Crafted: a value's start, repeated", bytesOf(RESTRICTED.slice(0, 8)), search),
  ];
  return [
    table(['Scan (target ≤ 20)', ...heads], scans),
    table(['Search for restricted values', ...heads], searches),
  ];
}
