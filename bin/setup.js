#!/usr/bin/env node
// Makes a checkout ready, with Node's built-ins alone. Everything it says goes to stderr.
//
//   node bin/setup.js           dependencies, build, and the programs that acle and its tests use
//   node bin/setup.js run       the same, without the programs that only tests use
//   node bin/setup.js build     the build alone
//   node bin/setup.js prepare   what npm runs on packing and installing; no system packages
import { spawnSync } from 'node:child_process';
import * as fs from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { createInterface } from 'node:readline/promises';
import { fileURLToPath } from 'node:url';

/** Debian's packages, each with the programs that show it is there, or a command that does. */
const PACKAGES = [
  { group: 'run', name: 'bubblewrap', programs: ['bwrap'] },
  { group: 'run', name: 'nftables', programs: ['nft'] },
  { group: 'run', name: 'iproute2', programs: ['ip'] },
  { group: 'run', name: 'strace', programs: ['strace'] },
  { group: 'run', name: 'util-linux', programs: ['unshare', 'nsenter'] },
  { group: 'test', name: 'swtpm', programs: ['swtpm'] },
  { group: 'test', name: 'swtpm-tools', programs: ['swtpm_setup'] },
  { group: 'test', name: 'tpm2-tools', programs: ['tpm2_quote'] },
  { group: 'test', name: 'git', programs: ['git'] },
  { group: 'test', name: 'redis-server', programs: ['redis-server'] },
  { group: 'test', name: 'nginx', programs: ['nginx'] },
  { group: 'test', name: 'python3', probe: ['/usr/bin/python3', '-c', 'import sqlite3'] },
  { group: 'test', name: 'python3-venv', probe: ['python3', '-c', 'import ensurepip'] },
  { group: 'test', name: 'chromium', programs: ['chromium'] },
  { group: 'test', name: 'tmux', programs: ['tmux'] },
  { group: 'test', name: 'zsh', programs: ['zsh'] },
  { group: 'test', name: 'fish', programs: ['fish'] },
  { group: 'test', name: 'openssl', programs: ['openssl'] },
  { group: 'test', name: 'golang-go', programs: ['go'] },
  { group: 'test', name: 'default-jdk-headless', programs: ['java', 'javac'] },
  { group: 'test', name: 'maven', programs: ['mvn'] },
  { group: 'test', name: 'perl', programs: ['perl'] },
  { group: 'test', name: 'python3-pip', probe: ['python3', '-c', 'import pip'] },
  { group: 'test', name: 'systemd', programs: ['systemd-analyze'] },
];

const ROOT = dirname(dirname(fileURLToPath(import.meta.url)));
const SOURCES = ['src', 'gate-runtime'];
const TSC = 'node_modules/typescript/bin/tsc';
const MANIFEST = 'bin/manifest.js';
const BUNDLE = 'bin/bundle.js';
const STAMP = 'dist/.built';

function say(message) {
  console.error(`setup: ${message}`);
}

function fail(message, status = 1) {
  say(message);
  process.exit(status);
}

function run([program, ...args], env = process.env) {
  // On Windows npm is a batch file, which only a shell can start.
  const shell = program === 'npm' && process.platform === 'win32';
  return spawnSync(program, args, { env, shell, stdio: ['inherit', 2, 2] }).status === 0;
}

function readJson(path) {
  try {
    return JSON.parse(fs.readFileSync(path, 'utf8'));
  } catch {
    return undefined;
  }
}

function checkNode() {
  const [major, minor] = process.versions.node.split('.').map(Number);
  if (major > 20 || (major === 20 && minor >= 19)) return;
  fail(`acle needs Node 20.19 or later, and this is ${process.version}. Upgrade Node.`);
}

function dependenciesAreCurrent() {
  const locked = readJson('package-lock.json')?.packages;
  if (!locked) return fs.existsSync(TSC);
  return Object.entries(locked).every(([path, { version, optional }]) => {
    if (path === '') return true;
    const installed = readJson(join(path, 'package.json'));
    return installed ? installed.version.replace(/^v|\+.*$/g, '') === version : optional;
  });
}

function installDependencies() {
  say('installing dependencies');
  // These override what an outer npm passes down. No dependency needs its install script, and
  // this package's own would start setup again.
  const local = ['--global=false', '--location=project', '--prefix=.', '--dry-run=false'];
  const quiet = ['--no-audit', '--no-fund', '--loglevel=error'];
  const env = { ...process.env, npm_config_allow_scripts: undefined };
  const install = ['npm', 'install', '--no-save', '--include=dev', '--ignore-scripts'];
  if (!run([...install, ...local, ...quiet], env)) {
    fail("npm couldn't install the dependencies. Its reason is above; fix that and try again.");
  }
}

function filesUnder(folder) {
  if (!fs.existsSync(folder)) return [];
  return fs
    .readdirSync(folder, { withFileTypes: true })
    .flatMap((entry) =>
      entry.isDirectory() ? filesUnder(join(folder, entry.name)) : join(folder, entry.name),
    );
}

