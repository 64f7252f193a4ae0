import type { Log } from '../../core/errors/log.js';
import { describeDropped, noteProviderPolicy } from '../../core/ledger/dropped-policy.js';
import { openEmbeddedLedger } from '../../core/ledger/embedded.js';
import { loadManifest, type VerifiedManifest, withHosts } from '../../core/manifest/load.js';
import { LivePolicy, loadPolicy, type Policy } from '../../core/policy/load.js';
import type { Home } from '../../core/storage/home.js';

/** What a service judges by. It reads both itself, and takes neither from the gate. */
export interface ServiceRules {
  readonly signed: VerifiedManifest;
  readonly policy: LivePolicy;
}

export async function loadServiceRules(
  home: Home,
  files: { readonly manifest: string; readonly policy?: string; readonly var?: readonly string[] },
  log: Log,
): Promise<ServiceRules> {
  const vars = (files.var ?? []).map((it): [string, string] => [
    it.replace(/=.*/s, ''),
    it.replace(/^[^=]*=?/, ''),
  ]);
  const signed = withHosts(await loadManifest(files.manifest, home), new Map(vars));
  const load = async (): Promise<Policy> => {
    const policy = await loadPolicy(files.policy, 'provider', signed.manifest);
    const ledger = await openEmbeddedLedger(home, Date.now);
    try {
      const { name } = signed.manifest;
      const dropped = await noteProviderPolicy(ledger, name, policy.ref);
      // A gate refuses the appraisals and leases of a service whose policy is not its own.
      if (dropped)
        log.warn(`${describeDropped(name, dropped)} If that is a mistake, pass --policy.`);
    } finally {
      await ledger.close();
    }
    return policy;
  };
  return { signed, policy: await LivePolicy.open(load, log) };
}
