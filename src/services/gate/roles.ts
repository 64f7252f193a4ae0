import { cachedAuthority } from '../../core/admission/check-token.js';
import type { Attestation } from '../../core/attestation/appraiser.js';
import { softwareAttester, softwareChecker } from '../../core/attestation/evidence.js';
import { LocalVerifier } from '../../core/attestation/verifier.js';
import type { Clock } from '../../core/base/clock.js';
import type { Home } from '../../core/base/home.js';
import type { Log } from '../../core/base/log.js';
import type { TokenAuthority } from '../../core/identity/access-token.js';
import { builtInAuthority } from '../../core/identity/authority.js';
import { type KeySet, keySet } from '../../core/identity/jws.js';
import { publishedKeys } from '../../core/identity/key-rotation.js';
import { homeKey, type SigningKey } from '../../core/identity/keys.js';
import { type Issuer, LocalIssuer } from '../../core/lease/issuer.js';
import type { VerifiedManifest } from '../../core/manifest/load.js';
import type { Policy } from '../../core/policy/load.js';
import type { GateKeys } from '../../core/receipt/gate-keys.js';
import type { RoleSettings } from './role-settings.js';

export interface RoleContext {
  readonly home: Home;
  /** The gate's URL, then its other spellings on this machine. */
  readonly urls: readonly [string, ...string[]];
  readonly signed: VerifiedManifest;
  readonly policy: () => Policy;
  readonly clock: Clock;
  readonly log: Log;
}

/** Everyone whom one gate relies on. */
export interface Roles {
  readonly authority: TokenAuthority;
  readonly attestation: Attestation;
  readonly issuer: Issuer;
  readonly issuerKeys: KeySet;
  readonly receiptKey: SigningKey;
  /** What the gate publishes. The key that signs receipts now comes first. */
  readonly published: GateKeys;
  close(): Promise<void>;
}

export async function openRoles(_settings: RoleSettings, context: RoleContext): Promise<Roles> {
  const { home, urls, signed, policy, clock } = context;
  const [authorityKey, verifierKey, issuerKey, receiptKey] = await Promise.all([
    homeKey(home, 'authority'),
    homeKey(home, 'verifier'),
    homeKey(home, 'issuer'),
    homeKey(home, 'gate'),
  ]);
  const authority = cachedAuthority(builtInAuthority(authorityKey, urls, clock), clock);
  const verifierKeys = keySet(verifierKey);
  const checkers = [softwareChecker(keySet(receiptKey))];
  const verifier = new LocalVerifier({ key: verifierKey, checkers, policy, clock });
  const issuing = { key: issuerKey, audience: urls[0], authority, verifierKeys };
  return {
    authority,
    attestation: { attester: softwareAttester(receiptKey), verifier, verifierKeys, clock },
    issuer: new LocalIssuer({ ...issuing, signed, policy, clock }),
    issuerKeys: keySet(issuerKey),
    receiptKey,
    published: {
      gate: await publishedKeys(home, 'gate'),
      issuer: [issuerKey],
      verifier: [verifierKey],
    },
    close: () => Promise.resolve(),
  };
}
