import { hkdfSync } from 'node:crypto';

import type { SigningKey } from './keys.js';

/** A 256-bit secret for one purpose, which every holder of the gate key can work out (RFC 5869). */
export function deriveSecret({ privateKey }: SigningKey, purpose: string): Buffer {
  const scalar = Buffer.from(privateKey.export({ format: 'jwk' }).d ?? '', 'base64url');
  return Buffer.from(hkdfSync('sha256', scalar, 'acle fleet 1', purpose, 32));
}
