import { dirname, isAbsolute } from 'node:path';

import { isLocal } from '../authoring/wrap/endpoints.js';
import { isAmong } from '../authoring/wrap/need-record.js';
import { describeNeed, grantCommand, reviewCommand, risksOf } from '../authoring/wrap/need-text.js';
import type { Plan } from '../authoring/wrap/plan.js';
import type { Sighting } from '../authoring/wrap/seen.js';
import { isWide } from '../authoring/wrap/wide-folders.js';
import type { ConfigReport, ServerReport } from '../authoring/wrap/wrap.js';
import type { Need } from '../core/errors/need.js';
import { lintManifest } from '../core/manifest/lint/lint.js';
import { describeGrant, grantsOf, reachesAnyHost } from '../core/manifest/permissions.js';
import { isFile } from '../core/platform/disk.js';
import { isWithin } from '../core/platform/paths.js';
import { shellWord } from '../core/text/text.js';
import { ANY_HOST, showChanges, showFindings, writeLine } from './manifest-views.js';
import { say } from './output.js';

interface Run {
  readonly dryRun: boolean;
  readonly undo: boolean;
}

const MAX_LISTED = 8;
const line = (indent: number, text: string, style?: Parameters<typeof writeLine>[3]): void =>
  writeLine(process.stdout, indent, text, style);

/** `shownLater` is the failure that the command ends with. */
export function showWrap(reports: readonly ConfigReport[], run: Run, shownLater?: Error): void {
  for (const { config, servers, backup, error } of reports) {
    if (servers.length === 0 && error === undefined) continue;
    line(0, config.client ? `${config.client}: ${config.path}` : config.path, 'bold');
    if (error) line(2, error === shownLater ? 'Left untouched.' : error.message, 'red');
    for (const server of servers) showServer(server, run, shownLater);
    if (backup !== undefined) line(2, `Backup: ${backup}`);
  }
  if (shownLater && reports.every(({ servers }) => servers.length === 0)) return;
  for (const step of nextSteps(reports, run)) say(step);
}

function showServer(
  { name, status, plan, store, state, declined = [], error }: ServerReport,
  run: Run,
  later?: Error,
): void {
  if (error) {
    const [first = '', ...rest] = error === later ? ['See below.'] : error.message.split('\n');
    line(2, `${name}: ${status}, and left as it is. ${first}`, 'yellow');
    for (const more of rest) line(4, more);
    return;
  }
  const done = run.dryRun && status !== 'unchanged' ? `would be ${status}` : status;
  if (plan === undefined) {
    line(2, `${name}: ${done}`);
    if (store)
      line(4, `keeps its ${store.holds} in ${store.file}, which its entry names from now on`);
    if (state)
      line(4, `will not see what it kept in its private home, which stays in ${state}`, 'yellow');
    return;
  }
  const tools = Object.keys(plan.manifest.tools).length;
  if (plan.unlisted) line(2, `${name}: ${done}. It was not listed: ${plan.unlisted}`, 'yellow');
  else line(2, `${name}: ${done}, with ${tools} ${tools === 1 ? 'tool' : 'tools'} pinned`, 'green');
  showAllowed(name, plan);
  for (const sighting of plan.sightings) line(4, describeSighting(name, sighting));
  showNeeds(name, plan, declined);
  showAdvice(plan);
  if (plan.changes?.some(({ pointer }) => !pointer.startsWith('/server/')))
    showChanges(plan.changes);
  if (status !== 'unchanged' && !plan.unlisted)
    showFindings(lintManifest(plan.manifest), process.stdout);
}

