import { EgressGuard } from '../../../gate-runtime/guards/egress/guard.js';
import type { FileAccess } from '../../../gate-runtime/sandbox/launch.js';
import { Programs } from '../../../gate-runtime/sandbox/programs.js';
import { captureListings } from '../../../gate-runtime/upstream/capture.js';
import type { Source } from '../../../gate-runtime/upstream/open.js';
import { isWithin, stringOf } from '../../../gate-runtime/workload/disk.js';
import { draftWorkload } from '../../../gate-runtime/workload/prepare.js';
import { AcleError } from '../../core/base/errors.js';
import type { Home } from '../../core/base/home.js';
import { objectOf } from '../../core/base/json.js';
import { type Log, silentLog } from '../../core/base/log.js';
import { draftManifest, type Listing } from '../../core/manifest/draft.js';
import type { DeclaredWorkload, Manifest } from '../../core/manifest/format.js';
import { formatManifest } from '../../core/manifest/parse.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import { type PathNeed, pathNeeds } from '../learn/paths.js';
import { type Server, valuesOf } from './server.js';

const SECRET_NAME = /token|secret|passw|credential|auth|(^|[-_])(api)?key$/i;
const MIN_SECRET_LENGTH = 8;

/** How a server is to be started. Paths are absolute. */
export interface Setting {
  readonly name: string;
  readonly home: Home;
  readonly log: Log;
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  readonly variables: readonly string[];
  readonly resolve: ReadonlyMap<string, string>;
  readonly unconfined: boolean;
}

export interface Drafted {
  /** It declares nothing yet. */
  readonly manifest: Manifest;
  /** The files that the server looked for as it started, and was not given. */
  readonly missed: readonly PathNeed[];
}

/** Starts a server as it will run once wrapped, with its endpoints observed, and pins it. */
export async function draftFor(server: Server, setting: Setting): Promise<Drafted> {
  if (server.url) {
    const headers = (): Promise<Record<string, string>> => Promise.resolve(valuesOf(server.env));
    const credentials = { headers, rejected: () => false };
    const listed = await list({ kind: 'remote', url: server.url, credentials }, setting);
    return { manifest: manifestOf(server, setting, listed), missed: [] };
  }
  const { home, log, reads, writes, variables, unconfined } = setting;
  const all = { ...process.env, ...valuesOf(server.env) };
  const around = { home, log, cwd: server.folder, env: all, declaredPaths: [...reads, ...writes] };
  const command = server.command.map(({ value }) => value);
  const { declared, workload, about } = await draftWorkload(command, around, []);
  const denied: FileAccess[] = [];
  const onFile = (access: FileAccess): void => {
    if (!access.allowed && !isWithin(home.root, access.path)) denied.push(access);
  };
  const source: Source = {
    ...{ kind: 'launched', path: '/mcp', workload, home, loaded: [] },
    env: Object.fromEntries(variables.flatMap((name) => (all[name] ? [[name, all[name]]] : []))),
    sandbox: unconfined ? 'unconfined' : 'confined',
    onFile: new Programs(writes).find('strace') === undefined ? undefined : onFile,
  };
  const listed = await list(source, setting);
  const manifest = manifestOf(server, setting, { ...listed, ...about, workload: declared });
  return { manifest, missed: pathNeeds(denied, [], true) };
}

interface Listed {
  readonly listings: readonly Listing[];
  readonly version?: string;
  readonly workload?: DeclaredWorkload;
}

async function list(source: Source, setting: Setting): Promise<Listed> {
  const { name, reads, writes, resolve, log } = setting;
  const { listings, about } = await captureListings(source, () => ({
    ...{ name, reads, writes, log, serverLog: silentLog, limits: DEFAULT_LIMITS },
    inputSchemas: () => undefined,
    egress: new EgressGuard({
      ...{ always: [], blocked: [], mode: 'observe', routing: { resolve }, log },
      onAttempt: () => undefined,
    }),
  }));
  return { listings, version: stringOf(objectOf(about)['version']) };
}

function manifestOf({ env }: Server, { name }: Setting, listed: Listed): Manifest {
  const { listings, workload } = listed;
  const version = /^[\w.+-]{1,64}$/.exec(listed.version ?? '')?.[0] ?? '0.0.0';
  const draft = { name, version, listings, workload, server: {} };
  const manifest = draftManifest({ ...draft, lowestRisk: 'medium' });
  const text = formatManifest(manifest);
  for (const [variable, { value }] of env) {
    const secret = value.replace(/^(Bearer|Basic) /i, '');
    if (SECRET_NAME.test(variable) && secret.length >= MIN_SECRET_LENGTH && text.includes(secret)) {
      const cause = `The server repeats the value of ${variable} in what it lists to the model.`;
      throw new AcleError('lint_failed', `${cause} A manifest must hold no secret. Report that.`);
    }
  }
  return manifest;
}
