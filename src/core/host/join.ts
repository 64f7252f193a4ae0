import { AcleError } from '../errors/errors.js';
import type { Log } from '../errors/log.js';
import type { PublicKey } from '../identity/keys.js';
import { pinKeys } from '../identity/trusted-keys.js';
import { objectOf, stringsOf } from '../json/json.js';
import { acceptManifest, checkAcceptable, type Rollback } from '../manifest/accept.js';
import {
  authenticateAs,
  checkIntegrity,
  homeSigners,
  type Intact,
  isTrusted,
} from '../manifest/authenticate.js';
import { type Change, compareManifests } from '../manifest/changes.js';
import { lintManifest } from '../manifest/lint/lint.js';
import { accepted, findAccepted } from '../manifest/reference.js';
import { trustSigner } from '../manifest/trust.js';
import type { Home } from '../storage/home.js';
import { HttpConnection } from './http-connection.js';
import { joined } from './joined.js';
import { ReceiptKeys } from './receipt-keys.js';
import { hostsIn, signedIn } from './terms.js';

/** One server of a gate, as a caller must see it before saying yes. */
export interface Offered {
  /** For a client's configuration. */
  readonly name: string;
  readonly url: URL;
  readonly intact: Intact;
  readonly isSignerTrusted: boolean;
  readonly isAccepted: boolean;
  /** Against the newest accepted version, if there is one. */
  readonly changes: Change[] | undefined;
  readonly findings: ReturnType<typeof lintManifest>;
  readonly caveats: string[];
  /** What the gate's operator has put for each variable in an endpoint. */
  readonly hosts: ReadonlyMap<string, string>;
  /** The one that signs comes first. */
  readonly keys: PublicKey[];
  readonly isPinned: boolean;
}

export interface Offer {
  readonly servers: Offered[];
  /** The URL of the combined endpoint, whose tokens are good at every server. */
  readonly combined: URL | undefined;
  /** What a pin for the whole gate is made for, if all its servers have one key. */
  readonly whole: string | undefined;
}

/** Reads and checks what a gate publishes. It trusts and accepts nothing. */
export async function readOffer(
  url: URL,
  home: Home,
  rollback: Rollback,
  log: Log,
): Promise<Offer> {
  const base = url.href.replace(/\/mcp$/, '');
  const listing = await using(url, (gate) => gate.document('servers').catch(() => null));
  const names = stringsOf(objectOf(listing)['servers']).filter((name) =>
    /^[a-z0-9][\w-]*$/.test(name),
  );
  const servers: Offered[] = [];
  for (const name of names.length > 0 ? names : [undefined]) {
    const own = name === undefined ? url : new URL(`${base}/${name}/mcp`);
    servers.push(await using(own, (gate) => readServer(gate, name, home, rollback, log)));
  }
  const isOneKey = new Set(servers.map(({ keys }) => keys[0]?.id)).size === 1;
  return {
    servers,
    combined: objectOf(listing)['combined'] === true ? url : undefined,
    whole: names.length > 0 && isOneKey ? base : undefined,
  };
}

async function using<T>(url: URL, use: (gate: HttpConnection) => Promise<T>): Promise<T> {
  const gate = new HttpConnection(url);
  return use(gate).finally(() => gate.close());
}

async function readServer(
  gate: HttpConnection,
  name: string | undefined,
  home: Home,
  rollback: Rollback,
  log: Log,
): Promise<Offered> {
  const published = objectOf(await gate.document('manifest'));
  const [signed, signers] = [signedIn(published, gate.url), await homeSigners(home)];
  const intact = await checkIntegrity(signed, signers);
  const { manifest, signature, digest } = intact;
  const isSignerTrusted = await isTrusted(signature, manifest.name, signers, home);
  // Until this, an identity is only what its certificate claims.
  if (!isSignerTrusted) await authenticateAs(signed, { signer: signature.signer });
  const isAccepted = (await findAccepted(manifest, home))?.digest === digest;
  const newest = await checkAcceptable(intact, home, isAccepted ? 'beside' : rollback);
  const { published: keys, unpinned } = await ReceiptKeys.check(gate, home, log);
  return {
    name: name ?? manifest.name.replace(/^.*\//, ''),
    url: gate.url,
    intact,
    isSignerTrusted,
    isAccepted,
    changes: newest && !isAccepted ? compareManifests(newest, manifest) : undefined,
    findings: lintManifest(manifest),
    caveats: stringsOf(published['caveats']),
    hosts: hostsIn(published),
    keys,
    isPinned: unpinned.length === 0,
  };
}

/** After a yes. A signer is trusted for its one name. `logins` gives, by server, whose login it uses. */
export async function takeOffer(
  { servers, whole }: Offer,
  home: Home,
  follow: boolean | undefined,
  logins: ReadonlyMap<URL, string>,
): Promise<void> {
  for (const { url, intact, isSignerTrusted, isAccepted, keys, isPinned } of servers) {
    const { name } = intact.manifest;
    if (!isPinned) await pinKeys(home, 'gate', keys, whole ?? url.href);
    if (!isSignerTrusted)
      await trustSigner(home, { namespace: name, signer: intact.signature.signer });
    if (!isAccepted)
      await acceptManifest(intact, (await accepted.get(home, name))?.registry, home, 'beside');
    const before = await joined.get(home, url.href);
    const login = logins.get(url) ?? before?.login;
    await joined.put(home, url.href, {
      url: url.href,
      name,
      follow: follow ?? before?.follow ?? false,
      login,
    });
  }
}

export function notJoined(advice: string): AcleError {
  return new AcleError('manifest_unaccepted', `Nothing was trusted or accepted. ${advice}`);
}
