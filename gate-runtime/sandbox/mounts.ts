import { readdirSync, readlinkSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';

import { ancestorsOf, follow, isWithin, isWithinAny } from '../../src/core/platform/paths.js';
import type { Mount } from '../workload/workload.js';
import type { Declared } from './declared.js';
import { entryAt } from './paths.js';
import { systemFiles, systemPaths, trustPaths } from './system.js';

/** Where `Locks` mounts a second view of the tree. The server can't enter the folder above it. */
export const PINS = '/dev/.acle/pins';

/** One entry of the sandbox's file tree. `sealed` is an empty folder that ends up read-only. */
export type Step = { readonly at: string } & (
  | { readonly kind: 'read' | 'write'; readonly source: string }
  | { readonly kind: 'link'; readonly to: string }
  | { readonly kind: 'file'; readonly content: string }
  | { readonly kind: 'scratch' | 'sealed' | 'proc' | 'dev' }
);

export interface Layout {
  readonly declared: Declared;
  readonly readOnly: readonly string[];
  /** acle's home. */
  readonly hidden: string;
  readonly code: readonly Mount[];
  readonly cwd: string;
}

/** The whole file tree, parents first. Of two steps at one path, the later wins. */
export function planMounts(layout: Layout): Step[] {
  const { declared, readOnly, hidden, cwd } = layout;
  const shared = [...declared.reads, ...declared.writes];
  const code = layout.code.flatMap((mount) => codeSteps(placed(mount, layout), shared));
  const codePaths = code.filter(({ kind }) => kind === 'read').map(({ at }) => at);
  const locked = readOnly.filter((path) => isWithinAny(declared.writes, path));
  const system = systemSteps(shared);
  const isHidden = isWithinAny([...shared, ...systemPaths(), ...trustPaths()], hidden);
  const onHost: Step[] = [
    ...declared.reads.map((at) => bind('read', at)),
    ...[...declared.writes, ...pins([...locked, hidden, ...codePaths], declared.writes)].map((at) =>
      bind(isWithinAny(readOnly, at) ? 'read' : 'write', at),
    ),
    ...locked.map((at) => bind('read', at)),
  ].filter(({ at }) => !isWithinAny([hidden, ...codePaths], at));
  const steps: Step[] = [...system, ...onHost, ...(isHidden ? [sealed(hidden)] : []), ...code];

  const filled = steps
    .filter(({ kind }) => kind === 'read' || kind === 'write')
    .map(({ at }) => at);
  const links = declared.links.filter((at) => !isWithinAny(filled, at));
  steps.push(...links.map((at): Step => ({ kind: 'link', at, to: readlinkSync(at) })));
  const isMade = isWithinAny([...filled, ...links], cwd) || steps.some(({ at }) => at === cwd);
  if (!isMade && cwd !== '/') steps.push(sealed(cwd));
  const last = new Map(steps.map((step) => [step.at, step]));
  return [...last.values()].sort((a, b) => a.at.length - b.at.length);
}

function systemSteps(shared: readonly string[]): Step[] {
  const system = systemPaths().filter((at) => entryAt(at));
  const isOwn = (at: string): boolean => !isWithinAny(shared, at);
  const trust = trustPaths().flatMap((path): Step[] => {
    const { real } = follow(path);
    if (!entryAt(real)) return [];
    const at = isWithinAny([...system, ...shared], path) ? real : path;
    return isWithinAny(system, at) ? [] : [{ kind: 'read', at, source: real }];
  });
  const cache: Step = { kind: 'scratch', at: join(follow(homedir()).real, '.cache') };
  const optional = [...system.flatMap(systemStep), ...trust];
  if (!isWithinAny(system, cache.at)) optional.push(cache);
  return [
    ...optional.filter(({ at }) => isOwn(at)),
    ...systemFiles().flatMap(([path, content]): Step[] => {
      if (isOwn(path)) return [{ kind: 'file', at: path, content }];
      return entryAt(follow(path).real) ? [{ kind: 'file', at: follow(path).real, content }] : [];
    }),
    { kind: 'proc', at: '/proc' },
    { kind: 'dev', at: '/dev' },
    { kind: 'scratch', at: '/dev/shm' },
    { kind: 'scratch', at: '/tmp' },
  ];
}

/** Links stay links: /etc/localtime's target is how programs learn the zone's name. */
function systemStep(at: string): Step[] {
  const { real } = follow(at);
  if (!entryAt(real)) return [];
  const staysLink = entryAt(at)?.isSymbolicLink() && isWithin('/usr', real);
  return [
    staysLink ? { kind: 'link', at, to: readlinkSync(at) } : { kind: 'read', at, source: real },
  ];
}

/** A mount can't be made through a link, so code goes where a link that the sandbox sees leads. */
function placed({ source, target }: Mount, { declared }: Layout): Mount {
  const { real, links } = follow(target);
  const visible = [...declared.reads, ...declared.writes, ...declared.links, ...systemPaths()];
  return { source, target: links.some((link) => isWithinAny(visible, link)) ? real : target };
}

/**
 * A folder of code that holds a declared path is mounted entry by entry. The declared path then
 * shows between the entries, and each of them is still the measured copy.
 */
function codeSteps({ source, target }: Mount, shared: readonly string[]): Step[] {
  const holdsShared = shared.some((path) => isWithin(target, path));
  if (!holdsShared || !entryAt(follow(source).real)?.isDirectory()) {
    return [{ kind: 'read', at: target, source }];
  }
  const isShared = isWithinAny(shared, target);
  const entries = readdirSync(source, { withFileTypes: true }).flatMap((entry): Step[] => {
    const inner = { source: join(source, entry.name), target: join(target, entry.name) };
    if (isShared && (entry.isSymbolicLink() || entryAt(inner.target)?.isSymbolicLink())) return [];
    if (!entry.isSymbolicLink()) return codeSteps(inner, shared);
    return [{ kind: 'link', at: inner.target, to: readlinkSync(inner.source) }];
  });
  return isShared ? entries : [sealed(target), ...entries];
}

/**
 * The writable folders above protected paths. A mount point can't be renamed, so mounting each on
 * itself keeps a server from moving a protected path aside and putting its own there.
 */
function pins(paths: readonly string[], writes: readonly string[]): string[] {
  return paths.flatMap(ancestorsOf).filter((at) => isWithinAny(writes, at) && entryAt(at));
}

function bind(kind: 'read' | 'write', at: string): Step {
  return { kind, at, source: at };
}

function sealed(at: string): Step {
  return { kind: 'sealed', at };
}

/** The options that build a file tree. `descriptorOf` arranges for bwrap to read some content. */
export function mountOptions(
  steps: readonly Step[],
  scratchBytes: number,
  descriptorOf: (content: string) => number,
): string[] {
  const options = steps.flatMap((step) => {
    switch (step.kind) {
      case 'read':
        return ['--ro-bind', step.source, step.at];
      case 'write':
        return ['--bind', step.source, step.at];
      case 'link':
        return ['--symlink', step.to, step.at];
      case 'file':
        return ['--ro-bind-data', `${descriptorOf(step.content)}`, step.at];
      case 'scratch':
        return ['--size', `${scratchBytes}`, '--tmpfs', step.at];
      case 'sealed':
        return ['--tmpfs', step.at];
      case 'proc':
        return ['--proc', step.at];
      case 'dev':
        return ['--dev', step.at, '--perms', '0000', '--dir', dirname(PINS), '--dir', PINS];
    }
  });
  // A writable /proc would let the server rewrite the memory of the process that reaps it.
  const sealed = steps.filter(({ kind }) => ['sealed', 'proc', 'dev'].includes(kind));
  const root = steps.some(({ at }) => at === '/') ? [] : ['/'];
  const readOnly = [...sealed.map(({ at }) => at), ...root];
  return [...options, ...readOnly.flatMap((at) => ['--remount-ro', at])];
}
