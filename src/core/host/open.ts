import type { Log } from '../errors/log.js';
import type { ProxyVariables } from '../http/proxy.js';
import { claimedPrincipal, fixedToken, type TokenSource } from '../identity/access-token.js';
import { DEFAULT_SUBJECT, type Grant, mintedTokens } from '../identity/authority.js';
import { homeKey } from '../identity/keys.js';
import { storedLogin } from '../identity/oauth/stored-login.js';
import type { VerifiedManifest } from '../manifest/load.js';
import type { Home } from '../storage/home.js';
import type { GateConnection } from './connection.js';
import { Host } from './host.js';
import { fetchManifest, fetchReceiptKeys, type HostTerms, loadTerms } from './terms.js';

export interface HostOptions {
  readonly url: URL;
  /** For a gate in this process. Otherwise the gate is reached by HTTP. */
  readonly connection?: GateConnection;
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
  /** How long an unsent request is tried again, for example while the gate restarts. */
  readonly retryMs?: number;
  readonly messageBytes?: number;
  readonly proxies?: ProxyVariables;
}

/** Checks a gate's manifest and keys against what this home trusts, and gives a Host for it. */
export async function openHost(options: HostOptions): Promise<Host> {
  const { url, home, log, retryMs, messageBytes, proxies } = options;
  const connection =
    options.connection ??
    new (await import('./http-connection.js')).HttpConnection(url, retryMs, messageBytes, proxies);
  try {
    const tokens = await tokensFor(options);
    const reloadTerms = async (): Promise<HostTerms> => {
      const { signed } = options;
      const published = signed ? { signed, caveats: [] } : await fetchManifest(connection, home);
      const principal = claimedPrincipal((await tokens.token()).value);
      return loadTerms(published, options.policy, principal, home);
    };
    const terms = await reloadTerms();
    const gateKeys = await fetchReceiptKeys(connection, home, log);
    const key = await homeKey(home, 'host');
    return new Host({ connection, tokens, key, clock: Date.now, gateKeys, terms, reloadTerms });
  } catch (error) {
    await connection.close();
    throw error;
  }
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
