import { existsSync } from 'node:fs';
import { join } from 'node:path';

import { AcleError } from '../../errors/errors.js';
import type { Log } from '../../errors/log.js';
import type { Home } from '../../storage/home.js';
import { withLock } from '../../storage/lock.js';
import { quote } from '../../text/text.js';
import type { Attester, EvidenceChecker } from '../evidence.js';
import { SIMULATOR_TCTI, TpmAttester } from './attester.js';
import { readCertificates, readEkCertificate } from './certificate.js';
import { reEnrol, tpmChecker } from './checker.js';
import { beginEnrolment } from './enrolment.js';
import { type Enrolment, Enrolments, isSimulated, NO_BOOT_WARNING } from './enrolment-file.js';
import { DEFAULT_PCRS, pcrsIn } from './pcrs.js';
import { attestationKey } from './public-area.js';

/** The gate's end of `--tpm` for a separate Verifier, which holds the enrolment. */
export function tpmForService(tcti: string, log: Log, pcrs?: readonly number[]): Attester {
  if (SIMULATOR_TCTI.test(tcti)) log.warn(NO_BOOT_WARNING);
  return new TpmAttester(tcti, pcrs);
}

/**
 * Both ends of `--tpm` for a Verifier in the gate's own process. A TCTI is enrolled on its first
 * use only: another TPM that turns up there later is refused. `pcrs` are those to enrol.
 */
export async function localTpm(
  home: Home,
  tcti: string,
  log: Log,
  pcrs?: readonly number[],
): Promise<{ attester: Attester; checker: EvidenceChecker }> {
  const enrolments = await Enrolments.open(home);
  const enrolment =
    (await enrolments.named(tcti)) ??
    (await withLock(
      join(enrolments.folder, 'enrolling'),
      async () => (await enrolments.named(tcti)) ?? enrol(tcti, pcrs, enrolments, log),
    ));
  const [{ id }, enrolled] = [attestationKey(enrolment.key), pcrsIn(enrolment.pcrs)];
  if (pcrs && [...new Set(pcrs)].sort((a, b) => a - b).join() !== enrolled.join()) {
    const cause = `The TPM is enrolled with PCRs ${enrolled.join()}, not those of --tpm-pcrs.`;
    throw new AcleError('usage', `${cause} To change them, ${reEnrol(id)}`);
  }
  if (enrolment.format === 1 && !pcrs) {
    const missing = DEFAULT_PCRS.filter((pcr) => !enrolled.includes(pcr)).join(', ');
    const cause = `The TPM's enrolment leaves out PCRs ${missing}, and so the initrd and the kernel's command line.`;
    log.warn(`${cause} To cover them, ${reEnrol(id)}`);
  }
  if (SIMULATOR_TCTI.test(tcti) || isSimulated(enrolment)) log.warn(NO_BOOT_WARNING);
  return { attester: new TpmAttester(tcti, enrolled), checker: tpmChecker(enrolments, id) };
}

async function enrol(
  tcti: string,
  pcrs: readonly number[] | undefined,
  enrolments: Enrolments,
  log: Log,
): Promise<Enrolment> {
  const file = join(enrolments.folder, 'ek-certificate.pem');
  const certificate = existsSync(file) ? await readEkCertificate(file) : undefined;
  const attester = new TpmAttester(tcti, pcrs, certificate);
  const makers = join(enrolments.folder, 'makers.pem');
  const endorsers = existsSync(makers)
    ? await readCertificates(makers, 'list of TPM makers')
    : 'operator';
  const pending = beginEnrolment(await attester.requestEnrolment(), endorsers, Date.now());
  const answer = await attester.answerEnrolment(pending.challenge);
  const enrolment = await enrolments.add(tcti, pending.finish(answer));
  const trust =
    enrolment.maker === undefined
      ? `No EK certificate was checked, since ${makers} does not exist.`
      : `Its EK certificate is from ${quote(enrolment.maker)}.`;
  const reference = `Its PCR values of ${enrolment.enrolledAt} are the reference.`;
  log.info(`Enrolled the TPM at ${quote(tcti)} on first use. ${reference} ${trust}`);
  return enrolment;
}
