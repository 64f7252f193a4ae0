import { mkdtemp, realpath, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { execa } from 'execa';

import { AcleError, isErrorCode } from '../../core/errors/errors.js';
import { type JsonObject, objectOf } from '../../core/json/json.js';
import { parseJson } from '../../core/json/parse-json.js';
import { PACKAGE_ROOT } from '../../core/platform/package.js';

const BIN = join(PACKAGE_ROOT, 'bin', 'run.js');

/** A temporary folder with a home of its own, in which the real CLI is run as a user would. */
export class Workshop {
  readonly #stopping = new AbortController();
  readonly #running: Promise<unknown>[] = [];

  private constructor(readonly folder: string) {}

  static async open(): Promise<Workshop> {
    return new Workshop(await realpath(await mkdtemp(join(tmpdir(), 'acle-demo-'))));
  }

  path(...segments: string[]): string {
    return join(this.folder, ...segments);
  }

  /** The command's `--json` object, or for a command that serves, the one that says it is ready. */
  async run(args: readonly string[], server: readonly string[] = []): Promise<JsonObject> {
    const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('ACLE_'));
    const child = execa(process.execPath, [BIN, ...args, '--json', '--', ...server], {
      cwd: this.folder,
      env: { ...Object.fromEntries(inherited), ACLE_HOME: this.path('home') },
      extendEnv: false,
      stdin: 'ignore',
      reject: false,
      cancelSignal: this.#stopping.signal,
    });
    this.#running.push(child);
    const line: unknown = (await child[Symbol.asyncIterator]().next()).value;
    if (typeof line === 'string') return objectOf(parseJson(line));
    const { stderr, isCanceled } = await child;
    if (isCanceled) throw new AcleError('cancelled', 'The demo was stopped.');
    throw new AcleError('internal', `"acle ${args[0] ?? ''}" printed nothing.\n${stderr}`);
  }

  /** Like {@link run}, for a step that must succeed. */
  async must(args: readonly string[], server?: readonly string[]): Promise<JsonObject> {
    const outcome = await this.run(args, server);
    const { ok, code, message } = outcome;
    if (ok === true) return outcome;
    const why = typeof message === 'string' ? message : 'A step of the demo failed.';
    throw new AcleError(isErrorCode(code) ? code : 'internal', why);
  }

  async close(): Promise<void> {
    this.#stopping.abort();
    await Promise.all(this.#running);
    await rm(this.folder, { recursive: true, force: true, maxRetries: 3 });
  }
}
