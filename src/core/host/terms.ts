import { AcleError, asAcleError } from '../errors/errors.js';
import type { Principal } from '../identity/access-token.js';
import { type Json, type JsonObject, objectOf, stringsOf } from '../json/json.js';
import { admitManifest, type VerifiedManifest, withHosts } from '../manifest/load.js';
import { loadPolicy, type Policy } from '../policy/load.js';
import type { Signed } from '../signing/bundle.js';
import type { Home } from '../storage/home.js';
import { quote } from '../text/text.js';
import type { GateConnection } from './connection.js';

/** The manifest that a Host has accepted, and its own policy for it. */
export interface HostTerms {
  readonly signed: VerifiedManifest;
  readonly policy: Policy;
  /** What the gate says that it does not enforce on this server. */
  readonly caveats: readonly string[];
}

export async function loadTerms(
  { signed, caveats }: Omit<HostTerms, 'policy'>,
  policyFile: string | undefined,
  principal: Principal,
  home: Home,
): Promise<HostTerms> {
  const policy = await loadPolicy(policyFile, 'host', signed.manifest);
  if (policyFile === undefined) return { signed, policy, caveats };
  // A low-risk call shows the gate no Host policy, so the Host itself must notice a downgrade.
  const { openEmbeddedLedger } = await import('../ledger/embedded.js');
  const ledger = await openEmbeddedLedger(home, Date.now);
  try {
    await ledger.notePolicy(signed.manifest.name, principal.id, policy.ref);
  } finally {
    await ledger.close();
  }
  return { signed, policy, caveats };
}

/* What a gate publishes about itself, and what a Host must find true of it before any call. */

/**
 * The gate's manifest, if this home signed, accepted or follows it, and what the gate does not
 * enforce. `document` is what the gate has sent already.
 */
export async function fetchManifest(
  gate: GateConnection,
  home: Home,
  document?: Json,
): Promise<{ signed: VerifiedManifest; caveats: string[] }> {
  const { url } = gate;
  const published = objectOf(document ?? (await gate.document('manifest')));
  const signed = await admitPublished(signedIn(published, url), url, home);
  return {
    signed: withHosts(signed, hostsIn(published)),
    caveats: stringsOf(published['caveats']),
  };
}

/** The gate's operator binds them. The Host's policy and the receipt then name those very hosts. */
export function hostsIn({ hosts }: JsonObject): Map<string, string> {
  return new Map(
    Object.entries(objectOf(hosts)).filter(
      (it): it is [string, string] => typeof it[1] === 'string',
    ),
  );
}

/** Unchecked. */
export function signedIn({ manifest, bundle, combined }: JsonObject, url: URL): Signed {
  if (combined === true) {
    const advice = `Run "acle join ${url.href}", and use the URLs that it prints.`;
    throw new AcleError(
      'usage',
      `${url.href} is for plain clients. A Host calls one server. ${advice}`,
      { unjoined: true },
    );
  }
  if (typeof manifest !== 'string' || typeof bundle !== 'string') throw notAGate(url, 200);
  return { bytes: Buffer.from(manifest, 'base64'), bundle, source: `${url.href}/manifest` };
}

async function admitPublished(found: Signed, url: URL, home: Home): Promise<VerifiedManifest> {
  try {
    return await admitManifest(found, home);
  } catch (error) {
    const { code, message, details } = asAcleError(error);
    if (code !== 'manifest_unaccepted' && code !== 'signer_untrusted') throw error;
    const { follow } = await import('./follow.js');
    const { isAccepted, why = '' } =
      code === 'manifest_unaccepted' ? await follow(found, url, home) : {};
    if (isAccepted) return admitManifest(found, home);
    // The usual advice names a file or a release, and this home has neither.
    const cause = message.replace(/ (Review it with|If its author confirms) .*$/s, '');
    throw new AcleError(code, `${cause}${why} Review it with "acle join ${url.href}".`, details);
  }
}

export function notAGate({ href }: URL, status: number, said?: string): AcleError {
  const cause = `${href} does not answer as an acle gate (HTTP ${status}${said ? `, ${quote(said, 300)}` : ''}).`;
  return new AcleError('unreachable', `${cause} Give the URL that "acle gate serve" printed.`);
}
