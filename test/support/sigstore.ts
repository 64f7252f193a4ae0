import { generateKeyPairSync, hash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { fulcioHandler, initializeCA, initializeCTLog } from '@sigstore/mock/dist/fulcio/index.js';
import { initializeTLog, rekorHandler } from '@sigstore/mock/dist/rekor/index.js';
import { UnsecuredJWT } from 'jose';

import { attestKeyless } from '../../src/core/signing/attest.js';
import { scratch } from './cli.js';
import { loopback } from './loopback.js';

export const ISSUER = 'https://token.ci.test';
export const WORKFLOW = 'https://git.test/fx/.github/workflows/release.yml@refs/heads/main';

export function identityToken(subject = WORKFLOW, issuer = ISSUER, repository?: string) {
  return new UnsecuredJWT({ repository }).setSubject(subject).setIssuer(issuer).encode();
}

/** A stand-in for a private Sigstore: `@sigstore/mock`'s Fulcio and Rekor, and a root for them. */
export async function standInSigstore() {
  const pair = () => generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const ctlog = await initializeCTLog(pair());
  const ca = await initializeCA(pair(), ctlog);
  const { url } = await loopback(async ({ url: { pathname }, body }) => {
    const { statusCode, response } = await (pathname === fulcio.path
      ? fulcio.fn(body)
      : rekor.fn(canonicalEntry(body)));
    return [statusCode, response];
  });
  const tlog = await initializeTLog(url, pair());
  const [fulcio, rekor] = [fulcioHandler(ca), rekorHandler(tlog)];
  const validFor = { start: '2020-01-01T00:00:00Z' };
  const log = (key: Buffer) => ({
    baseUrl: url,
    hashAlgorithm: 'SHA2_256',
    publicKey: {
      rawBytes: key.toString('base64'),
      keyDetails: 'PKIX_ECDSA_P256_SHA_256',
      validFor,
    },
    logId: { keyId: hash('sha256', key, 'base64') },
  });
  const certificates = [{ rawBytes: Buffer.from(ca.rootCertificate.buffer).toString('base64') }];
  const trustedRoot = {
    mediaType: 'application/vnd.dev.sigstore.trustedroot+json;version=0.1',
    certificateAuthorities: [{ uri: url, certChain: { certificates }, validFor }],
    tlogs: [log(tlog.publicKey)],
    ctlogs: [log(ctlog.publicKey)],
  };
  const rootPath = join(scratch(), 'trusted_root.json');
  writeFileSync(rootPath, JSON.stringify(trustedRoot));
  const attest = (subject?: string, issuer?: string, repository?: string) =>
    attestKeyless({
      identityToken: identityToken(subject, issuer, repository),
      fulcioURL: url,
      rekorURL: url,
    });
  return { url, trustedRoot, rootPath, attest };
}

/** The mock logs what was proposed, where Rekor logs this form of it. */
function canonicalEntry(proposed: string) {
  const { envelope, verifiers } = JSON.parse(proposed).spec.proposedContent;
  const { payload, signatures } = JSON.parse(envelope);
  const digest = (data: string | Buffer) => ({ algorithm: 'sha256', value: hash('sha256', data) });
  const spec = {
    envelopeHash: digest(envelope),
    payloadHash: digest(Buffer.from(payload, 'base64')),
    signatures: [{ signature: signatures[0].sig, verifier: verifiers[0] }],
  };
  return JSON.stringify({ apiVersion: '0.0.1', kind: 'dsse', spec });
}
