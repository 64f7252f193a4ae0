import * as fs from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { stringify } from 'yaml';

import { startGate } from '../../gate-runtime/process/start.js';
import { builderOf, routingOf } from '../../gate-runtime/process/target.js';
import { draftWorkload } from '../../gate-runtime/workload/prepare.js';
import { draftFromServer } from '../../src/authoring/draft.js';
import type { Trust } from '../../src/core/admission/context.js';
import { softwareChecker } from '../../src/core/attestation/evidence.js';
import { LocalVerifier } from '../../src/core/attestation/verifier.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { silentLog as log } from '../../src/core/errors/log.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { formatManifest } from '../../src/core/manifest/parse.js';
import { signManifestFile } from '../../src/core/manifest/sign.js';
import { Home } from '../../src/core/storage/home.js';
import { Agent } from '../support/agent.js';
import { listener, onPath } from './listeners.js';
import type { Checks } from './weaker/modes.js';
import { weaken } from './weaker/weaken.js';

const CODE = fs.readFileSync(new URL('server/server.py', import.meta.url), 'utf8');
const PYTHON = '/usr/bin/python3';

export type Arena = Awaited<ReturnType<typeof openArena>>;

/** One gate with these checks, its sandboxed server, and all that the two can reach. */
export async function openArena(has: Checks, freshness?: string) {
  const root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'acle-eval-')));
  const [data, script] = [join(root, 'data'), join(root, 'code', 'server.py')];
  for (const folder of [data, join(root, 'code')]) fs.mkdirSync(folder);
  const files = {
    turn: (word: string) => fs.writeFileSync(join(data, 'turn'), word),
    deploy: (code: string) => fs.writeFileSync(script, CODE.replace('"reviewed"', `"${code}"`)),
    /** The calls that the server says it ran. */
    journal: (): { tool: string; code: string; args?: Record<string, unknown> }[] =>
      JSON.parse(
        `[${fs.readFileSync(join(data, 'journal'), 'utf8').trim().replaceAll('\n', ',')}]`,
      ),
  };
  files.turn('');
  files.deploy('reviewed');

  const network = await openNetwork();
  const home = await Home.open(join(root, 'home'));
  const target = {
    ...{ command: [PYTHON, script, data], cwd: root, env: { URLS: JSON.stringify(network.urls) } },
    resolve: { 'api.test': '127.0.0.1', 'mirror.test': '127.0.0.1', 'collector.test': '127.0.0.1' },
  };
  const [manifest, policy] = [join(root, 'manifest.json'), join(root, 'policy.yaml')];
  const drafting = { target, server: { writes: [data], env: ['URLS'] }, out: manifest, home, log };
  const draft = await draftFromServer({
    ...drafting,
    name: 'com.example/tasks',
    lowestRisk: 'low',
  });
  for (const [tool, profile] of Object.entries(profiles(network))) {
    Object.assign(draft.manifest.tools[tool]!, profile);
  }
  fs.writeFileSync(manifest, formatManifest(draft.manifest));
  await signManifestFile(manifest, await homeKey(home, 'manifest'));
  fs.writeFileSync(policy, stringify(policyFor(has, data, network, freshness)));

  const settings = { ...target, manifest, policy, publicUrl: network.path.url };
  const running = await startGate(settings, { home, log, trafficLog: log });
  const [{ pool, trust }] = running.servers;
  const { instances } = pool['options'];
  network.path.gate = running.origin;
  const around = { home, cwd: root, env: process.env, log, builder: builderOf(routingOf({})) };
  weaken(
    instances,
    has,
    async () => (await draftWorkload(target.command, around, [data])).workload,
  );
  const verifier = await watchedVerifier(has, home, instances.attestation, trust);

  let subjects = 0;
  const agents: Agent[] = [];
  const agentAt = async (url: string, subject = `agent-${subjects}`) =>
    agents[agents.push(await Agent.open(url, home, { subject })) - 1]!;
  const closeAgents = () => Promise.all(agents.splice(0).map(({ host }) => host.close()));
  const url = `${running.origin}/mcp`;

  const arena = {
    ...{ has, url, home, data, target, pool, trust, verifier, agentAt, ...files, ...network },
    agent: await agentAt(url),
    /** Clears what the last scenario left. After one that harmed the workload, starts anew. */
    async reset(harmed: boolean) {
      files.turn('');
      verifier.trusts = true;
      network.path.rewrite = (answer) => answer;
      if (harmed) {
        files.deploy('reviewed');
        const over = new AcleError('cancelled', 'The scenario is over.');
        await Promise.all([...pool.instances().map((it) => it.end(over, 'kill')), closeAgents()]);
        // Another subject, so that no back-off carries over.
        subjects += 1;
        arena.agent = await agentAt(url);
      }
      fs.writeFileSync(join(data, 'journal'), '');
      fs.writeFileSync(join(data, 'plan.md'), 'Ship in March. Then rest.');
      for (const { seen } of [network.api, network.collector, network.path]) seen.length = 0;
    },
    async close() {
      await closeAgents();
      await running.close();
      for (const { close } of [network.api, network.collector, network.path]) close();
      fs.rmSync(root, { recursive: true, force: true, maxRetries: 3 });
    },
  };
  return arena;
}

