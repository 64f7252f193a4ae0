import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { join } from 'node:path';

import { orUndefined } from '../../src/core/errors/errors.js';
import { silentLog } from '../../src/core/errors/log.js';
import { normaliseEndpoint, splitEndpoint } from '../../src/core/manifest/endpoint.js';
import { statOf } from '../../src/core/platform/disk.js';
import type { Routing } from '../guards/egress/dial.js';
import { EgressGuard } from '../guards/egress/guard.js';
import { spaceOf } from '../sandbox/address.js';
import { launchWorkload } from '../sandbox/launch.js';
import { lastWords, TIME_LIMIT_MS } from '../workload/launchers/executable.js';
import type { Build, Built, WorkloadOptions } from '../workload/sources/program.js';

const KEPT_OUTPUT = 8192;
const MOST_REFUSED = 10;

/** Runs an install script or a build as a server would run, with none of the server's files. */
export async function runBuild(
  { argv, env, folder, shown, indexes }: Build,
  { home, unconfined, builder }: WorkloadOptions,
  routing: Routing,
): Promise<Built> {
  const open = indexes.flatMap(
    (url) => orUndefined(() => normaliseEndpoint(new URL(url).origin)) ?? [],
  );
  const refused = new Set<string>();
  const egress = new EgressGuard({
    always: [...open, ...builder.endpoints],
    blocked: [],
    mode: 'enforce',
    routing: {
      ...routing,
      resolve: new Map([...(await privateIndexes(open)), ...routing.resolve]),
    },
    log: silentLog,
    onAttempt: ({ endpoint }) => {
      // The build chose the name, so one that would read as a wildcard is never offered.
      const plain = orUndefined(() => normaliseEndpoint(endpoint));
      if (plain && !plain.includes('*') && refused.size < MOST_REFUSED) refused.add(plain);
    },
  });
  const invocation = { argv, cwd: folder, env: { HOME: join(folder, 'home'), ...env } };
  const mounts = shown.filter(statOf).map((path) => ({ source: path, target: path }));
  const running = await launchWorkload({
    workload: {
      digest: '',
      runtimeDigest: '',
      confined: { ...invocation, mounts },
      unconfined: invocation,
      confirm: () => Promise.resolve(),
    },
    sandbox: unconfined ? 'unconfined' : 'confined',
    reads: [],
    writes: [folder],
    loaded: [],
    env: {},
    home,
    egress,
    log: silentLog,
  });
  let output = '';
  for (const stream of [running.stdout, running.stderr]) {
    stream.on(
      'data',
      (bytes: Buffer) => (output = (output + bytes.toString()).slice(-KEPT_OUTPUT)),
    );
  }
  running.stdin.on('error', () => undefined).end();
  const timer = setTimeout(() => running.kill(), TIME_LIMIT_MS);
  const how = await running.ended.finally(() => clearTimeout(timer));
  const failure = how === 'exited with status 0' ? undefined : lastWords(`${output}\nIt ${how}.`);
  return { failure, refused: [...refused] };
}

/** The operator named the index, so it may be on a private network. */
async function privateIndexes(endpoints: readonly string[]): Promise<[string, string][]> {
  const names = endpoints.map((it) => splitEndpoint(it).host).filter((host) => isIP(host) === 0);
  const found = names.map(async (name): Promise<[string, string][]> => {
    const address = (await lookup(name).catch(() => undefined))?.address;
    return address !== undefined && spaceOf(address) === 'private' ? [[name, address]] : [];
  });
  return (await Promise.all(found)).flat();
}
