import type { X509Certificate } from 'node:crypto';
import { readFile, writeFile } from 'node:fs/promises';

import type { Attester } from '../evidence.js';
import { answerBinding, type EnrolmentRequest, readChallenge } from './enrolment.js';
import { DEFAULT_PCRS } from './pcrs.js';
import { qualifyingData, type Quote } from './quote.js';
import { Tools, TpmRefusal, type Turn } from './tools.js';

// Hierarchies go by number, since tpm2-tools would take "e" for a file of that name.
const OWNER = '0x40000001';
const ENDORSEMENT = '0x4000000B';
const EK_HANDLE = '0x81010001';
const EK_CERTIFICATE_INDEX = '0x01C00002';
const AK_HANDLE = '0x8101AC1E';
const AK_ATTRIBUTES = 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|sign';

/** TPM_RC_HANDLE for a command's first handle, and TPM_RC_NV_DEFINED. */
const NO_SUCH_HANDLE = 0x18b;
const HANDLE_TAKEN = 0x14c;

/** The magic number and version that start a tpm2-tools credential file. */
const CREDENTIAL_HEADER = Buffer.from('badcc0de00000001', 'hex');

export const SIMULATOR_TCTI = /^(swtpm|mssim|libtpms)/;

/**
 * How `tpm2_getcap` shows the start of the vendor's text for libtpms, swtpm and IBM's simulator
 * ("SW"), and for the reference simulator ("xCG"). A virtual machine has these behind a device.
 */
const SIMULATOR_VENDOR = /^TPM2_PT_VENDOR_STRING_1:\s+raw: 0x(53572020|78434720)$/m;

/** The TPM on the gate's machine. It keeps no connection, so it recovers when the TPM does. */
export class TpmAttester implements Attester {
  readonly kind = 'tpm';
  readonly #tools: Tools;
  #simulated: boolean | undefined;

  constructor(
    private readonly tcti: string,
    private readonly pcrs: readonly number[] = DEFAULT_PCRS,
    /** For a TPM that keeps its EK certificate outside the chip. */
    private readonly certificate?: X509Certificate,
  ) {
    this.#tools = new Tools(tcti);
  }

  attest(binding: string): Promise<Quote> {
    return this.#tools.take((turn) => this.#quote(turn, binding));
  }

  requestEnrolment(): Promise<EnrolmentRequest> {
    return this.#tools.take(async (turn) => {
      const attestationKey = await loadAttestationKey(turn);
      await loadEndorsementKey(turn);
      await turn.flush();
      const request = {
        format: 1,
        attestationKey,
        endorsementKey: await read(turn, 'ek.pub'),
      } as const;
      if (this.certificate)
        return { ...request, certificate: this.certificate.raw.toString('base64') };
      const certified = await unless(
        NO_SUCH_HANDLE,
        turn.run('nvread', '-o', turn.file('ek.der'), EK_CERTIFICATE_INDEX),
      );
      return certified ? { ...request, certificate: await read(turn, 'ek.der') } : request;
    });
  }

  async answerEnrolment(challenge: unknown): Promise<Quote> {
    const { blob, seed } = readChallenge(challenge);
    const parts = [blob, seed].map((part) => Buffer.from(part, 'base64'));
    return this.#tools.take(async (turn) => {
      await writeFile(turn.file('credential'), Buffer.concat([CREDENTIAL_HEADER, ...parts]));
      return this.#quote(turn, answerBinding(await activateCredential(turn)));
    });
  }

  async #quote(turn: Turn, binding: string): Promise<Quote> {
    this.#simulated ??=
      SIMULATOR_TCTI.test(this.tcti) ||
      SIMULATOR_VENDOR.test(await turn.run('getcap', 'properties-fixed'));
    const quote = await makeQuote(turn, this.pcrs, binding);
    return this.#simulated ? { ...quote, simulated: true } : quote;
  }
}

async function makeQuote(turn: Turn, selected: readonly number[], binding: string): Promise<Quote> {
  const { run, file } = turn;
  const key = await loadAttestationKey(turn);
  await run(
    'quote',
    ...['-c', AK_HANDLE, '-g', 'sha256', '-l', `sha256:${selected.join(',')}`],
    ...['-q', qualifyingData(binding), '-m', file('attest'), '-s', file('signature')],
    ...['-o', file('pcrs'), '-F', 'values'],
  );
  const [attest, signature, pcrs] = await Promise.all([
    read(turn, 'attest'),
    read(turn, 'signature'),
    read(turn, 'pcrs'),
  ]);
  return { format: 1, key, attest, signature, pcrs };
}

/**
 * The key is a primary one, derived from the endorsement seed, so every process makes the same
 * key, and it comes back after it is evicted. It is persisted because loading it costs a slot.
 */
async function loadAttestationKey(turn: Turn): Promise<string> {
  const { run, file, flush } = turn;
  const readPublic = (): Promise<string> =>
    run('readpublic', '-c', AK_HANDLE, '-o', file('ak.pub'));
  if (!(await unless(NO_SUCH_HANDLE, readPublic()))) {
    const template = ['-g', 'sha256', '-G', 'ecc256:ecdsa-sha256:null', '-a', AK_ATTRIBUTES];
    await run('createprimary', '-C', ENDORSEMENT, ...template, '-c', file('ak.ctx'));
    await unless(HANDLE_TAKEN, run('evictcontrol', '-C', OWNER, '-c', file('ak.ctx'), AK_HANDLE));
    await flush();
    await readPublic();
  }
  return read(turn, 'ak.pub');
}

/** Writes `ek.pub`, and gives what tpm2-tools takes for the key. */
async function loadEndorsementKey({ run, file }: Turn): Promise<string> {
  const persisted = run('readpublic', '-c', EK_HANDLE, '-o', file('ek.pub'));
  if (await unless(NO_SUCH_HANDLE, persisted)) return EK_HANDLE;
  await run('createek', '-G', 'rsa', '-c', file('ek.ctx'), '-u', file('ek.pub'));
  return file('ek.ctx');
}

async function activateCredential(turn: Turn): Promise<Buffer> {
  const { run, file, flush } = turn;
  const endorsementKey = await loadEndorsementKey(turn);
  await flush();
  const session = file('session');
  await run('startauthsession', '--policy-session', '-S', session);
  try {
    await run('policysecret', '-S', session, '-c', ENDORSEMENT);
    await run(
      'activatecredential',
      ...['-c', AK_HANDLE, '-C', endorsementKey, '-P', `session:${session}`],
      ...['-i', file('credential'), '-o', file('secret')],
    );
  } finally {
    // A saved session outlives its process even behind a resource manager.
    await run('flushcontext', session).catch(() => undefined);
    await flush();
  }
  return readFile(file('secret'));
}

/** Whether a command succeeded. Any failure but the expected one is thrown. */
async function unless(responseCode: number, command: Promise<unknown>): Promise<boolean> {
  try {
    await command;
    return true;
  } catch (error) {
    if (error instanceof TpmRefusal && error.responseCode === responseCode) return false;
    throw error;
  }
}

function read({ file }: Turn, name: string): Promise<string> {
  return readFile(file(name), 'base64');
}
