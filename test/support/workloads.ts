import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';

import { execa } from 'execa';
import { expect } from 'vitest';

import { builderOf } from '../../gate-runtime/process/target.js';
import { draftWorkload, prepareWorkload } from '../../gate-runtime/workload/prepare.js';
import type { Workload } from '../../gate-runtime/workload/workload.js';
import type { DeclaredWorkload } from '../../src/core/manifest/format.js';
import { Home } from '../../src/core/storage/home.js';
import { ROOT, scratch } from './cli.js';
import { sampleManifest } from './manifests.js';

/** A working folder with a home of its own, in which servers are written and measured. */
export class Site {
  readonly cwd = scratch();
  readonly homeFolder = scratch();
  readonly warnings: string[] = [];
  readonly env: NodeJS.ProcessEnv = {
    ...process.env,
    PATH: [join(ROOT, 'node_modules', '.bin'), process.env.PATH].join(delimiter),
  };
  declaredPaths: string[] | undefined;
  unconfined = false;
  endpoints: string[] = [];

  constructor(files: Record<string, string | object> = {}) {
    this.write(files);
  }

  path(...segments: string[]) {
    return join(this.cwd, ...segments);
  }

  /** An object is written as JSON, `-> TARGET` makes a link, and `#!` an executable. */
  write(files: Record<string, string | object>) {
    for (const [name, content] of Object.entries(files)) {
      const text = typeof content === 'string' ? content : JSON.stringify(content);
      const mode = text.startsWith('#!') ? 0o755 : 0o644;
      mkdirSync(dirname(this.path(name)), { recursive: true });
      if (text.startsWith('-> ')) symlinkSync(text.slice(3), this.path(name));
      else writeFileSync(this.path(name), text, { mode });
    }
  }

  async surroundings() {
    const log = { info: () => undefined, warn: (text: string) => this.warnings.push(text) };
    const { cwd, env, declaredPaths, unconfined } = this;
    const builder = builderOf({ resolve: new Map() }, this.endpoints);
    const home = await Home.open(this.homeFolder);
    return { home, cwd, env, log, declaredPaths, unconfined, builder };
  }

  async draft(command: string[], leaveOut: string[] = []) {
    return draftWorkload(command, await this.surroundings(), leaveOut);
  }

  async prepare(command: string[], workload: DeclaredWorkload, version = '1.0.0') {
    const manifest = sampleManifest({ workload, version });
    return prepareWorkload(command, manifest, await this.surroundings());
  }
}

/** Runs a workload with nothing but /usr, its own mounts and `shared`, and gives its output. */
export async function runConfined({ confined }: Workload, shared: string[] = [], input = '') {
  const { argv, cwd, env, mounts } = confined;
  const options = [
    ...['--unshare-all', '--die-with-parent', '--ro-bind', '/usr', '/usr', '--dev', '/dev'],
    ...['bin', 'lib', 'lib64'].flatMap((name) => ['--symlink', `usr/${name}`, `/${name}`]),
    ...['--proc', '/proc', '--tmpfs', '/tmp', '--dir', cwd, '--chdir', cwd, '--clearenv'],
    ...Object.entries({ HOME: '/tmp', ...env }).flatMap((variable) => ['--setenv', ...variable]),
    ...shared.flatMap((path) => ['--bind', path, path]),
    ...mounts.flatMap(({ source, target }) => ['--ro-bind', source, target]),
  ];
  return (await execa('bwrap', [...options, ...argv], { input })).stdout;
}

export async function runUnconfined({ unconfined: { argv, cwd, env } }: Workload) {
  return (await execa(argv[0]!, argv.slice(1), { cwd, env, extendEnv: false, input: '' })).stdout;
}

/** The name that a real MCP server gives when it is started confined. */
export async function serverName(workload: Workload, shared: string[] = []) {
  const clientInfo = { name: 'test', version: '1' };
  const params = { protocolVersion: '2025-06-18', capabilities: {}, clientInfo };
  const request = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'initialize', params });
  return JSON.parse(await runConfined(workload, shared, `${request}\n`)).result.serverInfo.name;
}

/** For `rejects.toMatchObject`. */
export function failure(code: string, message: RegExp) {
  return { code, message: expect.stringMatching(message) };
}
