import type { X509Certificate } from 'node:crypto';

import { LRUCache } from 'lru-cache';

import { softwareChecker } from '../../core/attestation/evidence.js';
import { tpmChecker } from '../../core/attestation/tpm/checker.js';
import { beginEnrolment, type PendingEnrolment } from '../../core/attestation/tpm/enrolment.js';
import { Enrolments, holdForApproval } from '../../core/attestation/tpm/enrolment-file.js';
import { LocalVerifier } from '../../core/attestation/verifier.js';
import { AcleError } from '../../core/errors/errors.js';
import type { Log } from '../../core/errors/log.js';
import { homeKey, publishedKeys, toJwks } from '../../core/identity/keys.js';
import { PinnedKeys } from '../../core/identity/trusted-keys.js';
import { randomId } from '../../core/json/digest.js';
import type { Clock } from '../../core/platform/clock.js';
import type { Policy } from '../../core/policy/load.js';
import {
  APPRAISE,
  BEGIN_ENROLMENT,
  CHALLENGE,
  FINISH_ENROLMENT,
  type Handler,
} from '../../core/signed-api/route.js';
import type { Home } from '../../core/storage/home.js';
import type { ServiceRules } from '../signed-api/rules.js';
import { Service } from '../signed-api/server.js';

const MAX_REQUEST_BYTES = 1 << 20;
const ENROLMENT_MS = 300_000;

export interface VerifierSetup extends ServiceRules {
  readonly home: Home;
  /** The authorities whose EK certificates count. With none, no TPM can ask to be enrolled. */
  readonly makers: readonly X509Certificate[];
  readonly clock: Clock;
  readonly log: Log;
}

export async function verifierService(setup: VerifierSetup): Promise<Service> {
  const { home, signed, clock, log } = setup;
  const key = await homeKey(home, 'verifier');
  const clients = await PinnedKeys.open(home, 'client', clock);
  const checkers = [softwareChecker(clients), tpmChecker(await Enrolments.open(home))];
  const policy = (): Policy => setup.policy.current;
  const verifier = new LocalVerifier({ key, checkers, policy, signed, clock });
  return new Service({
    name: 'Verifier',
    keyId: key.id,
    jwks: toJwks({ verifier: await publishedKeys(home, 'verifier') }),
    handlers: [
      CHALLENGE.servedBy(async () => ({ nonce: await verifier.challenge() })),
      APPRAISE.servedBy(async (evidence) => ({ appraisal: await verifier.appraise(evidence) })),
      ...enrolmentHandlers(setup),
    ],
    clients,
    needs: [],
    maxBytes: MAX_REQUEST_BYTES,
    clock,
    log,
  });
}

function enrolmentHandlers({ home, makers, clock, log }: VerifierSetup): Handler[] {
  const sessions = new LRUCache<string, PendingEnrolment>({ max: 100, ttl: ENROLMENT_MS });
  const begin = BEGIN_ENROLMENT.servedBy((request) => {
    if (makers.length === 0) {
      const advice = 'Start it with --tpm-makers FILE.';
      throw new AcleError('signer_untrusted', `The Verifier trusts no TPM maker. ${advice}`);
    }
    const [session, pending] = [randomId(), beginEnrolment(request, makers, clock())];
    sessions.set(session, pending);
    return Promise.resolve({ session, challenge: pending.challenge });
  });
  const finish = FINISH_ENROLMENT.servedBy(async ({ session, answer }) => {
    const pending = sessions.get(session);
    sessions.delete(session);
    if (!pending) {
      const why = 'The enrolment is unknown, used or too old. Run "acle verifier enrol" again.';
      throw new AcleError('appraisal_stale', why);
    }
    const request = await holdForApproval(home, pending.finish(answer));
    log.info(`A TPM asks to be enrolled. Review it with "acle verifier approve": ${request}`);
    return { request };
  });
  return [begin, finish];
}
