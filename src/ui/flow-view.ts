import { ASKING_RULE, isData, type Party, type Path } from '../authoring/flows/paths.js';
import type { Client } from '../authoring/wrap/flow-parties.js';
import { describeLabel } from '../core/flows/marks.js';
import { writeLine } from './manifest-views.js';

const MAX_LISTED = 6;
const line = (indent: number, text: string, style?: Parameters<typeof writeLine>[3]): void =>
  writeLine(process.stdout, indent, text, style);

function some(names: readonly string[]): string {
  const all = [...new Set(names)];
  const more = all.length > MAX_LISTED ? ` and ${all.length - MAX_LISTED} more` : '';
  return `${all.slice(0, MAX_LISTED).join(', ')}${more}`;
}

export function countOf(paths: number): string {
  return paths === 1 ? '1 path' : `${paths} paths`;
}

export function showLabels({ name, parties, unseen }: Client): void {
  line(0, name, 'bold');
  for (const { name: server, suggested, acts } of parties) {
    const labels = suggested.map(({ label, why }) => `${describeLabel(label)} (${why})`);
    line(2, `${server}: ${labels.join(', ') || 'no label'}`);
    const reads = acts.filter(({ isRead, reach }) => isRead && reach.length > 0);
    if (reads.length > 0) line(4, `taken as reads: ${some(reads.map(({ by }) => by))}`);
  }
  showUnseen(unseen);
}

export function showUnseen(unseen: Client['unseen']): void {
  for (const { name, why } of unseen) line(2, `${name}: no flow sees it. ${why}`, 'yellow');
}

/** Paths that leave by the same tools under the same rule stand together. */
export function showPaths(title: string, paths: readonly Path[]): void {
  const open = paths.filter((it) => it.open).length;
  line(0, `${title}: ${countOf(paths.length)}, ${open} open`, 'bold');
  const groups = new Map<string, Path[]>();
  for (const path of paths) {
    const key = JSON.stringify([path.through, path.tools, path.rule]);
    if (!groups.get(key)?.push(path)) groups.set(key, [path]);
  }
  for (const group of groups.values()) {
    const [{ through, tools, endpoints, rule }] = group as [Path];
    const state = rule === undefined ? 'open' : `closed by ${rule}`;
    line(2, `Out through ${through}, to ${some(endpoints)}: ${state}`, rule ? 'green' : 'yellow');
    line(4, `tools: ${some(tools)}`);
    for (const holder of new Set(group.map((it) => it.private))) {
      const strangers = group.filter((it) => it.private === holder).map((it) => it.untrusted);
      line(4, `private data from ${holder}, after untrusted text from ${strangers.join(', ')}`);
    }
  }
}

/** What each server's policy lacks, as lines of YAML. */
export function additionsFor(
  parties: readonly Party[],
  paths: readonly Path[],
): { server: string; add: string[] }[] {
  const open = paths.filter((it) => it.open);
  return parties.flatMap(({ name, unmarked }) => {
    const labels = unmarked
      .filter(({ label }) =>
        open.some((it) => it[isData(label) ? 'private' : 'untrusted'] === name),
      )
      .map(
        ({ label, why }) =>
          `  - { ${isData(label) ? 'data: private' : 'untrusted: true'} } # ${why}`,
      );
    const add = [
      ...(labels.length > 0 ? ['rules:', ...labels] : []),
      ...(open.some(({ through }) => through === name) ? ['flows:', `  - ${ASKING_RULE}`] : []),
    ];
    return add.length > 0 ? { server: name, add } : [];
  });
}

export function showAdditions(additions: ReturnType<typeof additionsFor>): void {
  for (const { server, add } of additions) {
    line(0, `To close them, the policy of ${server} needs:`);
    for (const text of add) line(2, text);
  }
}