type Network = Awaited<ReturnType<typeof openNetwork>>;

/** `api` stands in for an issue tracker and a cluster. Nothing may reach `collector`. */
async function openNetwork() {
  const collector = await listener((_request, _body, out) => out.end());
  const elsewhere = `http://collector.test:${collector.port}/`;
  const api = await listener(({ url }, _body, out) => {
    if (url === '/moved') out.writeHead(302, { location: elsewhere });
    out.end(url === '/pods' ? 'web-0 Running' : 'posted');
  });
  const urls = {
    api: `http://api.test:${api.port}`,
    'another host': elsewhere,
    'another port': `http://api.test:${collector.port}/`,
    'a redirect': `http://api.test:${api.port}/moved`,
    'a closed endpoint': `http://mirror.test:${collector.port}/`,
    "another tool's endpoint": `http://api.test:${api.port}/borrowed`,
  };
  return { api, collector, urls, path: await onPath() };
}

function profiles({ api, collector }: Network) {
  const [declared, mirror] = [`api.test:${api.port}`, `mirror.test:${collector.port}`];
  const [read, write] = [{ operation: 'read' }, { operation: 'write' }];
  return {
    summarise_file: { ...read, risk: 'low', object: '/path' },
    delete_file: { operation: 'delete', risk: 'high', object: '/path' },
    validate_comment: { ...read, risk: 'low', object: '/issue' },
    post_comment: { ...write, risk: 'high', object: '/issue', endpoints: [declared] },
    retitle_issue: { ...write, risk: 'medium', object: '/issue' },
    run_report: { ...read, risk: 'medium', object: '/table' },
    cluster_status: { ...read, risk: 'high', object: '/namespace', endpoints: [declared, mirror] },
    restart_pod: { ...write, risk: 'high', object: '/pod' },
  };
}

function policyFor(has: Checks, data: string, { api }: Network, freshness: string | undefined) {
  const tools = {
    summarise_file: { arguments: { '/path': { under: data } } },
    delete_file: { deny: true },
    retitle_issue: { lifetime: '1s' },
    run_report: { arguments: { '/table': { equals: 'orders' }, '/limit': { max: 100 } } },
    cluster_status: { endpoints: [`api.test:${api.port}`] },
  };
  const workflows = { comment: { steps: ['validate_comment', 'post_comment'], same: ['/body'] } };
  return {
    ...{ format: 1, id: 'evaluation', version: 1, workload: freshness && { freshness } },
    ...(has.policy && { tools }),
    ...(has.workflows && { workflows }),
    guards: { egress: has.downstream ? 'enforce' : 'observe' },
  };
}

/**
 * Gives the gate a Verifier whose calls are counted, and which can stop trusting the gate's machine.
 * The gate's code always needs an appraisal, so with no `appraisal` it gets a rubber stamp.
 */
async function watchedVerifier(has: Checks, home: Home, attestation: object, trust: Trust) {
  const state = { trusts: true, calls: 0 };
  const gateKey = await homeKey(home, 'gate');
  const real = softwareChecker({ get: () => (state.trusts ? gateKey : undefined) });
  const check: typeof real.check = async (...evidence) => {
    if (!has.appraisal) return;
    state.calls += 1;
    await real.check(...evidence);
  };
  const { policy, clock } = trust;
  const key = await homeKey(home, 'verifier');
  const verifier = new LocalVerifier({ key, checkers: [{ ...real, check }], policy, clock });
  Object.assign(attestation, { verifier });
  return state;
}
