import type { Principal } from '../identity/principal.js';
import type { VerifiedManifest } from '../manifest/load.js';
import { loadPolicy, type Policy } from '../policy/load.js';
import type { Home } from '../storage/home.js';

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
