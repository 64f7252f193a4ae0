import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { join, resolve } from 'node:path';

import { type Static, Type } from '@sinclair/typebox';

import { isNewer, newerError } from '../config/format-version.js';
import { AcleError, messageOf } from '../errors/errors.js';
import { exemptLoopback } from '../http/proxy.js';
import { type JsonObject, objectOf, stringifyJson, valueAt } from '../json/json.js';
import { parseJson, tryParseJson } from '../json/parse-json.js';
import { AnyObject, Shape } from '../json/shape.js';
import { Home } from '../storage/home.js';
import { withLock } from '../storage/lock.js';
import { replaceFile } from '../storage/write-file.js';
import { quote } from '../text/text.js';

const PUBLIC_MIRROR = 'https://tuf-repo-cdn.sigstore.dev';
const FORMAT = 1;
const REFRESH_MS = 24 * 3_600_000;
/** So that a machine with no network waits for it once an hour, and not at each start. */
const RETRY_MS = 3_600_000;
const TIMEOUT_MS = 3000;

const State = Type.Object({
  format: Type.Literal(FORMAT),
  mirror: Type.String(),
  triedAt: Type.Number(),
  /** Why the last refresh failed, if it did. */
  failure: Type.Optional(Type.String()),
  root: Type.Optional(AnyObject),
});
type State = Static<typeof State>;
const stateShape = new Shape(State);

export interface PublicRoot {
  readonly root: JsonObject;
  /** Why this may not be the newest one. */
  readonly failure?: string;
}

/** `TUF_MIRROR` and `TUF_ROOT_JSON` mean what they do to cosign. */
interface Source {
  readonly mirror: string;
  /** The first TUF root to trust, in place of the public Sigstore's. */
  readonly firstRoot?: string;
}

/**
 * Sigstore's trusted root, refreshed through TUF once a day. If that fails it is the last one that
 * TUF gave, so a withdrawn key never comes back; or, before any, the copy that acle ships with.
 */
export async function publicRoot(home: string, now = Date.now()): Promise<PublicRoot> {
  const { TUF_MIRROR: typed, TUF_ROOT_JSON: firstRoot, ACLE_OFFLINE: offline } = process.env;
  const mirror = typed?.replace(/\/+$/, '') || PUBLIC_MIRROR;
  // Another instance's root must not outlast the variable that names it.
  const name = firstRoot ? `root-${hash('sha256', mirror, 'hex').slice(0, 16)}` : 'public-root';
  const path = join(resolve(home), 'sigstore', `${name}.json`);
  const isDue = (state: State | undefined): boolean =>
    state?.mirror !== mirror ||
    Math.abs(now - state.triedAt) >= (state.failure === undefined ? REFRESH_MS : RETRY_MS);
  const refresh = async (): Promise<State> => {
    const folder = await (await Home.open(home)).folder('sigstore');
    return withLock(path, async () => {
      const old = await readState(path);
      if (old && !isDue(old)) return old;
      const outcome = await fetchRoot({ mirror, firstRoot: firstRoot || undefined }, folder).then(
        (root) => ({ root }),
        (error: unknown) => ({ root: old?.root, failure: messageOf(error).slice(0, 300) }),
      );
      const state = { format: FORMAT, mirror, triedAt: now, ...outcome } as const;
      await replaceFile(path, stringifyJson(state), 0o600);
      return state;
    });
  };
  const kept = await readState(path);
  // A home that can't be written must not stop a check that needs no home.
  const unrefreshed = (why: unknown): Partial<State> => ({ ...kept, failure: messageOf(why) });
  let state: Partial<State> | undefined = kept;
  if (offline) state = unrefreshed('ACLE_OFFLINE is set');
  else if (isDue(kept)) state = await refresh().catch(unrefreshed);
  return { root: state?.root ?? (await shippedRoot()), failure: state?.failure };
}

export async function shippedRoot(): Promise<JsonObject> {
  return objectOf(parseJson(await seed('/targets/trusted_root.json')));
}

async function readState(path: string): Promise<State | undefined> {
  if (!existsSync(path)) return undefined;
  const state = tryParseJson(await readFile(path));
  if (isNewer(state, FORMAT)) throw newerError(path);
  if (stateShape.matches(state)) return state;
  const advice = 'Remove it, and try again with a network.';
  throw new AcleError('input_invalid', `${quote(path, 400)} is damaged. ${advice}`);
}

async function fetchRoot({ mirror, firstRoot }: Source, folder: string): Promise<JsonObject> {
  exemptLoopback();
  const { initTUF } = await import('@sigstore/tuf');
  const rootPath = firstRoot ?? join(folder, 'first-root.json');
  if (firstRoot === undefined) await replaceFile(rootPath, await seed('/root.json'), 0o600);
  const options = { mirrorURL: mirror, rootPath, cachePath: join(folder, 'tuf') };
  const client = await initTUF({ ...options, timeout: TIMEOUT_MS, retry: 0 });
  return objectOf(parseJson(await client.getTarget('trusted_root.json')));
}

/** A file of the public Sigstore, as it ships in Sigstore's TUF client. */
async function seed(pointer: string): Promise<string> {
  const path = createRequire(import.meta.url).resolve('@sigstore/tuf/seeds.json');
  const file = valueAt(objectOf(parseJson(await readFile(path, 'utf8')))[PUBLIC_MIRROR], pointer);
  if (typeof file !== 'string') throw new Error(`${path} lacks ${pointer}`);
  return Buffer.from(file, 'base64').toString();
}
