import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';

import { fuzz } from './target.js';
import { TARGETS } from './targets.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { runs: { type: 'string', default: '100000' }, seed: { type: 'string' } },
});
const [runs, seed] = [Number(values.runs), Number(values.seed ?? randomInt(2 ** 31))];
const names = positionals.length > 0 ? positionals : Object.keys(TARGETS);
if (!(runs >= 1) || !Number.isInteger(seed) || names.some((it) => !Object.hasOwn(TARGETS, it))) {
  const all = Object.keys(TARGETS).join('|');
  console.error(`Usage: npm run fuzz -- [--runs N] [--seed N] [${all}]…`);
  process.exit(2);
}

// Most inputs end in an error, whose stack would be most of the work.
Error.stackTraceLimit = 0;
console.log(`Node ${process.versions.node}, seed ${seed}, ${runs} inputs each`);
for (const name of names) {
  const before = process.cpuUsage();
  try {
    const { accepted, refused } = await fuzz(await TARGETS[name](), runs, seed);
    const { user, system } = process.cpuUsage(before);
    const seconds = Math.round((user + system) / 1e6);
    console.log(`${name}: ${accepted} accepted, ${refused} refused, ${seconds} CPU-seconds`);
  } catch (error) {
    console.log(`${name}: FAILED. ${(error as Error).message}\n`);
    process.exitCode = 1;
  }
}
