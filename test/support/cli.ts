import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

import { execa } from 'execa';
import { afterAll } from 'vitest';

import { runResident, stopResident } from './resident.js';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const BIN = join(ROOT, 'bin', 'run.js');

const folders: string[] = [];
afterAll(async () => {
  await stopResident();
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});

/** An empty folder that goes when the test file ends. */
export function scratch(): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), 'acle-test-')));
  folders.push(folder);
  return folder;
}

/** Someone with a working folder and an acle home of their own, who runs the built CLI. */
export class User {
  readonly cwd = scratch();
  readonly home = join(scratch(), 'home');
  readonly env: Record<string, string> = {
    ACLE_HOME: this.home,
    PATH: [join(ROOT, 'node_modules', '.bin'), process.env.PATH].join(delimiter),
  };
  /** A command line that runs acle's. */
  wrapper: string[] = [];

  path(...segments: string[]) {
    return join(this.cwd, ...segments);
  }

  /** Starts `acle`. Await it for `exitCode`, `stdout` and `stderr`. */
  run(args: string[], options: { input?: string; env?: Record<string, string> } = {}) {
    const env = { ...this.env, ...options.env };
    const stdin = options.input === undefined ? {} : { input: options.input };
    const [program = '', ...words] = [...this.wrapper, process.execPath, BIN, ...args];
    return execa(program, words, { cwd: this.cwd, env, reject: false, ...stdin });
  }

  /** Runs `acle … --json`, and gives its object with `exitCode` and `stderr` added. */
  async json(args: string[], options: Parameters<User['run']>[1] = {}) {
    const at = args.includes('--') ? args.indexOf('--') : args.length;
    const words = args.toSpliced(at, 0, '--json');
    const isPlain = this.wrapper.length === 0 && options.input === undefined;
    const shared = isPlain
      ? runResident(words, this.cwd, { ...this.env, ...options.env })
      : undefined;
    const { stdout, stderr, exitCode } = await (shared ?? this.run(words, options));
    if (stdout === '') throw new Error(`acle ${args.join(' ')} printed nothing:\n${stderr}`);
    return { ...JSON.parse(stdout), exitCode, stderr };
  }

  /** Like {@link json}, for a step that must succeed. */
  async must(args: string[], options: Parameters<User['run']>[1] = {}) {
    const outcome = await this.json(args, options);
    if (outcome.exitCode !== 0) throw new Error(`acle ${args[0]}: ${JSON.stringify(outcome)}`);
    return outcome;
  }
}
