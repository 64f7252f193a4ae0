import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa, type ResultPromise } from 'execa';
import { afterAll, vi } from 'vitest';

import { scratch } from './cli.js';

export const TPM_PROGRAMS = ['swtpm', 'swtpm_setup', 'tpm2_quote'];

const started: Swtpm[] = [];
afterAll(() => Promise.all(started.map((tpm) => tpm.stop())));

/** A software TPM on a unix socket, which stops when the test file ends. */
export class Swtpm {
  readonly folder = scratch();
  /** The certificate of the authority that signed this TPM's EK certificate. */
  readonly maker = join(this.folder, 'issuer.pem');
  #socket = join(this.folder, 'socket');
  #process: ResultPromise | undefined;

  /** A TPM that is not `certified` has neither an EK certificate nor a persisted EK. */
  static async start({ certified = true } = {}) {
    const tpm = new Swtpm();
    started.push(tpm);
    mkdirSync(tpm.path('state'));
    if (certified) await tpm.#manufacture();
    await tpm.start();
    return tpm;
  }

  get tcti() {
    return `swtpm:path=${this.#socket}`;
  }

  path(name: string) {
    return join(this.folder, name);
  }

  /** Powers the TPM on, with its PCRs reset. With `replacing`, it takes that TPM's socket. */
  async start(replacing: Swtpm = this) {
    await Promise.all([this.stop(), replacing.stop()]);
    this.#socket = replacing.#socket;
    this.#process = execa(
      'swtpm',
      [
        ...['socket', '--tpm2', '--tpmstate', `dir=${this.path('state')}`],
        ...['--server', `type=unixio,path=${this.#socket}`],
        ...['--ctrl', `type=unixio,path=${this.#socket}.ctrl`],
        ...['--flags', 'not-need-init,startup-clear'],
      ],
      { stdio: 'ignore', reject: false },
    );
    await vi.waitFor(() => this.tool('getrandom', '--hex', '1'), { timeout: 30_000 });
  }

  async stop() {
    this.#process?.kill();
    await this.#process;
    this.#process = undefined;
  }

  /** Runs `tpm2_NAME` in this TPM's folder. */
  tool(name: string, ...args: string[]) {
    return execa(`tpm2_${name}`, args, { cwd: this.folder, env: { TPM2TOOLS_TCTI: this.tcti } });
  }

  async #manufacture() {
    const files = {
      'ca.conf': [
        `statedir = ${this.folder}`,
        `signingkey = ${this.path('issuer.key')}`,
        `issuercert = ${this.maker}`,
        `certserial = ${this.path('serial')}`,
      ],
      'ca.options': [
        '--platform-manufacturer test',
        '--platform-version 1',
        '--platform-model test',
      ],
      'setup.conf': [
        'create_certs_tool = swtpm_localca',
        `create_certs_tool_config = ${this.path('ca.conf')}`,
        `create_certs_tool_options = ${this.path('ca.options')}`,
      ],
    };
    for (const [name, lines] of Object.entries(files)) {
      writeFileSync(this.path(name), `${lines.join('\n')}\n`);
    }
    await execa('swtpm_setup', [
      ...['--tpm2', '--tpmstate', this.path('state'), '--create-ek-cert'],
      ...['--config', this.path('setup.conf'), '--pcr-banks', 'sha1,sha256'],
    ]);
  }
}
