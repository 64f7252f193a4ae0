import { mkdirSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { basename, dirname, join, resolve } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { PACKAGE_ROOT } from '../../src/core/platform/package.js';
import { ancestorsOf, follow, isWithinAny } from '../../src/core/platform/paths.js';
import { homeLocation } from '../../src/core/storage/home.js';
import { quote } from '../../src/core/text/text.js';
import { projectConfigs, userConfigs } from './client-configs.js';
import { entryAt } from './paths.js';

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
