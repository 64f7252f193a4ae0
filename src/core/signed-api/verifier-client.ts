import type { Evidence } from '../attestation/evidence.js';
import type { TpmAttester } from '../attestation/tpm/attester.js';
import type { Verifier } from '../attestation/verifier.js';
import { type ServiceAccess, ServiceClient } from './client.js';
import { APPRAISE, BEGIN_ENROLMENT, CHALLENGE, FINISH_ENROLMENT } from './verifier-routes.js';

/** `acle verifier serve`, from the gate's side. Whoever uses an appraisal checks its signature. */
export class RemoteVerifier implements Verifier {
  readonly #client: ServiceClient;

  constructor(access: ServiceAccess) {
    this.#client = new ServiceClient('Verifier', access);
  }

  async challenge(): Promise<string> {
    return (await this.#client.call(CHALLENGE, {})).nonce;
  }

  async appraise(evidence: Evidence): Promise<string> {
    return (await this.#client.call(APPRAISE, evidence)).appraisal;
  }

  /** Gives the id under which the Verifier's operator can approve the TPM. */
  async enrol(tpm: TpmAttester): Promise<string> {
    const keys = await tpm.requestEnrolment();
    const { session, challenge } = await this.#client.call(BEGIN_ENROLMENT, keys);
    const answer = await tpm.answerEnrolment(challenge);
    return (await this.#client.call(FINISH_ENROLMENT, { session, answer })).request;
  }
}
