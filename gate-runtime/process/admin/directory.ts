import { readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';

import { type Static, Type } from '@sinclair/typebox';

import { systemCode } from '../../../src/core/errors/errors.js';
import { Shape } from '../../../src/core/json/shape.js';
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

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return systemCode(error) === 'EPERM';
  }
}
