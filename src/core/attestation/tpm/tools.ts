import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { AcleError } from '../../errors/errors.js';
import { digestBytes } from '../../json/digest.js';
import { Mutex } from '../../platform/mutex.js';
import { withLock } from '../../storage/lock.js';
import { quote } from '../../text/text.js';

/** A hardware TPM can take this long to derive an RSA key. */
const CREATE_TIMEOUT_MS = 120_000;
const TIMEOUT_MS = 20_000;

/** TPM_RC_OBJECT_MEMORY, SESSION_MEMORY, MEMORY and SESSION_HANDLES. */
const OUT_OF_SLOTS = new Set([0x902, 0x903, 0x904, 0x905]);

/** A command that the TPM received and refused. */
export class TpmRefusal extends AcleError {
  constructor(
    message: string,
    readonly responseCode: number,
  ) {
    super('unreachable', message);
  }
}

/** One turn at the TPM, with a private folder for the files that tpm2-tools reads and writes. */
export interface Turn {
  /** Gives what the tool printed. */
  readonly run: (tool: string, ...args: string[]) => Promise<string>;
  readonly file: (name: string) => string;
  /** Unloads the objects and sessions that earlier commands left in the TPM. */
  readonly flush: () => Promise<void>;
}

/** Runs tpm2-tools against one TPM, a turn at a time. */
export class Tools {
  readonly #mutex = new Mutex();
  /** A resource manager keeps its clients apart, and cleans up after them. */
  readonly #managed: boolean;

  constructor(private readonly tcti: string) {
    if (!/^(?!none$)[a-z][\w-]*(:.+)?$/.test(tcti)) {
      const examples = 'device:/dev/tpmrm0 or swtpm:path=SOCKET';
      throw new AcleError('usage', `--tpm is ${quote(tcti)}. Give a TCTI, such as ${examples}.`);
    }
    this.#managed = /^(device:\/dev\/tpmrm\d+$|tabrmd)/.test(tcti);
  }

  take<T>(work: (turn: Turn) => Promise<T>): Promise<T> {
    // The lock is not in the home, since processes with different homes can share a TPM.
    const name = `acle-tpm-${process.getuid?.() ?? 0}-${digestBytes(this.tcti).slice(-16)}`;
    return this.#mutex.run(() =>
      this.#managed ? this.#turn(work) : withLock(join(tmpdir(), name), () => this.#turn(work)),
    );
  }

  async #turn<T>(work: (turn: Turn) => Promise<T>): Promise<T> {
    const folder = await mkdtemp(join(tmpdir(), 'acle-tpm-'));
    const turn: Turn = {
      run: (tool, ...args) => this.#run(tool, args),
      file: (name) => join(folder, name),
      flush: () => this.#flush(),
    };
    try {
      return await work(turn).catch(async (error: unknown) => {
        if (!(error instanceof TpmRefusal && OUT_OF_SLOTS.has(error.responseCode))) throw error;
        // A command that was killed keeps its slots until someone frees them.
        await this.#flush();
        return work(turn);
      });
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }

  async #flush(): Promise<void> {
    if (this.#managed) return;
    for (const kind of ['--transient-object', '--loaded-session', '--saved-session']) {
      await this.#run('flushcontext', [kind]);
    }
  }

  async #run(tool: string, args: readonly string[]): Promise<string> {
    const { execa } = await import('execa');
    const program = `tpm2_${tool}`;
    const { failed, code, timedOut, stdout, stderr } = await execa(
      program,
      [`--tcti=${this.tcti}`, ...args],
      {
        stdin: 'ignore',
        reject: false,
        timeout: tool.startsWith('create') ? CREATE_TIMEOUT_MS : TIMEOUT_MS,
        killSignal: 'SIGKILL',
      },
    );
    if (!failed) return stdout;
    if (code === 'ENOENT') {
      throw new AcleError('unreachable', `--tpm needs ${program}. Install the tpm2-tools package.`);
    }
    const [line, responseCode] = /Esys_\w+\((0x[0-9A-F]{1,3})\) - .*/i.exec(stderr) ?? [];
    if (line !== undefined) {
      const cause = `The TPM refused ${program}: ${quote(line, 200)}.`;
      const advice =
        'Check that it has been started up, and that its hierarchies have no password.';
      throw new TpmRefusal(`${cause} ${advice}`, Number(responseCode));
    }
    const reason = timedOut ? 'no answer' : (/^ERROR: (.*)/m.exec(stderr)?.[1] ?? 'it failed');
    const cause = `Can't use the TPM at ${quote(this.tcti)} (${program}: ${quote(reason, 200)}).`;
    const advice = 'Check --tpm, that the TPM is running, and that this user may open it.';
    throw new AcleError('unreachable', `${cause} ${advice}`);
  }
}
