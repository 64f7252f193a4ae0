import { Home } from '../../src/core/storage/home.js';
import { Agent } from '../support/agent.js';
import { table } from '../support/table.js';
import { CONCURRENCY, drive, leasedCallers, openSession, plainCaller } from './callers.js';
import { show } from './figures.js';
import { residentMb, type Stage, startGate } from './stage.js';

const [BATCHES, BATCHES_A_READING] = [100, 10];

/** The gate's memory over a million calls: 80% low risk, 19% medium and 1% high. */
export async function benchMillion(stage: Stage) {
  const { url, pid } = await startGate(stage);
  const agent = await Agent.open(url, await Home.open(stage.home));
  const session = await openSession(url, agent.token);
  const { medium, high } = await leasedCallers(session, agent);
  const readings = [];
  for (let batch = 1; batch <= BATCHES; batch += 1) {
    await drive(plainCaller(session, 'low'), 8000, CONCURRENCY);
    await drive(medium, 1900, CONCURRENCY);
    await drive(high, 100, CONCURRENCY);
    if (batch % BATCHES_A_READING === 0) readings.push(show(residentMb(pid)));
  }
  await Promise.all([session.close(), agent.host.close()]);
  const head = readings.map((_, at) => `${(at + 1) * 100}k`);
  return table(['Calls', ...head], [['Memory MB', ...readings]]);
}
