import { AcleError } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import type { Principal } from '../identity/access-token.js';
import { type KeySet, keySet } from '../identity/jws.js';
import { homeKey } from '../identity/keys.js';
import { keysForRole, pinKeys, trustedKeys } from '../identity/trusted-keys.js';
import { objectOf, stringsOf } from '../json/json.js';
import { admitManifest, type VerifiedManifest, withHosts } from '../manifest/load.js';
import { loadPolicy, type Policy } from '../policy/load.js';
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

/** The gate's manifest, if this home signed or accepted it, and what the gate does not enforce. */
export async function fetchManifest(
  gate: GateConnection,
  home: Home,
): Promise<{ signed: VerifiedManifest; caveats: string[] }> {
  const { url } = gate;
  const { manifest, bundle, caveats, hosts } = objectOf(await gate.document('manifest'));
  if (typeof manifest !== 'string' || typeof bundle !== 'string') throw notAGate(url, 200);
  const found = { bytes: Buffer.from(manifest, 'base64'), bundle, source: `${url.href}/manifest` };
  // The gate's operator binds them. The Host's policy and the receipt then name those very hosts.
  const bound = Object.entries(objectOf(hosts)).filter(
    (it): it is [string, string] => typeof it[1] === 'string',
  );
  return {
    signed: withHosts(await admitManifest(found, home), new Map(bound)),
    caveats: stringsOf(caveats),
  };
}

/**
 * The keys whose receipts count for this gate: the home's own, and those pinned for its URL. A gate
 * that is met for the first time is pinned: a Host reaches it only by TLS or on this machine.
 */
export async function fetchReceiptKeys(
  gate: GateConnection,
  home: Home,
  log: Log,
): Promise<KeySet> {
  const { url } = gate;
  const published = await keysForRole(await gate.document('keys'), 'gate', url.href);
  const [own, pinned] = [await homeKey(home, 'gate'), await trustedKeys(home, 'gate', url.href)];
  const known = keySet(own, ...pinned);
  const [signing] = published;
  if (signing && known.get(signing.id)) return known;

  if (pinned.length === 0) {
    await pinKeys(home, 'gate', published, url.href);
    log.info(`Pinned the key of the gate at ${url.href} on first use: ${signing?.id ?? ''}`);
    return keySet(...published);
  }
  const advice = `Get its "acle key show --gate" as F, then run "acle trust add --role gate --url ${url.href} F".`;
  throw new AcleError(
    'signer_untrusted',
    `The key of the gate at ${url.href} is not the one pinned for it. ${advice}`,
  );
}

export function notAGate({ href }: URL, status: number, said?: string): AcleError {
  const cause = `${href} does not answer as an acle gate (HTTP ${status}${said ? `, ${quote(said, 300)}` : ''}).`;
  return new AcleError('unreachable', `${cause} Give the URL that "acle gate serve" printed.`);
}
