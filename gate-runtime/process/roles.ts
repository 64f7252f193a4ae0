import { cachedAuthority } from '../../src/core/admission/check-token.js';
import type { Trust } from '../../src/core/admission/context.js';
import type { Attestation } from '../../src/core/attestation/appraisal.js';
import {
  type Attester,
  type EvidenceChecker,
  softwareAttester,
  softwareChecker,
  type Verifier,
} from '../../src/core/attestation/evidence.js';
import { LocalVerifier } from '../../src/core/attestation/verifier.js';
import { AcleError } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import type { TokenAuthority } from '../../src/core/identity/access-token.js';
import { keySet, type KeySet } from '../../src/core/identity/jws.js';
import {
  type GateKeys,
  homeKey,
  type PublicKey,
  publishedKeys,
  type SigningKey,
} from '../../src/core/identity/keys.js';
import type { Issuer } from '../../src/core/lease/lease.js';
import type { ServiceAccess } from '../../src/core/signed-api/client.js';
import type { Home } from '../../src/core/storage/home.js';
import type { RoleSettings } from './role-settings.js';

export interface RoleContext extends Pick<Trust, 'urls' | 'signed' | 'policy' | 'clock'> {
  readonly home: Home;
  readonly log: Log;
  readonly combinedUrls?: readonly string[] | undefined;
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
  /** Each earlier receipt key's word for its successor, newest first. */
  readonly endorsements: readonly string[];
  close(): void;
}

/** Whoever plays one role, in this process or as a service. */
interface Player<T> {
  readonly service: T;
  /** The keys whose signature counts as this role's. */
  readonly keys: KeySet;
  readonly published: readonly PublicKey[];
  close?(): void;
}

/*
 * What is not built in is imported when it is asked for, so that a plain gate starts without it.
 */

export async function openRoles(settings: RoleSettings, context: RoleContext): Promise<Roles> {
  checkCombination(settings);
  const { home, policy, clock } = context;
  const authority = cachedAuthority(await authorityOf(settings, context), clock);
  const receiptKey = await homeKey(home, 'gate');
  const gateKeys = await publishedKeys(home, 'gate');
  const endorsements =
    gateKeys.length > 1
      ? await (
          await import('../../src/core/identity/endorsement.js')
        ).endorsementsOf(home, receiptKey)
      : [];
  const { attester, ...verifier } = await verifierOf(settings, receiptKey, context);
  const issuer = await issuerOf(settings, authority, verifier.keys, context).catch(
    (error: unknown) => {
      verifier.close?.();
      throw error;
    },
  );
  return {
    authority,
    attestation: {
      attester,
      verifier: verifier.service,
      verifierKeys: verifier.keys,
      policy,
      clock,
    },
    issuer: issuer.service,
    issuerKeys: issuer.keys,
    receiptKey,
    endorsements,
    published: { gate: gateKeys, issuer: issuer.published, verifier: verifier.published },
    close() {
      for (const player of [issuer, verifier]) player.close?.();
    },
  };
}

function checkCombination(settings: RoleSettings): void {
  const { oauth, verifier, issuer, serviceCa, tpm, tpmPcrs } = settings;
  if (tpmPcrs !== undefined && tpm === undefined) {
    throw new AcleError('usage', '--tpm-pcrs is for a TPM. Add --tpm, or leave it out.');
  }
  if (oauth !== undefined && oauth.issuer === undefined) {
    const cause = 'The OAuth settings name no provider.';
    throw new AcleError('usage', `${cause} Add --oauth-issuer URL, or oauth.issuer in acle.yaml.`);
  }
  if (issuer !== undefined && oauth === undefined) {
    const cause = "A separate Issuer (--issuer) can't check the tokens of the built-in authority.";
    throw new AcleError('usage', `${cause} Give the gate and the Issuer the same --oauth-issuer.`);
  }
  if (serviceCa !== undefined && (verifier ?? issuer) === undefined) {
    throw new AcleError('usage', '--service-ca is for --verifier and --issuer. Add one of them.');
  }
}

