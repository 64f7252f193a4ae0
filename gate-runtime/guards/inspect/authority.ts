import 'reflect-metadata';

import { KeyObject, randomBytes, webcrypto } from 'node:crypto';
import { isIP } from 'node:net';
import { createSecureContext, type SecureContext } from 'node:tls';

import * as x509 from '@peculiar/x509';
import { LRUCache } from 'lru-cache';

import { spellingsOf } from '../../sandbox/address.js';

const ECDSA = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };
const HOUR_MS = 3_600_000;
const SITE_MS = 24 * HOUR_MS;
/** A server reads its trust once, so the date must outlast it. The key goes with the instance. */
const AUTHORITY_MS = 366 * 24 * HOUR_MS;

/** The certificate authority of one instance. Its key can't be exported, even by the gate. */
export class Authority {
  readonly #contexts = new LRUCache<string, Promise<SecureContext>>({ max: 256, ttl: SITE_MS / 2 });

  private constructor(
    private readonly certificate: x509.X509Certificate,
    private readonly keys: webcrypto.CryptoKeyPair,
  ) {}

  static async create(): Promise<Authority> {
    const keys = await webcrypto.subtle.generateKey(ECDSA, false, ['sign', 'verify']);
    const certificate = await x509.X509CertificateGenerator.createSelfSigned({
      ...termsFor(AUTHORITY_MS),
      name: `CN=acle sandbox ${randomBytes(6).toString('hex')}`,
      keys,
      extensions: [
        new x509.BasicConstraintsExtension(true, 0, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
        await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
      ],
    });
    return new Authority(certificate, keys);
  }

  get pem(): string {
    return `${this.certificate.toString('pem')}\n`;
  }

  /** What answers for `host` inside the sandbox. */
  contextFor(host: string): Promise<SecureContext> {
    const context = this.#contexts.get(host) ?? this.#issue(host);
    if (!this.#contexts.has(host)) this.#contexts.set(host, context);
    return context;
  }

  /** Python 3.13 verifies strictly, and wants every one of these extensions. */
  async #issue(host: string): Promise<SecureContext> {
    const keys = await webcrypto.subtle.generateKey(ECDSA, true, ['sign', 'verify']);
    const names = spellingsOf(host).map(
      (value) => ({ type: isIP(value) === 0 ? 'dns' : 'ip', value }) as const,
    );
    const site = await x509.X509CertificateGenerator.create({
      ...termsFor(SITE_MS),
      subject: 'O=acle',
      issuer: this.certificate.subject,
      publicKey: keys.publicKey,
      signingKey: this.keys.privateKey,
      extensions: [
        new x509.BasicConstraintsExtension(false, undefined, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
        new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
        new x509.SubjectAlternativeNameExtension(names),
        await x509.AuthorityKeyIdentifierExtension.create(this.keys.publicKey),
      ],
    });
    const key = KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' });
    return createSecureContext({ key, cert: site.toString('pem') });
  }
}

function termsFor(lifetimeMs: number): x509.X509CertificateCreateParamsBase & {
  signingAlgorithm: typeof ECDSA;
} {
  return {
    serialNumber: `01${randomBytes(15).toString('hex')}`,
    notBefore: new Date(Date.now() - HOUR_MS),
    notAfter: new Date(Date.now() + lifetimeMs),
    signingAlgorithm: ECDSA,
  };
}
