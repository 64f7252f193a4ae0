import { cachedAuthority } from '../../core/admission/check-token.js';
import { LocalIssuer } from '../../core/admission/issue-lease.js';
import type { Log } from '../../core/errors/log.js';
import { secureUrl, serverName } from '../../core/http/secure-url.js';
import { homeKey, publishedKeys, toJwks } from '../../core/identity/keys.js';
import { oidcAuthority } from '../../core/identity/oauth/provider.js';
import type { OauthSettings } from '../../core/identity/oauth/settings.js';
import { PinnedKeys } from '../../core/identity/trusted-keys.js';
import { DEFAULT_LIMITS } from '../../core/mcp/limits.js';
import type { Clock } from '../../core/platform/clock.js';
import type { Policy } from '../../core/policy/load.js';
import { ISSUE } from '../../core/signed-api/route.js';
import type { Home } from '../../core/storage/home.js';
import type { ServiceRules } from '../signed-api/rules.js';
import { Service } from '../signed-api/server.js';

/** The largest message that a gate takes by default, and room for the token and the appraisal. */
const MAX_REQUEST_BYTES = DEFAULT_LIMITS.messageBytes + (1 << 20);

export interface IssuerSetup extends ServiceRules {
  readonly home: Home;
  /** The URL of the one gate that the leases are for. */
  readonly gate: string;
  readonly oauth: OauthSettings;
  readonly clock: Clock;
  readonly log: Log;
}

export async function issuerService(setup: IssuerSetup): Promise<Service> {
  const { home, signed, clock, log } = setup;
  const audience = serverName(secureUrl(setup.gate, '--gate'));
  const authority = cachedAuthority(oidcAuthority(setup.oauth, audience, clock), clock);
  const key = await homeKey(home, 'issuer');
  const clients = await PinnedKeys.open(home, 'client', clock);
  const verifierKeys = await PinnedKeys.open(home, 'verifier', clock);
  const policy = (): Policy => setup.policy.current;
  const issuer = new LocalIssuer({ key, audience, authority, verifierKeys, signed, policy, clock });
  return new Service({
    name: 'Issuer',
    keyId: key.id,
    jwks: toJwks({ issuer: await publishedKeys(home, 'issuer') }),
    handlers: [ISSUE.servedBy(async (application) => ({ lease: await issuer.issue(application) }))],
    clients,
    needs: [verifierKeys],
    maxBytes: MAX_REQUEST_BYTES,
    clock,
    log,
  });
}