export async function authorityOf(
  { oauth }: RoleSettings,
  {
    home,
    urls,
    combinedUrls = [],
    clock,
  }: Pick<RoleContext, 'home' | 'urls' | 'combinedUrls' | 'clock'>,
): Promise<TokenAuthority> {
  if (oauth?.issuer === undefined) {
    const { builtInAuthority } = await import('../../src/core/identity/authority.js');
    return builtInAuthority(await homeKey(home, 'authority'), [...urls, ...combinedUrls], clock);
  }
  const { oidcAuthority } = await import('../../src/core/identity/oauth/provider.js');
  const { issuer, audiences = [urls[0], ...combinedUrls.slice(0, 1)] } = oauth;
  return oidcAuthority({ ...oauth, issuer, audiences }, urls[0], clock);
}

async function verifierOf(
  { verifier: url, serviceCa: ca, tpm, tpmPcrs }: RoleSettings,
  gateKey: SigningKey,
  context: RoleContext,
): Promise<Player<Verifier> & { attester: Attester }> {
  const { home, policy, clock, log } = context;
  if (url === undefined) {
    const { attester, checker } = await localEvidence({ tpm, tpmPcrs }, gateKey, context);
    const key = await homeKey(home, 'verifier');
    // One checker, so that a gate with a TPM has no weaker evidence to fall back on.
    const service = new LocalVerifier({ key, checkers: [checker], policy, clock });
    const published = await publishedKeys(home, 'verifier');
    return { attester, service, keys: keySet(key), published };
  }
  const attester =
    tpm === undefined
      ? softwareAttester(gateKey)
      : (await import('../../src/core/attestation/tpm/local.js')).tpmForService(tpm, log, tpmPcrs);
  const { RemoteVerifier } = await import('../../src/core/signed-api/client.js');
  return { attester, ...(await separate('verifier', { url, ca }, RemoteVerifier, context)) };
}

async function localEvidence(
  { tpm, tpmPcrs }: RoleSettings,
  gateKey: SigningKey,
  { home, log }: RoleContext,
): Promise<{ attester: Attester; checker: EvidenceChecker }> {
  if (tpm === undefined) {
    return { attester: softwareAttester(gateKey), checker: softwareChecker(keySet(gateKey)) };
  }
  const { localTpm } = await import('../../src/core/attestation/tpm/local.js');
  return localTpm(home, tpm, log, tpmPcrs);
}

async function issuerOf(
  { issuer: url, serviceCa: ca }: RoleSettings,
  authority: TokenAuthority,
  verifierKeys: KeySet,
  context: RoleContext,
): Promise<Player<Issuer>> {
  if (url !== undefined) {
    const { RemoteIssuer } = await import('../../src/core/signed-api/client.js');
    return separate('issuer', { url, ca }, RemoteIssuer, context);
  }
  const { home, urls, policy, clock } = context;
  const key = await homeKey(home, 'issuer');
  const issuing = {
    key,
    audience: urls[0],
    authority,
    verifierKeys,
    policy,
    clock,
    get signed() {
      return context.signed;
    },
  };
  const published = await publishedKeys(home, 'issuer');
  // Loaded with the first lease, which a gate of low-risk tools never issues.
  let local: Issuer | undefined;
  const issue: Issuer['issue'] = async (application) => {
    local ??= new (await import('../../src/core/admission/issue-lease.js')).LocalIssuer(issuing);
    return local.issue(application);
  };
  return { service: { issue }, keys: keySet(key), published };
}

/** Only the keys that the operator pinned count, and not the home's own key for that role. */
async function separate<T>(
  role: 'verifier' | 'issuer',
  place: { readonly url: string; readonly ca: string | undefined },
  Client: new (access: ServiceAccess) => T,
  { home, clock }: RoleContext,
): Promise<Player<T>> {
  const { accessTo } = await import('../../src/core/signed-api/client.js');
  const access = await accessTo(home, role, place, clock);
  const { serviceKeys: keys } = access;
  return { service: new Client(access), keys, published: keys.all, close: keys.follow() };
}
