import { history } from '../../../gate-runtime/audit/history.js';
import { auditFolder } from '../../../gate-runtime/audit/files.js';
import { digestListing } from '../../../gate-runtime/workload/sources/program.js';
import { measureCode } from '../../../gate-runtime/workload/stage.js';
import { type AcleError, asAcleError, messageOf } from '../../core/errors/errors.js';
import type { Need } from '../../core/errors/need.js';
import { own, textOf } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { loadManifest } from '../../core/manifest/load.js';
import { bindPaths } from '../../core/manifest/paths.js';
import { isFile } from '../../core/platform/disk.js';
import type { Home } from '../../core/storage/home.js';
import { quote } from '../../core/text/text.js';
import { type Config, entriesOf, type Entry, readConfig } from './configs.js';
import { codeOf } from './data-beside-code.js';
import { isMet } from './grants.js';
import { isAmong, type NeedRecord, readRecord } from './need-record.js';
import { carriedPaths } from './paths.js';
import { readWrapped } from './route.js';
import { idOf, policyPathOf } from './store.js';

export type LastCall = { readonly time: string; readonly tool: string; readonly outcome: string };

/** One entry as it stands. Finding that out starts no server and changes nothing. */
export type EntryStatus = {
  readonly name: string;
  /** Whether its calls go through acle. */
  readonly protected: boolean;
  /** What holds its files and network. */
  readonly mode?: 'enforce' | 'observe' | 'unconfined' | 'remote';
  readonly lastCall?: LastCall;
  /** What it was refused, and nobody has answered for. */
  readonly needs: Need[];
  readonly declined: Need[];
  /** Why it waits for `--refresh`. */
  readonly update?: string;
  /** Why it can't start. */
  readonly problem?: string;
};

export interface ConfigStatus {
  readonly config: Config;
  readonly servers: EntryStatus[];
  readonly error?: AcleError;
}

type LastCalls = () => Promise<Map<string, LastCall>>;

export async function statusOf(
  configs: readonly Config[],
  only: readonly string[],
  home: Home,
): Promise<ConfigStatus[]> {
  let calls: ReturnType<LastCalls> | undefined;
  const lastCalls: LastCalls = () => (calls ??= readLastCalls(home));
  const statuses: ConfigStatus[] = [];
  for (const config of configs) {
    try {
      const entries = entriesOf(config, await readConfig(config));
      const chosen = entries.filter(({ name }) => only.length === 0 || only.includes(name));
      const servers = await Promise.all(chosen.map((it) => entryStatus(it, home, lastCalls)));
      statuses.push({ config, servers });
    } catch (error) {
      statuses.push({ config, servers: [], error: asAcleError(error) });
    }
  }
  return statuses;
}

async function entryStatus(entry: Entry, home: Home, lastCalls: LastCalls): Promise<EntryStatus> {
  const { name, fields, project = process.cwd() } = entry;
  const wrapped = readWrapped(fields);
  if (wrapped === undefined) {
    const record = await readRecord(home, `local.wrap/${idOf(entry)}`);
    return { name, protected: false, ...sorted(record.refused, record) };
  }
  const { route, url, ours, theirs } = wrapped;
  const enforced = route.policy === policyPathOf('observe', home) ? 'observe' : 'enforce';
  const mode = url !== undefined ? 'remote' : route.unconfined ? 'unconfined' : enforced;
  const known = { name, protected: true, mode, needs: [], declined: [] } satisfies EntryStatus;
  if (route.home !== home.root) {
    return {
      ...known,
      mode: undefined,
      problem: `It is wrapped with the home ${quote(route.home, 400)}. Set ACLE_HOME to that.`,
    };
  }
  const moved = [textOf(fields, 'command'), ours[0]].find(
    (it) => it?.startsWith('/') && !isFile(it),
  );
  try {
    const { manifest } = await loadManifest(route.manifest, home);
    const record = await readRecord(home, manifest.name);
    const vars = new Map(carriedPaths(route, manifest, project).map((it) => [it.name, it.path]));
    const { server = {} } = manifest;
    const [reads, writes] = [server.reads, server.writes].map((it) => bindPaths(it ?? [], vars));
    const open = record.refused.filter(
      (it) => !isMet(it, { ...server, reads, writes, resolve: route.resolve }),
    );
    const command = theirs.map((value) => ({ typed: value, value }));
    const code = codeOf({ command, env: new Map(), folder: project }, manifest.workload);
    const digest = code && (await measureCode(code, home).then(digestListing, () => ''));
    const isChanged = code !== undefined && digest !== manifest.workload?.digest;
    return {
      ...known,
      ...sorted(open, record, server.blocked),
      lastCall: (await lastCalls()).get(manifest.name),
      update: isChanged ? 'its code has changed' : (record.update ?? newTools(record, manifest)),
      problem: moved && `${quote(moved, 400)} is gone. Run "acle wrap" again.`,
    };
  } catch (error) {
    return { ...known, problem: messageOf(error) };
  }
}

function sorted(
  open: readonly Need[],
  { declined }: NeedRecord,
  blocked: readonly string[] = [],
): Pick<EntryStatus, 'needs' | 'declined'> {
  const isDeclined = (need: Need): boolean =>
    isAmong(declined, need) || blocked.includes(need.value);
  return { needs: open.filter((it) => !isDeclined(it)), declined: open.filter(isDeclined) };
}

function newTools({ laterTools }: NeedRecord, { tools }: Manifest): string | undefined {
  const names = laterTools.map((it) => textOf(it, 'name') ?? '').filter((it) => !own(tools, it));
  const some = names.slice(0, 5).map((it) => quote(it));
  return names.length > 0 ? `it has tools that are not signed: ${some.join(', ')}` : undefined;
}

async function readLastCalls(home: Home): Promise<Map<string, LastCall>> {
  const calls = new Map<string, LastCall>();
  for await (const row of history(auditFolder(home), {})) {
    const [server = '', tool, outcome = ''] = ['server', 'tool', 'outcome'].map((it) =>
      textOf(row, it),
    );
    const isCall = row.event === 'call' || row.event === 'denial';
    if (isCall && tool !== undefined) calls.set(server, { time: row.time, tool, outcome });
  }
  return calls;
}
