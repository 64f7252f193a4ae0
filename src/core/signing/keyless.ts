import { AcleError, messageOf } from '../errors/errors.js';
import { quote } from '../text/text.js';
import { type Attest, statementOf } from './attest.js';
import { IN_TOTO } from './bundle.js';

const TIMEOUT_MS = 20_000;

/** With no URLs, the public Sigstore. With no token, the CI job's own identity. */
interface Keyless {
  readonly identityToken?: string;
  readonly fulcioURL?: string;
  readonly rekorURL?: string;
  readonly tsaServerURL?: string;
}

/** Signs with a throwaway key that Fulcio certifies, and logs the signature in Rekor. */
export function attestKeyless(options: Keyless): Attest {
  return async (subject) => {
    const { attest, InternalError } = await import('sigstore');
    try {
      const bundle = await attest(statementOf(subject, {}), IN_TOTO, {
        ...options,
        timeout: TIMEOUT_MS,
      });
      return `${JSON.stringify(bundle)}\n`;
    } catch (error) {
      if (error instanceof InternalError && error.code.startsWith('IDENTITY_TOKEN')) {
        const advice =
          'In GitHub Actions give the job "id-token: write". ' +
          'Elsewhere set SIGSTORE_ID_TOKEN, or pass --identity-token FILE.';
        throw new AcleError('usage', `There is no usable OIDC token to sign with. ${advice}`);
      }
      const detail = error instanceof Error && error.cause ? `: ${messageOf(error.cause)}` : '';
      const cause = `Sigstore did not sign: ${quote(messageOf(error) + detail, 400)}.`;
      throw new AcleError('unreachable', `${cause} Check its URLs and the token, then try again.`);
    }
  };
}