function build() {
  const sources = SOURCES.flatMap(filesUnder).filter((path) => /(?<!\.d)\.tsx?$/.test(path));
  const outputs = new Set(
    sources.flatMap((path) =>
      ['.js', '.d.ts'].map((end) => join('dist', path.replace(/\.tsx?$/, end))),
    ),
  );
  // A command whose source is gone would still run, and still be packed.
  for (const path of SOURCES.flatMap((folder) => filesUnder(join('dist', folder)))) {
    if (!outputs.has(path)) fs.rmSync(path);
  }
  const inputs = [...sources, 'package.json', 'tsconfig.json', TSC, BUNDLE].map((path) => {
    const { mtimeMs, size } = fs.statSync(path);
    return [path, mtimeMs, size];
  });
  const isComplete = () => [...outputs].every((path) => fs.existsSync(path));
  if (isComplete() && JSON.stringify(readJson(STAMP)) === JSON.stringify(inputs)) return;
  say('building');
  const compile = () => {
    if (run([process.execPath, TSC, '--noCheck'])) return;
    fail('the build failed. Correct the errors above and try again.');
  };
  compile();
  if (!isComplete()) {
    // An incremental build doesn't notice that one of its outputs was deleted.
    fs.rmSync('dist/.tsbuildinfo', { force: true });
    compile();
  }
  if (!run([process.execPath, MANIFEST])) fail('listing the commands failed. See above.');
  if (!run([process.execPath, BUNDLE])) fail('bundling failed. See above.');
  fs.writeFileSync(STAMP, JSON.stringify(inputs));
}

/**
 * For `npm install -g GIT_URL`, npm runs `npm install` in a temporary clone. That inherits `-g`,
 * and so replaces the folder that the package is about to be unpacked in with a link to the clone.
 * This puts a folder back. package.json bundles one small dependency for the same reason: npm then
 * unpacks this package before its dependencies, which would otherwise be lost with the folder.
 */
function undoLinkToTemporaryClone() {
  const prefix = process.env.npm_config_global_prefix;
  if (!prefix || !/[\\/]tmp[\\/]git-clone[^\\/]*$/.test(ROOT)) return;
  const lib = process.platform === 'win32' ? prefix : join(prefix, 'lib');
  const folder = join(lib, 'node_modules', 'acle');
  // The inner install needs its link until it ends, and it alone has this variable.
  if (process.env._PACOTE_NO_PREPARE_ || !fs.existsSync(folder)) return;
  if (fs.realpathSync(folder) !== fs.realpathSync(ROOT)) return;
  fs.unlinkSync(folder);
  fs.mkdirSync(folder);
}

function hasProgram(name) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', '/sbin'];
  return folders.some((folder) => fs.existsSync(join(folder, name)));
}

function isInstalled({ programs, probe }) {
  return probe ? spawnSync(probe[0], probe.slice(1)).status === 0 : programs.every(hasProgram);
}

async function agrees(question) {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return false;
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal.question(`setup: ${question} [y/N] `).catch(() => '');
  terminal.close();
  return /^y(es)?$/i.test(answer.trim());
}

/** Never fails: acle says for itself what it can't do without a program, and so does a test. */
async function provideSystemPackages(groups) {
  const wanted = PACKAGES.filter(({ group }) => groups.includes(group));
  const missing = () => wanted.filter((entry) => !isInstalled(entry)).map(({ name }) => name);
  const names = missing();
  if (names.length === 0) return;
  const list = names.join(' ');
  if (process.platform !== 'linux')
    return say(`the sandbox needs Linux. Going on without: ${list}`);
  if (!hasProgram('apt-get')) {
    return say(`going on without these; install your system's equivalents: ${list}`);
  }
  // A source that fails to update needn't be one that these packages come from.
  const command = `apt-get update -qq; apt-get install -y -qq --no-install-recommends ${list}`;
  if (process.getuid() === 0) {
    say(`installing the Debian packages ${list}`);
    run(['/bin/sh', '-c', command], { ...process.env, DEBIAN_FRONTEND: 'noninteractive' });
  } else {
    say(`some programs are missing. This installs them:\n\n  sudo sh -c '${command}'\n`);
    if (await agrees('Run it now?')) run(['sudo', 'sh', '-c', command]);
  }
  const left = missing();
  say(left.length === 0 ? `installed ${list}` : `going on without: ${left.join(' ')}`);
}

const [mode = 'test', ...extra] = process.argv.slice(2);
if (!['test', 'run', 'build', 'prepare'].includes(mode) || extra.length > 0) {
  fail('usage: node bin/setup.js [run|build|prepare]', 2);
}
checkNode();
process.chdir(ROOT);
const withPrograms = mode === 'test' || mode === 'run';
if (withPrograms ? !dependenciesAreCurrent() : !fs.existsSync(TSC)) installDependencies();
build();
if (mode === 'prepare') undoLinkToTemporaryClone();
if (withPrograms) await provideSystemPackages(['run', mode]);
