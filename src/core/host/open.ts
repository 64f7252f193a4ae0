import { AcleError } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import { HttpClient } from '../http/client.js';
import { isThisMachine } from '../http/listen.js';
import { fixedToken, type TokenSource } from '../identity/access-token.js';
import { DEFAULT_SUBJECT, type Grant, mintedTokens } from '../identity/authority.js';
import { homeKey } from '../identity/keys.js';
import { storedLogin } from '../identity/oauth/stored-login.js';
import type { VerifiedManifest } from '../manifest/load.js';
import { DEFAULT_LIMITS } from '../mcp/limits.js';
import type { Home } from '../storage/home.js';
import { claimedPrincipal } from './claimed-principal.js';
import { Host } from './host.js';
import { fetchManifest, fetchReceiptKeys } from './published.js';
import { loadTerms, type HostTerms } from './terms.js';

export interface HostOptions {
  readonly url: URL;
  readonly home: Home;
  readonly log: Log;
  /** The path of a Host policy. */
  readonly policy?: string;
  /** With none, the token is the one that `acle login` stored, or else one of this home's own. */
  readonly token?: string | TokenSource;
  /** Whom a token of this home's own authority names. */
  readonly identity?: Partial<Pick<Grant, 'subject' | 'groups' | 'scopes' | 'tenant'>>;
  /** The manifest of a gate in this process, which has just been verified. */
  readonly signed?: VerifiedManifest;
  readonly patienceMs?: number;
  readonly messageBytes?: number;
}

/** Checks a gate's manifest and keys against what this home trusts, and gives a Host for it. */
export async function openHost(options: HostOptions): Promise<Host> {
  const { url, home, log, patienceMs = 0, messageBytes = DEFAULT_LIMITS.messageBytes } = options;
  checkEncrypted(url);
  // Room for the receipt, on top of the largest answer that the gate lets through.
  const client = new HttpClient({ maxBytes: messageBytes + 1024 * 1024, followsRedirects: true });
  try {
    const tokens = await tokensFor(options);
    const reloadTerms = async (): Promise<HostTerms> => {
      const { signed } = options;
      const published = signed ? { signed, caveats: [] } : await fetchManifest(url, client, home);
      const principal = claimedPrincipal((await tokens.token()).value);
      return loadTerms(published, options.policy, principal, home);
    };
    const terms = await reloadTerms();
    const gateKeys = await fetchReceiptKeys(url, client, home, log);
    const key = await homeKey(home, 'host');
    const wire = { url, client, tokens, key, clock: Date.now, patienceMs };
    return new Host({ wire, gateKeys, terms, reloadTerms });
  } catch (error) {
    await client.close();
    throw error;
  }
}

function checkEncrypted(url: URL): void {
  if (url.protocol === 'https:' || isThisMachine(url.hostname)) return;
  const cause = `Your token would cross the network unencrypted to ${url.host}.`;
  throw new AcleError('usage', `${cause} Use the gate's https URL, or a tunnel to loopback.`);
}

async function tokensFor({ token, identity = {}, url, home }: HostOptions): Promise<TokenSource> {
  if (token !== undefined) return typeof token === 'string' ? fixedToken(token) : token;
  const { subject = DEFAULT_SUBJECT } = identity;
  const grant = { ...identity, subject, audience: url.href };
  return (
    (await storedLogin(home, url.href)) ??
    mintedTokens(grant, await homeKey(home, 'authority'), Date.now)
  );
}