function showAllowed(
  name: string,
  { manifest, allowed, isRemote, route, mode, paths }: Plan,
): void {
  if (isRemote || route.unconfined) {
    const why = route.unconfined ? 'runs unconfined' : 'is remote, and not measured';
    line(4, `${why}: its tools and results are checked, its files and network not`, 'yellow');
    return;
  }
  const shown = ({ binding, path }: Plan['paths'][number]): string =>
    binding.includes('${') || !isAbsolute(path) ? binding : path;
  const bindings = new Map(paths.map((it) => [`\${${it.name}}`, shown(it)]));
  const grants = grantsOf({ ...manifest, server: { ...allowed, state: undefined } });
  const pathOf = (value: string): string =>
    paths.find((it) => value === `\${${it.name}}`)?.path ?? value;
  const writes = (allowed.writes ?? []).map(pathOf);
  // A file that is granted without its folder is a mount of its own. A log is only added to.
  const alone = writes.filter(
    (path) =>
      isFile(path) && !path.endsWith('.log') && !writes.some((it) => isWithin(it, dirname(path))),
  );
  for (const grant of grants) {
    const what = describeGrant({ ...grant, value: bindings.get(grant.value) ?? grant.value });
    const who = grant.tool === undefined ? '' : ` in ${grant.tool}`;
    const how =
      grant.kind === 'writes' && alone.includes(pathOf(grant.value)) ? ', only in place' : '';
    line(4, `may ${what}${who}${how}`, reachesAnyHost(grant) ? ANY_HOST : undefined);
  }
  for (const folder of new Set(alone.map(dirname))) {
    const limit = `can't save by renaming, or keep a database's journal, directly in ${folder}`;
    const advice = isWide(folder)
      ? 'move such a file into a folder'
      : `move the file to a folder of its own, or run: acle wrap --server ${shellWord(name)} --write ${shellWord(folder)}`;
    line(4, `${limit}; if it needs to, ${advice}`, 'yellow');
  }
  const has = (...kinds: string[]): boolean => grants.some(({ kind }) => kinds.includes(kind));
  if (!has('reads', 'writes')) line(4, 'may use none of your files');
  if (paths.some(({ path }) => isAbsolute(path) && isWide(path))) {
    line(
      4,
      "gets neither / nor your home's dot-paths, and can't add files at the top of your home",
    );
    line(
      4,
      "can copy files between your home's top folders, but not rename them from one to another",
    );
  }
  if (mode === 'observe')
    line(4, 'may contact any public endpoint for now: observed, not enforced', 'yellow');
  else line(4, `may contact no ${has('endpoints') ? 'other ' : ''}endpoint: enforced`);
}

function describeSighting(
  name: string,
  { endpoint, tools, reached, reason, observed }: Sighting,
): string {
  const during = tools.length > 0 ? ` during ${tools.join(', ')}` : '';
  if (!observed) return `seen: ${endpoint} was blocked; --endpoint would allow it`;
  if (reached) return `seen: contacted ${endpoint}${during}`;
  const blocked = `seen: tried ${endpoint}, which stays blocked (${reason ?? 'refused'})`;
  const command = `acle wrap --server ${shellWord(name)} --endpoint ${shellWord(endpoint)}`;
  return isLocal(endpoint) ? `${blocked}; to allow it, run: ${command}` : blocked;
}

function showNeeds(name: string, { needs, offers }: Plan, declined: readonly Need[]): void {
  const open = [...needs, ...offers].filter((it) => !isAmong(declined, it));
  for (const need of open.slice(0, MAX_LISTED)) {
    const why = needs.includes(need) ? 'it was not allowed to' : 'it will probably need to';
    line(4, [`may not work: ${why} ${describeNeed(need)}.`, ...risksOf(need)].join(' '), 'yellow');
    line(6, `to allow it, run: ${grantCommand(name, [need])}`);
  }
  if (open.length > MAX_LISTED)
    line(4, `lacks ${open.length - MAX_LISTED} more: ${reviewCommand(name)}`, 'yellow');
  for (const need of needs.filter((it) => !open.includes(it)).slice(0, MAX_LISTED)) {
    line(4, `may not ${describeNeed(need)}: you said no, and --review asks again`);
  }
}

function showAdvice({ standIns, store, changes }: Plan): void {
  if (standIns.length > 0) line(4, `was listed with a dummy value for ${standIns.join(', ')}`);
  if (store && !changes) line(4, `keeps its ${store.holds} in ${store.file}`);
  if (store?.earlier) line(4, `starts with a copy of ${store.earlier}, which it no longer uses`);
}

function nextSteps(reports: readonly ConfigReport[], { dryRun, undo }: Run): string[] {
  const servers = reports.flatMap((report) => report.servers);
  if (servers.length === 0 && reports.every(({ error }) => !error)) {
    const where = 'Name a configuration file or a project folder: acle wrap PATH';
    return [undo ? 'No wrapped servers were found.' : `No MCP servers were found. ${where}`];
  }
  if (dryRun) return ['This was a dry run. No configuration was changed, and nothing was signed.'];
  const isChanged = servers.some(({ status }) =>
    ['wrapped', 'updated', 'restored'].includes(status),
  );
  const isObserved = servers.some(
    ({ plan }) => plan?.mode === 'observe' && !plan.isRemote && !plan.route.unconfined,
  );
  const isShared = reports.some(({ config, backup }) => !undo && config.project && backup);
  return [
    isChanged && 'Restart your clients to apply this.',
    isShared && "A wrapped project file names this machine's paths, so don't commit it.",
    isObserved &&
      'An observed server may contact any public host. To allow those that it has contacted and\n' +
        'block the rest, run "acle wrap" on a terminal, or "acle wrap --enforce".',
    isChanged &&
      !undo &&
      'If a server needs more, acle asks in your client, or "acle wrap --status" lists it.',
    isChanged && !undo && 'To go back, run "acle wrap --undo".',
  ].filter((step) => typeof step === 'string');
}
