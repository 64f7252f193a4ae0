import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { Agent, request } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';

import { Authority } from '../../gate-runtime/guards/inspect/authority.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import { inspected } from '../support/inspected.js';
import { standIn } from '../support/stand-in.js';
import { table } from '../support/table.js';
import { quantile, show } from './figures.js';
import { benchScanning } from './scanning.js';

const SELF = fileURLToPath(import.meta.url);
const SECRET = {
  name: 'KEY',
  value: 'real-9f3Kq7Lm2Zx8Vb4N',
  placeholder: `acle_${'0f'.repeat(18)}`,
};
const ARGUMENTS = {
  issue: 17,
  note: 'A restricted value that must stay at home',
  body: 'A small comment of some two hundred bytes. '.repeat(4),
};
const BODY = JSON.stringify({ body: ARGUMENTS.body, labels: ['bench'], draft: false });
const CONTENT = { body: { body: '{body}', labels: ['*'], draft: false }, query: {} };

/** Two endpoints have a secret, a rule with an effect and a flow to keep out, and one a body rule too. */
function manifestFor(watched: string, tunnelled: string, closed: string): Manifest {
  const rule = { endpoint: watched, match: 'POST /issues/{issue}/comments', effects: { post: 1 } };
  const terms = {
    requests: [rule, { ...rule, endpoint: closed, ...CONTENT }],
    effects: { post: 1e9 },
    flows: { '/note': [tunnelled] },
  };
  return {
    ...{ format: 1, name: 'bench/inspection', version: '1' },
    server: {
      endpoints: [watched, tunnelled, closed],
      secrets: { KEY: { endpoints: [watched, closed] } },
    },
    tools: { comment: { definition: {}, risk: 'high', ...terms } },
  };
}

/** The guard has a process of its own, as in a gate, which reads NODE_EXTRA_CA_CERTS at its start. */
async function guard(watched: string, tunnelled: string, closed: string) {
  const secrets = [{ ...SECRET, endpoints: [watched, closed] }];
  const manifest = manifestFor(watched, tunnelled, closed);
  const { doors, ca, begin } = await inspected({ manifest, secrets }, [watched, tunnelled, closed]);
  begin('comment', ARGUMENTS);
  console.log(JSON.stringify({ ca, ports: [...doors.values()] }));
  process.stdin.on('data', () => console.log(JSON.stringify(process.cpuUsage())));
  process.stdin.on('end', () => process.exit());
}

function timer(endpoint: string, port: number, ca: string[]) {
  const agent = new Agent({ keepAlive: true, ca });
  const headers = {
    host: endpoint,
    authorization: `Bearer ${SECRET.placeholder}`,
    'content-type': 'application/json',
  };
  const to = { agent, host: '127.0.0.1', port, method: 'POST', path: '/issues/17/comments' };
  return async () => {
    const start = performance.now();
    const [reply] = await once(request({ ...to, headers }).end(BODY), 'response');
    const said = await text(reply);
    if (reply.statusCode !== 200) throw new Error(said);
    return performance.now() - start;
  };
}

/** Milliseconds for a small request on a warm TLS connection. The two ways alternate. */
async function measureInspection(pairs = 3000) {
  const authority = await Authority.create();
  const sites = await Promise.all([1, 2, 3].map(() => standIn('localhost', authority)));
  const endpoints = sites.map(({ endpoint }) => endpoint);
  const folder = mkdtempSync(join(tmpdir(), 'acle-bench-'));
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: join(folder, 'ca.pem') };
  writeFileSync(env.NODE_EXTRA_CA_CERTS, authority.pem);
  const child = spawn(process.execPath, [...process.execArgv, SELF, ...endpoints], { env });
  child.stderr.pipe(process.stderr);
  try {
    const { ca, ports } = JSON.parse(`${await once(child.stdout, 'data')}`);
    const ways = endpoints.map((endpoint, at) => timer(endpoint, ports[at], [ca]));
    const times: number[][] = [[], [], []];
    for (let pair = 0; pair < pairs + 500; pair += 1) {
      for (const [at, way] of ways.entries()) times[at]!.push(await way());
    }
    if (sites[0]!.heard.at(-1)?.headers.authorization !== `Bearer ${SECRET.value}`) {
      throw new Error('The requests were not inspected.');
    }
    const [inspection, tunnel, withBody] = times.map((all) => all.slice(500)) as [
      number[],
      number[],
      number[],
    ];
    const at = (share: number) => {
      const [inspectedMs, tunnelMs] = [quantile(inspection, share), quantile(tunnel, share)];
      const bodyMs = quantile(withBody, share) - inspectedMs;
      return { tunnelMs, inspectedMs, addedMs: inspectedMs - tunnelMs, bodyMs };
    };
    // The guard's own processor time says most on a machine that is busy with other work.
    const spent = async () => {
      child.stdin.write('\n');
      const { user, system } = JSON.parse(`${await once(child.stdout, 'data')}`);
      return (user + system) / 1000;
    };
    const each = async (way: () => Promise<number>) => {
      const before = await spent();
      for (let count = 0; count < 1000; count += 1) await way();
      return ((await spent()) - before) / 1000;
    };
    const [inspectedMs, tunnelMs] = [await each(ways[0]!), await each(ways[1]!)];
    const bodyMs = (await each(ways[2]!)) - inspectedMs;
    const processor = { tunnelMs, inspectedMs, addedMs: inspectedMs - tunnelMs, bodyMs };
    return { median: at(0.5), p95: at(0.95), processor };
  } finally {
    child.stdin.end();
    for (const { close } of sites) close();
    rmSync(folder, { recursive: true });
  }
}

export async function benchInspection() {
  const requests = Object.entries(await measureInspection()).map(([what, ms]) => [
    what,
    ...Object.values(ms).map(show),
  ]);
  const heads = [
    'Ms a request',
    'Tunnel',
    'Inspected',
    'Added (target ≤ 2)',
    'A body rule (target < 0.5)',
  ];
  return [table(heads, requests), ...benchScanning()].join('\n\n');
}

// The guard runs as a process of its own, which is this file again.
if (process.argv[1] === SELF) await guard(process.argv[2]!, process.argv[3]!, process.argv[4]!);
