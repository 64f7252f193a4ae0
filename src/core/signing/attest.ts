import { hash, sign } from 'node:crypto';
import { AcleError, messageOf } from '../errors/errors.js';
import { exemptLoopback } from '../http/proxy.js';
import type { SigningKey } from '../identity/keys.js';
import type { JsonObject } from '../json/json.js';
import { quote } from '../text/text.js';
import { IN_TOTO, preAuthEncoding } from './bundle.js';
import { toPem } from './signer.js';

/** A file, and what a signature on it is to mean. */
export interface Subject {
  readonly name: string;
  readonly bytes: Uint8Array;
  readonly predicateType: string;
}

/** Signs a subject, and gives the Sigstore bundle as JSON text. */
export type Attest = (subject: Subject) => Promise<string>;

export function attestWithKey(key: Pick<SigningKey, 'privateKey' | 'publicKey'>): Attest {
  return async (subject) => {
    const { bundleToJSON, toDSSEBundle } = await import('@sigstore/bundle');
    const payload = statementOf(subject, { publicKey: toPem(key.publicKey) });
    const signature = sign('sha256', preAuthEncoding(payload), key.privateKey);
    // cosign refuses a `keyid` on the signature, which is where `keyHint` would also go.
    const bundle = toDSSEBundle({ artifact: payload, artifactType: IN_TOTO, signature });
    const hint = hash('sha256', key.publicKey.export({ type: 'spki', format: 'der' }), 'base64');
    bundle.verificationMaterial.content = { $case: 'publicKey', publicKey: { hint } };
    return `${JSON.stringify(bundleToJSON(bundle))}\n`;
  };
}

function statementOf(subject: Subject, predicate: JsonObject): Buffer {
  const { name, bytes, predicateType } = subject;
  const statement = {
    _type: 'https://in-toto.io/Statement/v1',
    subject: [{ name, digest: { sha256: hash('sha256', bytes, 'hex') } }],
    predicateType,
    predicate,
  };
  return Buffer.from(JSON.stringify(statement));
}

const TIMEOUT_MS = 20_000;

/** With no URLs, the public Sigstore. With no token, the CI job's own identity. */
interface Keyless {
  readonly identityToken?: string;
  readonly fulcioURL?: string;
  readonly rekorURL?: string;
}

/** Signs with a throwaway key that Fulcio certifies, and logs the signature in Rekor. */
export function attestKeyless(options: Keyless): Attest {
  return async (subject) => {
    exemptLoopback();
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
