import { mkdirSync, writeFileSync } from 'node:fs';
import { register } from 'node:module';
import { join } from 'node:path';
import { parseArgs } from 'node:util';

const { values } = parseArgs({
  options: {
    quick: { type: 'boolean', default: false },
    seed: { type: 'string', default: '1' },
    out: { type: 'string', default: join('reports', 'eval') },
  },
});

// Before any of the gate is loaded.
register('./weaker/hooks.js', import.meta.url);
const { runExperiments, shortfalls } = await import('./experiments.js');
const { figures } = await import('./figures.js');
const { tables } = await import('./tables.js');

const plan = { repetitions: values.quick ? 1 : 10, seed: Number(values.seed) };
const results = await runExperiments(plan, (what) => console.error(`${what}…`));
console.log(`\n${tables(results)}\n`);

mkdirSync(values.out, { recursive: true });
const files = { 'results.json': `${JSON.stringify(results, null, 1)}\n`, ...figures(results) };
for (const [name, text] of Object.entries(files)) writeFileSync(join(values.out, name), text);
console.error(`Wrote ${Object.keys(files).join(', ')} in ${values.out}.`);

const missed = shortfalls(results);
for (const shortfall of missed) console.error(shortfall);
process.exitCode = missed.length > 0 ? 1 : 0;
