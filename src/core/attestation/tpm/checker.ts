import type { EvidenceChecker } from '../evidence.js';
import { type Enrolments, isSimulated } from './enrolment-file.js';
import { pcrsIn } from './pcrs.js';
import { attestationKey } from './public-area.js';
import { readQuote, verifyQuote } from './quote.js';
import { refusal } from './wire.js';

/** Accepts quotes from any enrolled TPM or, given a key's id, from that one alone. */
export function tpmChecker(enrolments: Enrolments, only?: string): EvidenceChecker {
  return {
    kind: 'tpm',
    async check(proof, binding) {
      const quote = readQuote(proof);
      const key = attestationKey(quote.key);
      const enrolment = (only ?? key.id) === key.id ? await enrolments.get(key.id) : undefined;
      if (!enrolment) {
        const advice = only
          ? `If the TPM was replaced on purpose, ${reEnrol(only)}`
          : `To enrol it, ${reEnrol(only)}`;
        throw refusal(`The quote is from a key that is not enrolled. ${advice}`);
      }
      const enrolled = pcrsIn(enrolment.pcrs);
      const values = verifyQuote(quote, key, binding, enrolled);
      const changed = enrolled.filter((pcr) => values[pcr] !== enrolment.pcrs[pcr]?.toLowerCase());
      if (changed.length > 0) {
        const cause = `PCR ${changed.join(', ')} changed since the TPM was enrolled.`;
        throw refusal(`${cause} If the machine was updated on purpose, ${reEnrol(only)}`);
      }
      return { simulatedTpm: quote.simulated ?? isSimulated(enrolment) };
    },
  };
}

/** Callers see this, so it leaves out where the home is. */
export function reEnrol(id: string | undefined): string {
  if (id === undefined) return 'run "acle verifier enrol" at the gate, and have it approved.';
  return `delete tpm/${id}.json in the Verifier's home and restart the gate to enrol it again.`;
}
