import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Home } from '../../src/core/storage/home.js';
import { Agent } from '../support/agent.js';
import { table } from '../support/table.js';
import { leasedCallers, openSession, plainCaller } from './callers.js';
import { quantile, show } from './figures.js';
import { type Stage, startGate } from './stage.js';

const [ROUNDS, CALLS] = [10, 50];

/** Plain clients against a Host, and the combined endpoint against the server's own, at one gate. */
export async function benchTeam(stage: Stage) {
  const home = await Home.open(stage.home);
  const servers = { echo: { manifest: 'manifest.json', command: stage.server } };
  writeFileSync(
    join(stage.home, '..', 'team.yaml'),
    JSON.stringify({ format: 1, combined: true, plainClients: true, servers }),
  );
  const started = await startGate({
    ...stage,
    gate: [...stage.gate.slice(0, 4), '--config', 'team.yaml'],
  });
  const [combined = '', url = ''] = started.url.split('\n');
  const agent = await Agent.open(url, home, { audience: combined, lifetimeSeconds: 3600 });
  const { token, host } = agent;
  const [own, all] = [await openSession(url, token), await openSession(combined, token)];
  const { high } = await leasedCallers(own, agent);
  const callers = [
    high,
    plainCaller(own, 'high'),
    plainCaller(all, 'echo__high'),
    plainCaller(own, 'low'),
    plainCaller(all, 'echo__low'),
  ];
  const times = callers.map(() => new Array<number>());
  for (let round = 0; round < 2 * ROUNDS; round += 1) {
    for (const [at, caller] of callers.entries()) {
      for (const once of await caller(CALLS)) times[at]!.push(await once());
    }
  }
  await Promise.all([own.close(), all.close(), host.close()]);
  const medians = times.map((it) => quantile(it.slice(ROUNDS * CALLS), 0.5));
  const row = (what: string, ours: number, theirs: number, target: string) => [
    what,
    show(medians[ours]!),
    show(medians[theirs]!),
    show(medians[ours]! / medians[theirs]!),
    target,
  ];
  return table(
    ['Median ms', 'This', 'Against', 'Ratio', 'Target'],
    [
      row("A plain client's high-risk call, against a Host's", 1, 0, '≤ 1'),
      row("Combined, against the server's own URL: high risk", 2, 1, '< 1.1'),
      row("Combined, against the server's own URL: low risk", 4, 3, '< 1.1'),
    ],
  );
}
