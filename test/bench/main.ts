import { availableParallelism } from 'node:os';

import { benchKills, benchVerify } from './audit.js';
import { withBulk } from './bulk-gate.js';
import { benchCalls } from './calls.js';
import { benchDesktop } from './desktop.js';
import { benchFairness } from './fairness.js';
import { benchFaults, benchLedgerOperations } from './fleet.js';
import { benchFlows } from './flows.js';
import { benchGrowth } from './growth.js';
import { benchInspection } from './inspection.js';
import { benchLaunch } from './launch.js';
import { benchMillion } from './million.js';
import { benchRegistry } from './registry.js';
import { benchRelease } from './release.js';
import { benchSoak } from './soak.js';
import { openStage, type Stage } from './stage.js';
import { benchStart } from './start.js';
import { benchTeam } from './team.js';

const staged = (bench: (stage: Stage) => Promise<string>) => async () => {
  const stage = openStage();
  return bench(stage).finally(stage.close);
};

const PARTS: Record<string, () => Promise<string>> = {
  calls: staged(benchCalls),
  start: staged(benchStart),
  release: staged(benchRelease),
  million: staged(benchMillion),
  fairness: withBulk(benchFairness),
  soak: withBulk(benchSoak),
  flows: staged(benchFlows),
  team: staged(benchTeam),
  launch: benchLaunch,
  desktop: benchDesktop,
  inspection: benchInspection,
  registry: benchRegistry,
  audit: benchVerify,
  kills: benchKills,
  fleet: benchLedgerOperations,
  faults: benchFaults,
  growth: withBulk(benchGrowth),
};

const asked = process.argv.slice(2);
const unknown = asked.find((name) => !Object.hasOwn(PARTS, name));
if (unknown !== undefined) {
  console.error(`There is no part "${unknown}". The parts: ${Object.keys(PARTS).join(', ')}.`);
  process.exit(2);
}
console.log(`Node ${process.versions.node}, ${availableParallelism()} cores`);
for (const name of asked.length > 0 ? asked : Object.keys(PARTS)) {
  console.log(`\n## ${name}\n`);
  console.log(await PARTS[name]!());
}
