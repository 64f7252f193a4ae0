import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';

import { type Static, Type } from '@sinclair/typebox';

import { AcleError } from '../../../src/core/errors/errors.js';
import { bearerToken } from '../../../src/core/identity/access-token.js';
import { keySet, TokenKind } from '../../../src/core/identity/jws.js';
import type { PublicKey, SigningKey } from '../../../src/core/identity/keys.js';
import { closed, Shape } from '../../../src/core/json/shape.js';
import { isAlive } from '../../../src/core/platform/process.js';
import type { Home } from '../../../src/core/storage/home.js';

/* The gates that run from one home, so that `approve`, `watch` and `lease revoke` can find them. */

const Listing = Type.Object({
  format: Type.Literal(1),
  id: Type.String(),
  host: Type.String(),
  pid: Type.Integer({ minimum: 1 }),
  admin: Type.String(),
  /** In PEM, if the admin routes speak TLS. It is the only one that a client accepts. */
  certificate: Type.Optional(Type.String()),
  /** Every spelling of the URL of each of its servers. */
  urls: Type.Array(Type.String()),
});
export type Listing = Static<typeof Listing>;
const listingShape = new Shape(Listing);

/** Returns what takes the listing away again. */
export async function announce(
  home: Home,
  gate: Pick<Listing, 'id' | 'admin' | 'certificate' | 'urls'>,
): Promise<() => Promise<void>> {
  const path = join(await home.folder('gates'), `${gate.id}.json`);
  const listing = { format: 1, host: hostname(), pid: process.pid, ...gate };
  // It means nothing after a crash, so it needs no sync.
  await writeFile(path, `${JSON.stringify(listing)}\n`, { mode: 0o600 });
  return () => rm(path, { force: true });
}

/** Those on this machine. The listing of a gate that was killed is cleared away. */
export async function runningGates(home: Home): Promise<Listing[]> {
  const folder = await home.folder('gates');
  const found: Listing[] = [];
  for (const name of (await readdir(folder)).sort()) {
    const listing: unknown = await readFile(join(folder, name), 'utf8')
      .then(JSON.parse)
      .catch(() => undefined);
    if (!listingShape.matches(listing) || listing.host !== hostname()) continue;
    if (isAlive(listing.pid)) found.push(listing);
    else await rm(join(folder, name), { force: true });
  }
  return found;
}

/* The admin credential is signed by the home's admin key, so no caller's token can stand for it. */

const LIFETIME_SECONDS = 60;
const ADMIN = new TokenKind(
  'acle-admin+jwt',
  closed({ aud: Type.String(), exp: Type.Number() }),
  'admin credential',
  'token_invalid',
);

/** `gate` is the id of one gate process, so whatever else answers on its port gains nothing. */
export function adminCredential(gate: string, key: SigningKey, now: number): string {
  return ADMIN.sign({ aud: gate, exp: Math.floor(now / 1000) + LIFETIME_SECONDS }, key);
}

export function checkAdminCredential(
  header: string | undefined,
  gate: string,
  key: PublicKey,
  now: number,
): void {
  const refuse = (why: string): AcleError =>
    new AcleError(
      'token_invalid',
      `The admin credential ${why}. Run acle with the gate's own ACLE_HOME.`,
    );
  const jws = bearerToken(header);
  if (jws === undefined) throw refuse('is missing');
  const { aud, exp } = ADMIN.verify(jws, keySet(key));
  if (aud !== gate) throw refuse('is for another gate');
  if (now >= exp * 1000) throw refuse('has expired');
}
