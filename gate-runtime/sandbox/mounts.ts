import { mkdirSync, readdirSync, readlinkSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { PACKAGE_ROOT } from '../../src/core/platform/package.js';
import { ancestorsOf, follow, isWithin, isWithinAny } from '../../src/core/platform/paths.js';
import { homeLocation } from '../../src/core/storage/home.js';
import { quote } from '../../src/core/text/text.js';
import type { Mount } from '../workload/workload.js';
import { projectConfigs, userConfigs } from './client-configs.js';
import type { Declared } from './declared.js';
import { entryAt } from './paths.js';
import { importFolders, type PrivateHome } from './private-home.js';
import { systemFiles, systemPaths, trustPaths } from './system.js';

/** Where `Locks` mounts a second view of the tree. The server can't enter the folder above it. */
export const PINS = '/dev/.acle/pins';

/** One entry of the sandbox's file tree. `sealed` is an empty folder that ends up read-only. */
export type Step = { readonly at: string } & (
  | { readonly kind: 'read' | 'write' | 'home'; readonly source: string }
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
  readonly privateHome?: PrivateHome;
}

/** The whole file tree, parents first. Of two steps at one path, the later wins. */
export function planMounts(layout: Layout): Step[] {
  const { declared, readOnly, hidden, cwd, privateHome } = layout;
  const shared = [...declared.reads, ...declared.writes];
  const code = layout.code.flatMap((mount) => codeSteps(placed(mount, layout), shared));
  const codePaths = code.filter(({ kind }) => kind === 'read').map(({ at }) => at);
  const locked = readOnly.filter((path) => isWithinAny(declared.writes, path));
  const system = systemSteps(shared, homeSteps(privateHome, codePaths, shared));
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
  const toHome = privateHome ? follow(homedir()).links : [];
  const links = [...declared.links, ...toHome].filter((at) => !isWithinAny(filled, at));
  steps.push(...links.map((at): Step => ({ kind: 'link', at, to: readlinkSync(at) })));
  const isMade = isWithinAny([...filled, ...links], cwd) || steps.some(({ at }) => at === cwd);
  if (!isMade && cwd !== '/') steps.push(sealed(cwd));
  const last = new Map(steps.map((step) => [step.at, step]));
  return [...last.values()].sort((a, b) => a.at.length - b.at.length);
}

/** A server with no private home still gets a cache. */
function homeSteps(
  home: PrivateHome | undefined,
  code: readonly string[],
  shared: readonly string[],
): Step[] {
  if (home === undefined) return [{ kind: 'scratch', at: join(follow(homedir()).real, '.cache') }];
  const { at, folder: source } = home;
  const empty = importFolders(home, code).filter((it) => !isWithinAny([...code, ...shared], it));
  return [
    source === undefined ? { kind: 'scratch', at } : { kind: 'home', at, source },
    ...empty.map(sealed),
  ];
}

function systemSteps(shared: readonly string[], home: readonly Step[]): Step[] {
  const system = systemPaths().filter((at) => entryAt(at));
  const isOwn = (at: string): boolean => !isWithinAny(shared, at);
  const trust = trustPaths().flatMap((path): Step[] => {
    const { real } = follow(path);
    if (!entryAt(real)) return [];
    const at = isWithinAny([...system, ...shared], path) ? real : path;
    return isWithinAny(system, at) ? [] : [{ kind: 'read', at, source: real }];
  });
  const optional = [...system.flatMap(systemStep), ...trust];
  optional.push(...home.filter(({ at }) => !isWithinAny(system, at)));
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
      case 'home':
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

/** The parts of acle's package that run. A user's folder may lie beside them in a checkout. */
const INSTALL_PARTS = ['bin', 'dist', 'src', 'gate-runtime', 'node_modules', 'package.json'];

/** What a server must not change even in a folder that it may write: it would run unconfined. */
export function protect(
  writes: readonly string[],
  loaded: readonly string[],
  variables: readonly string[],
): string[] {
  const isWritable = (path: string): boolean => isWithinAny(writes, path);
  const canChange = (path: string): boolean => isWritable(follow(path).real);
  const folders = writes.filter((path) => entryAt(path)?.isDirectory());
  const projects = [...new Set([...folders, process.cwd(), ...ancestorsOf(process.cwd())])];
  const ofProjects = projects.flatMap((project) =>
    projectConfigs(project).map(({ path }) => unitOf(path, project)),
  );
  // An entry's variables reach acle too. XDG_CONFIG_HOME is then the server's, not the clients'.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([it]) => !variables.includes(it)),
  );
  const ofClients = userConfigs({ home: homedir(), env, platform: process.platform });
  for (const { path } of ofClients) {
    if (canChange(unitOf(path, homedir()))) reserve(unitOf(path, homedir()));
  }
  const users = [...ofClients, ...userConfigs()];
  const ofUser = users.map(({ path }) => unitOf(path, homedir()));

  const configs = [...users, ...projects.flatMap(projectConfigs)].map(({ path }) => path);
  const install = INSTALL_PARTS.map((part) => join(PACKAGE_ROOT, part));
  const hoisted = ancestorsOf(PACKAGE_ROOT).filter((path) => basename(path) === 'node_modules');
  const wholePackage = isWritable(PACKAGE_ROOT) ? [PACKAGE_ROOT] : [];
  const acle = [...install, ...hoisted, ...wholePackage, process.execPath];
  const followed = [...acle, ...ofUser, ...ofProjects, ...configs, ...loaded].map((path) =>
    follow(resolve(path)),
  );
  const existing = followed.map(({ real }) => real).filter((path) => entryAt(path));
  const toHome = follow(resolve(homeLocation(process.env)));
  const links = [...followed, toHome].flatMap((it) => it.links).filter(isWritable);
  const holders = links.filter((link) => !isWithinAny(existing, link)).map(holderOf(writes));
  return [...new Set([...existing, ...holders])];
}

/** A client's own folder is protected whole, which covers files that are yet to be made in it. */
function unitOf(config: string, root: string): string {
  return dirname(config) === root ? config : dirname(config);
}

/** A mount needs something to cover, so a user-level configuration gets an empty stand-in. */
function reserve(path: string): void {
  if (entryAt(path)) return;
  try {
    const isFile = path.endsWith('.json');
    mkdirSync(isFile ? dirname(path) : path, { recursive: true, mode: 0o700 });
    if (isFile) writeFileSync(path, '{}\n', { flag: 'wx', mode: 0o600 });
  } catch {
    // Another launch made it first, or the server can't make it either.
  }
}

/** No mount can cover a link, so the folder that holds it is protected. */
function holderOf(writes: readonly string[]): (link: string) => string {
  return (link) => {
    if (!writes.includes(dirname(link))) return dirname(link);
    const cause = `The server could replace the link ${quote(link, 400)}, which must not change.`;
    const advice = 'Declare a narrower write path, or put what it links to in its place.';
    throw new AcleError('input_invalid', `${cause} ${advice}`);
  };
}
