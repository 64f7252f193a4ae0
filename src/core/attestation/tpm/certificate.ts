import { X509Certificate } from 'node:crypto';

import { decodeText, readUserFile, readUserText } from '../../config/user-file.js';
import { AcleError, orUndefined } from '../../errors/errors.js';
import { quote } from '../../text/text.js';
import type { TpmKey } from './public-area.js';
import { refusal } from './wire.js';

const EK_CERTIFICATE_USAGE = '2.23.133.8.1';

/**
 * Why a TPM is believed to be one: its EK certificate is from one of these authorities, or the
 * operator named it on the Verifier's own machine.
 */
export type Endorsers = readonly X509Certificate[] | 'operator';

/** The certificates in a PEM file. Each is trusted as it stands, so no chain is built. */
export async function readCertificates(path: string, what: string): Promise<X509Certificate[]> {
  const text = await readUserText(path, what);
  const blocks = text.split(/(?=-----BEGIN )/).filter((part) => part.startsWith('-----BEGIN '));
  const certificates = blocks.flatMap((block) => parse(block.replace(/\s*[\r\n]\s*/g, '\n')) ?? []);
  if (blocks.length > 0 && certificates.length === blocks.length) return certificates;
  const advice = 'Convert DER with "openssl x509 -inform der".';
  throw new AcleError('input_invalid', `${path} must hold certificates in PEM form. ${advice}`);
}

/** As makers hand it out: DER, PEM, or the JSON of Intel's service. Of a chain, the first counts. */
export async function readEkCertificate(path: string): Promise<X509Certificate> {
  const bytes = await readUserFile(path, 'EK certificate');
  const certificate = parse(bytes) ?? orUndefined(() => inText(decodeText(bytes, path)));
  if (certificate) return certificate;
  const advice = 'Give the file that "tpm2_getekcertificate -o FILE" wrote.';
  throw new AcleError(
    'input_invalid',
    `${path} holds no certificate in DER or PEM form. ${advice}`,
  );
}

function inText(text: string): X509Certificate | undefined {
  const [, pem] = /-----BEGIN CERTIFICATE-----([^]*?)-----END/.exec(text) ?? [];
  const [, intel] = /"certificate"\s*:\s*"([^"]*)"/.exec(text) ?? [];
  return parse(Buffer.from(decodeURIComponent(pem ?? intel ?? ''), 'base64'));
}

/** Gives the name of the authority that vouches for the key, if one must. No CRL is consulted. */
export function checkEndorsement(
  key: TpmKey,
  encoded: string | undefined,
  endorsers: Endorsers,
  now: number,
): string | undefined {
  if (endorsers === 'operator') return undefined;
  const certificate = parse(Buffer.from(encoded ?? '', 'base64'));
  if (!certificate) {
    const cause = 'The TPM has no readable EK certificate, so nobody vouches for it.';
    const ways =
      '"verifier enrol --ek-certificate FILE", or as ek-certificate.pem beside makers.pem';
    throw refusal(`${cause} If its maker hands it out as a file, give that with ${ways}.`);
  }
  const issuer = issuerOf(certificate);
  const vouches = (authority: X509Certificate): boolean =>
    authority.ca && certificate.checkIssued(authority) && certificate.verify(authority.publicKey);
  if (!endorsers.some(vouches)) {
    const cause = `The EK certificate's issuer, ${quote(issuer)}, is not a trusted TPM maker.`;
    throw refusal(`${cause} If you trust it, add its certificate to the list of makers.`);
  }
  if (!certificate.publicKey.equals(key.publicKey)) {
    throw refusal("The EK certificate is for another TPM's key.");
  }
  if (!isForEndorsement(certificate)) throw refusal('The certificate is not an EK certificate.');
  if (!(Date.parse(certificate.validFrom) <= now && now <= Date.parse(certificate.validTo))) {
    const span = `from ${certificate.validFrom} to ${certificate.validTo}`;
    throw refusal(`The EK certificate is valid only ${span}. Check the Verifier's clock.`);
  }
  return issuer;
}

/** Node's types hide that both members can be missing. The profile makes the usage optional. */
function isForEndorsement({ ca, keyUsage }: Partial<X509Certificate>): boolean {
  return !ca && (keyUsage?.includes(EK_CERTIFICATE_USAGE) ?? true);
}

function issuerOf({ issuer = '' }: Partial<X509Certificate>): string {
  return issuer.replaceAll('\n', ', ');
}

function parse(data: string | Buffer): X509Certificate | undefined {
  return orUndefined(() => new X509Certificate(data));
}
