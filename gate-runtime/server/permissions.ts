import { own } from '../../src/core/base/json.js';
import type { ToolProfile } from '../../src/core/manifest/format.js';
import { bindPaths } from '../../src/core/manifest/paths.js';
import { checkExists } from '../sandbox/declared.js';
import type { Runtime } from './runtime.js';

/** The files that an instance is launched with. Mounts can't change afterwards. */
export interface Permissions {
  /** Equal for tools that may share an instance. */
  readonly key: string;
  readonly reads: readonly string[];
  readonly writes: readonly string[];
  /** What any instance of the server may write, and so may have planted a link in. */
  readonly othersWrite: readonly string[];
}

/** Binds every path now, so that an unbound `${name}` is named before anything is launched. */
export function permissionsByTool(runtime: Runtime): (tool: string | undefined) => Permissions {
  const { isolation, vars } = runtime;
  const { server = {}, tools } = runtime.trust.signed.manifest;
  const pathsOf = (profiles: readonly ToolProfile[], field: 'reads' | 'writes'): string[] => {
    const declared = [server, ...profiles].flatMap((part) => part[field] ?? []);
    return [...new Set(bindPaths(declared, vars))].sort();
  };
  const othersWrite = pathsOf(Object.values(tools), 'writes');
  const of = (profiles: readonly ToolProfile[]): Permissions => {
    const [reads, writes] = [pathsOf(profiles, 'reads'), pathsOf(profiles, 'writes')];
    const endpoints = isolation === 'per-tool' ? profiles.flatMap((p) => p.endpoints ?? []) : [];
    return { key: JSON.stringify([reads, writes, endpoints.sort()]), reads, writes, othersWrite };
  };
  if (isolation === 'shared') {
    const union = of(Object.values(tools));
    return () => union;
  }
  const base = of([]);
  const byTool = Object.fromEntries(Object.entries(tools).map(([name, p]) => [name, of([p])]));
  return (tool) => (tool === undefined ? undefined : own(byTool, tool)) ?? base;
}

/** Names a missing path now, although only some tool's own instance would be launched with it. */
export function checkPaths({ source, trust, vars }: Runtime): void {
  if (source.kind !== 'launched') return;
  for (const { reads = [], writes = [] } of Object.values(trust.signed.manifest.tools)) {
    bindPaths([...reads, ...writes], vars).forEach(checkExists);
  }
}
