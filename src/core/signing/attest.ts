import { hash, sign } from 'node:crypto';
import type { SigningKey } from '../identity/keys.js';
import type { JsonObject } from '../json/json.js';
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

export function statementOf(subject: Subject, predicate: JsonObject): Buffer {
  const { name, bytes, predicateType } = subject;
  const statement = {
    _type: 'https://in-toto.io/Statement/v1',
    subject: [{ name, digest: { sha256: hash('sha256', bytes, 'hex') } }],
    predicateType,
    predicate,
  };
  return Buffer.from(JSON.stringify(statement));
}
