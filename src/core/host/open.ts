import type { Log } from '../errors/log.js';
import { namedAgent } from '../flows/agent.js';
import type { MarkStore } from '../flows/marks.js';
import type { ProxyVariables } from '../http/proxy.js';
import { claimedPrincipal, fixedToken, type TokenSource } from '../identity/access-token.js';
import { DEFAULT_SUBJECT, type Grant, mintedTokens } from '../identity/authority.js';
import { homeKey } from '../identity/keys.js';
import { storedLogin } from '../identity/oauth/stored-login.js';
import type { Json } from '../json/json.js';
import type { Ledger } from '../ledger/ledger.js';
import type { VerifiedManifest } from '../manifest/load.js';
import type { Home } from '../storage/home.js';
import type { GateConnection } from './connection.js';
import type { HostFlowOptions, HostFlows } from './flows.js';
import { Host, type HostParts } from './host.js';
import { joined } from './joined.js';
import { ReceiptKeys } from './receipt-keys.js';
import { fetchManifest, type HostTerms, loadTerms } from './terms.js';

/** The default store is the home's ledger. */
type FlowSettings = HostFlowOptions & { readonly store?: MarkStore };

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
  /** What that gate does not enforce. */
  readonly caveats?: readonly string[];
  /** False for a gate that calls on: it has marked its own caller. */
  readonly flows?: FlowSettings | false;
}

/** Checks a gate's manifest and keys against what this home trusts, and gives a Host for it. */
export async function openHost(options: HostOptions): Promise<Host> {
  const { url, home, log, retryMs, messageBytes, proxies } = options;
  const connection =
    options.connection ??
    new (await import('./http-connection.js')).HttpConnection(url, retryMs, messageBytes, proxies);
  try {
    const tokens = await tokensFor(options);
    const reloadTerms = async (document?: Json): Promise<HostTerms> => {
      const { signed, caveats = [] } = options;
      const published = signed
        ? { signed, caveats }
        : await fetchManifest(connection, home, document);
      const principal = claimedPrincipal((await tokens.token()).value);
      return loadTerms(published, options.policy, principal, home);
    };
    const terms = await reloadTerms();
    const gateKeys = await ReceiptKeys.open(connection, home, log);
    const key = await homeKey(home, 'host');
    const flows = flowsOf(options);
    return new Host({
      connection,
      tokens,
      key,
      clock: Date.now,
      gateKeys,
      terms,
      reloadTerms,
      ...flows,
    });
  } catch (error) {
    await connection.close();
    throw error;
  }
}

/** The flows and the home's ledger are loaded only once the terms have a use for them. */
function flowsOf({
  flows: given = {},
  home,
}: HostOptions): Pick<HostParts, 'flows' | 'closeFlows'> {
  let [flows, ledger]: [Promise<HostFlows>?, Promise<Ledger>?] = [];
  const open = async (terms: () => HostTerms, options: FlowSettings): Promise<HostFlows> => {
    const { HostFlows } = await import('./flows.js');
    const { openEmbeddedLedger } = await import('../ledger/embedded.js');
    const store = options.store ?? (await (ledger = openEmbeddedLedger(home, Date.now)));
    return new HostFlows(store, terms, Date.now, {
      ...options,
      agent: options.agent ?? namedAgent(),
    });
  };
  return {
    flows(terms) {
      if (given === false) return undefined;
      const { usesFlows, labelling, document } = terms().policy;
      const hasOwn = (document.flows ?? document.afterReading ?? labelling[0]) !== undefined;
      if (!usesFlows || (given.sharesMarks && !hasOwn)) return undefined;
      return (flows ??= open(terms, given).catch((error: unknown) => {
        flows = undefined;
        throw error;
      }));
    },
    closeFlows: async () => (await ledger?.catch(() => undefined))?.close(),
  };
}

export async function tokensFor({
  token,
  identity = {},
  url,
  home,
}: Pick<HostOptions, 'token' | 'identity' | 'url' | 'home'>): Promise<TokenSource> {
  if (token !== undefined) return typeof token === 'string' ? fixedToken(token) : token;
  const { subject = DEFAULT_SUBJECT } = identity;
  const grant = { ...identity, subject, audience: url.href };
  return (
    (await storedLogin(home, url.href)) ??
    (await storedLogin(home, (await joined.get(home, url.href))?.login ?? '')) ??
    mintedTokens(grant, await homeKey(home, 'authority'), Date.now)
  );
}
