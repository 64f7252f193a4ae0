import { checkAssurance, verifyAppraisal } from '../attestation/appraisal.js';
import { AcleError } from '../errors/errors.js';
import type { TokenAuthority } from '../identity/access-token.js';
import type { KeySet } from '../identity/jws.js';
import type { SigningKey } from '../identity/keys.js';
import { randomId } from '../json/digest.js';
import { Application, type Issuer, ISSUER_PREFIX, LEASE } from '../lease/lease.js';
import type { VerifiedManifest } from '../manifest/load.js';
import type { Clock } from '../platform/clock.js';
import type { Policy } from '../policy/load.js';
import { agreeBoundary, approvalOwed, checkGateMayHost } from './lease-terms.js';

export interface IssuerOptions {
  readonly key: SigningKey;
  /** The gate's URL. */
  readonly audience: string;
  readonly authority: TokenAuthority;
  readonly verifierKeys: KeySet;
  readonly signed: VerifiedManifest;
  readonly policy: () => Policy;
  readonly clock: Clock;
}

/** The order of an Issuer's checks. It trusts a gate only for what no one else can know. */
export class LocalIssuer implements Issuer {
  constructor(private readonly options: IssuerOptions) {}

  async issue({ request, token, sender, approved, after, ...rest }: Application): Promise<string> {
    const { key, audience, authority, verifierKeys, signed, clock } = this.options;

    // 1. Token, and the key that it is bound to.
    const { principal, boundKey = sender } = await authority.verify(token);
    if (boundKey !== sender) {
      throw new AcleError('sender_mismatch', 'The access token is bound to another key.');
    }

    // 2. Bounds: what both policies allow.
    const policy = this.options.policy();
    const boundary = agreeBoundary(request, principal, policy, signed.manifest);
    if (rest.host) checkGateMayHost(request, principal, policy);

    // 3. Approval, if a policy demands one.
    const rule = approvalOwed(boundary, request);
    if (rule !== undefined && !approved) {
      throw new AcleError('approval_required', `${rule} demands approval.`, { rule });
    }

    // 4. Workload: the Verifier's appraisal is strong enough, and of this manifest.
    const now = clock();
    const appraisal = verifyAppraisal(rest.appraisal, verifierKeys, now);
    checkAssurance(appraisal, boundary.assurance, policy.ref);
    const { name, code, instance, manifest } = appraisal.claims.workload;
    if (manifest !== signed.digest) {
      const why = "The appraised workload runs under another manifest than the Issuer's.";
      throw new AcleError('workload_mismatch', why);
    }

    // 5. The lease binds all of that.
    return LEASE.sign(
      {
        format: 1,
        iss: ISSUER_PREFIX + key.id,
        sub: principal.subject,
        sub_iss: principal.issuer,
        aud: audience,
        jti: randomId(),
        iat: now / 1000,
        exp: (now + boundary.lifetimeMs) / 1000,
        cnf: { jkt: sender },
        host: rest.host,
        workload: { name, code, instance, state: appraisal.state },
        appraisal: appraisal.digest,
        manifest,
        boundary,
        after,
        policies: { host: request.policy, provider: policy.ref },
      },
      key,
    );
  }
}
