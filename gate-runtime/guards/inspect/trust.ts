import { readFileSync } from 'node:fs';
import { rootCertificates } from 'node:tls';
import { orUndefined } from '../../../src/core/errors/errors.js';

/** /dev is the one folder that a manifest can't put the host's own in the place of. */
const EXTRA = '/dev/acle/extra-certificates.pem';
const BUNDLE = '/dev/acle/certificates.pem';

/** Each of these replaces a client's whole list: OpenSSL and Go, requests, curl, git, AWS. */
const BUNDLE_VARIABLES = [
  ...['SSL_CERT_FILE', 'REQUESTS_CA_BUNDLE', 'CURL_CA_BUNDLE'],
  ...['GIT_SSL_CAINFO', 'AWS_CA_BUNDLE'],
];
const SYSTEM_BUNDLES = [
  ...['/etc/ssl/certs/ca-certificates.crt', '/etc/pki/tls/certs/ca-bundle.crt'],
  '/etc/ssl/cert.pem',
];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

export interface SandboxTrust {
  readonly env: Record<string, string>;
  readonly files: [path: string, content: string][];
}

/** Adds an authority to what a sandbox trusts. Its tunnels still need the real roots. */
export function trustFor(authority: string): SandboxTrust {
  const operators = BUNDLE_VARIABLES.flatMap((name) => certificatesIn(process.env[name]));
  const system = SYSTEM_BUNDLES.flatMap(certificatesIn);
  const roots = [operators, system].find(({ length }) => length > 0) ?? rootCertificates;
  const extra = [...certificatesIn(process.env['NODE_EXTRA_CA_CERTS']), authority];
  return {
    env: {
      ...Object.fromEntries(BUNDLE_VARIABLES.map((name) => [name, BUNDLE])),
      NODE_EXTRA_CA_CERTS: EXTRA,
    },
    files: [
      [EXTRA, extra.join('\n')],
      [BUNDLE, [...new Set([...roots, ...extra])].join('\n')],
    ],
  };
}

function certificatesIn(path: string | undefined): string[] {
  const text = path && orUndefined(() => readFileSync(path, 'latin1'));
  return text?.match(CERTIFICATE) ?? [];
}
