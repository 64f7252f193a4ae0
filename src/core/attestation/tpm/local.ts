import { existsSync } from 'node:fs';
import { join } from 'node:path';

import type { Home } from '../../base/home.js';
import { withLock } from '../../base/lock.js';
import type { Log } from '../../base/log.js';
import { quote } from '../../base/text.js';
import type { Attester, EvidenceChecker } from '../evidence.js';
import { TpmAttester } from './attester.js';
import { readCertificates } from './certificate.js';
import { tpmChecker } from './checker.js';
import { type Enrolment, Enrolments, measuredNoBoot, NO_BOOT_WARNING } from './enrolment-file.js';
import { beginEnrolment } from './enrolment.js';
import { attestationKey } from './public-area.js';

const SIMULATED = /^(swtpm|mssim|libtpms)/;

/** The gate's end of `--tpm` for a separate Verifier, which holds the enrolment. */
export function tpmForService(tcti: string, log: Log): Attester {
  if (SIMULATED.test(tcti)) log.warn(NO_BOOT_WARNING);
  return new TpmAttester(tcti);
}

/**
 * Both ends of `--tpm` for a Verifier in the gate's own process. A TCTI is enrolled on its first
 * use only: another TPM that turns up there later is refused.
 */
export async function localTpm(
  home: Home,
  tcti: string,
  log: Log,
): Promise<{ attester: Attester; checker: EvidenceChecker }> {
  const attester = new TpmAttester(tcti);
  const enrolments = await Enrolments.open(home);
  const enrolment =
    (await enrolments.named(tcti)) ??
    (await withLock(
      join(enrolments.folder, 'enrolling'),
      async () => (await enrolments.named(tcti)) ?? enrol(attester, tcti, enrolments, log),
    ));
  if (SIMULATED.test(tcti) || measuredNoBoot(enrolment)) log.warn(NO_BOOT_WARNING);
  return { attester, checker: tpmChecker(enrolments, attestationKey(enrolment.key).id) };
}

async function enrol(
  attester: TpmAttester,
  tcti: string,
  enrolments: Enrolments,
  log: Log,
): Promise<Enrolment> {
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
