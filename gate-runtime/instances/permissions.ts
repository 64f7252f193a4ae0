import type { Isolation } from '../../src/core/attestation/evidence.js';
import { own } from '../../src/core/json/json.js';
import type { Manifest, ToolProfile } from '../../src/core/manifest/format.js';
import { bindPaths } from '../../src/core/manifest/paths.js';
import { quote } from '../../src/core/text/text.js';
import { checkExists } from '../sandbox/declared.js';
import { isConfined, type Source } from './server.js';

/** The files that an instance is launched with. Mounts can't change afterwards. */
export interface Permissions {
  /** Equal for tools that may share an instance. */
  readonly key: string;
  /** These are the paths of some tools only, so the instance can't reach those of the others. */
  readonly isOwn: boolean;
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  /** What any instance of the server may write, and so may have planted a link in. */
  readonly othersWrite: readonly string[];
  /** Whose private home it gets. With nobody, that is thrown away. */
  readonly principal?: string;
}

/** What decides the files of a server's instances. */
export interface PathOptions {
  readonly manifest: Manifest;
  readonly source: Source;
  readonly isolation: Isolation | 'per-paths';
  /** The values of the manifest's `${name}`s. */
  readonly vars: ReadonlyMap<string, string>;
}

/** Binds every path now, so that an unbound `${name}` is named before anything is launched. */
export function permissionsByTool(options: PathOptions): (tool: string | undefined) => Permissions {
  const { isolation, vars } = options;
  const { server = {}, tools } = options.manifest;
  const { writes: othersWrite } = pathsOf([server, ...Object.values(tools)], vars);
  const isOwn = isolation === 'per-paths' ? toolsApart(options).length > 0 : isolation !== 'shared';
  const of = (profiles: readonly ToolProfile[]): Permissions => {
    const { reads, writes } = pathsOf([server, ...profiles], vars);
    const endpoints = isolation === 'per-tool' ? profiles.flatMap((p) => p.endpoints ?? []) : [];
    const key = JSON.stringify([reads, writes, endpoints.sort()]);
    return { key, isOwn, reads, writes, othersWrite };
  };
  if (!isOwn) {
    const union = of(Object.values(tools));
    return () => union;
  }
  const base = of([]);
  const byTool = Object.fromEntries(Object.entries(tools).map(([name, p]) => [name, of([p])]));
  return (tool) => (tool === undefined ? undefined : own(byTool, tool)) ?? base;
}

/**
 * Under `per-paths`, the groups of tools that get an instance each. There are none if all tools have
 * the same paths, or if the server has no sandbox: that would split its memory and protect nothing.
 */
function toolsApart({ isolation, source, manifest, vars }: PathOptions): string[][] {
  if (isolation !== 'per-paths' || !isConfined(source)) return [];
  const { server = {}, tools } = manifest;
  const groups = new Map<string, string[]>();
  for (const [name, profile] of Object.entries(tools)) {
    const key = JSON.stringify(pathsOf([server, profile], vars));
    groups.set(key, [...(groups.get(key) ?? []), name]);
  }
  return groups.size > 1 ? [...groups.values()] : [];
}

/** What a gate says at its start about the tools that it keeps apart, if there are any. */
export function describeToolsApart(options: PathOptions): string | undefined {
  const groups = toolsApart(options).map((names) => names.map((name) => quote(name)).join(', '));
  if (groups.length === 0) return undefined;
  const cause = `Tools with different paths run apart, and share no memory: ${groups.join(' | ')}.`;
  return `${cause} To keep them together, put their paths under "server", or use --isolation shared.`;
}

function pathsOf(
  parts: readonly Pick<ToolProfile, 'reads' | 'writes'>[],
  vars: PathOptions['vars'],
): { reads: string[]; writes: string[] } {
  const bound = (field: 'reads' | 'writes'): string[] => {
    const declared = parts.flatMap((part) => part[field] ?? []);
    return [...new Set(bindPaths(declared, vars))].sort();
  };
  const writes = bound('writes');
  return { reads: bound('reads').filter((path) => !writes.includes(path)), writes };
}

/** Names a missing path now, although only some tool's own instance would be launched with it. */
export function checkPaths({ source, manifest, vars }: PathOptions): void {
  if (source.kind !== 'launched') return;
  for (const { reads = [], writes = [] } of Object.values(manifest.tools)) {
    bindPaths([...reads, ...writes], vars).forEach(checkExists);
  }
}
