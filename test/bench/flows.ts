import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { Marks } from '../../src/core/flows/marks.js';
import { principalAgent } from '../../src/core/flows/agent.js';
import { claimedPrincipal } from '../../src/core/identity/access-token.js';
import { mintToken } from '../../src/core/identity/authority.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { openEmbeddedLedger } from '../../src/core/ledger/embedded.js';
import { signManifestFile } from '../../src/core/manifest/sign.js';
import { Home } from '../../src/core/storage/home.js';
import { table } from '../support/table.js';
import { openSession, plainCaller } from './callers.js';
import { quantile, show } from './figures.js';
import { type Stage, startGate } from './stage.js';

const FLOWS = [{ after: { data: '*', untrusted: true }, only: [] }];
const [ROUNDS, CALLS] = [40, 100];

/** A low-risk call that could reach an endpoint, by an agent with one of the rule's two marks. */
export async function benchFlows(stage: Stage) {
  const [home, cwd] = [await Home.open(stage.home), join(stage.home, '..')];
  const path = join(cwd, 'manifest.json');
  const manifest = JSON.parse(readFileSync(path, 'utf8'));
  manifest.tools.low.endpoints = ['api.example.test:443'];
  writeFileSync(path, JSON.stringify(manifest));
  await signManifestFile(path, await homeKey(home, 'manifest'));
  const ledger = await openEmbeddedLedger(home, Date.now);
  const callers = [];
  for (const [id, flows] of [
    ['plain', undefined],
    ['flows', FLOWS],
  ] as const) {
    writeFileSync(join(cwd, `${id}.json`), JSON.stringify({ format: 1, id, version: 1, flows }));
    const gate = stage.gate.toSpliced(stage.gate.indexOf('--'), 0, '--policy', `${id}.json`);
    const { url } = await startGate({ ...stage, gate });
    const token = mintToken(
      { subject: 'bench', audience: url, lifetimeSeconds: 3600 },
      await homeKey(home, 'authority'),
      Date.now(),
    );
    const marks = await Marks.of(ledger, principalAgent(claimedPrincipal(token), 'gate'));
    await marks.add(['data:pii'], 'com.example/crm', 'lookup', Date.now);
    const session = await openSession(url, token);
    callers.push({ session, call: plainCaller(session, 'low'), times: new Array<number>() });
  }
  await ledger.close();
  for (let round = 0; round < 2 * ROUNDS; round += 1) {
    for (const { call, times } of callers) {
      for (const once of await call(CALLS)) times.push(await once());
    }
  }
  await Promise.all(callers.map(({ session }) => session.close()));
  const [plain, ruled] = callers.map(({ times }) => quantile(times.slice(ROUNDS * CALLS), 0.5)) as [
    number,
    number,
  ];
  return table(
    ['Median ms', 'No flow', 'A flow', 'Ratio (target < 1.1)'],
    [['Low risk', show(plain), show(ruled), show(ruled / plain)]],
  );
}
