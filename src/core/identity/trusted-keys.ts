import { type Static, Type } from '@sinclair/typebox';

import { parseUserJson, readUserText } from '../config/user-file.js';
import { AcleError } from '../errors/errors.js';
import { serverName } from '../http/secure-url.js';
import { canonicalJson, isArray, type Json, objectOf } from '../json/json.js';
import { oneOf } from '../json/shape.js';
import type { Clock } from '../platform/clock.js';
import type { Home } from '../storage/home.js';
import { Records } from '../storage/records.js';
import { quote } from '../text/text.js';
import type { KeySet } from './jws.js';
import { importPublicKey, PublicJwk, type PublicKey } from './keys.js';

/** A `client` is a gate or an Issuer that may call this home's Verifier or Issuer service. */
export const TRUSTED_ROLES = ['gate', 'verifier', 'issuer', 'client'] as const;
export type TrustedRole = (typeof TRUSTED_ROLES)[number];

/** The values of `acle_role` in a JWKS that each role takes. */
const STATED_ROLES: Readonly<Record<TrustedRole, readonly Json[]>> = {
  gate: ['gate'],
  verifier: ['verifier'],
  issuer: ['issuer'],
  client: ['gate', 'issuer', 'client'],
};

const Pin = Type.Object({
  role: oneOf(TRUSTED_ROLES),
  /** The one gate that a key of that role speaks for. */
  url: Type.Optional(Type.String()),
  id: Type.String(),
  jwk: PublicJwk,
});
export type Pin = Static<typeof Pin>;

const pins = new Records(['trust', 'keys'], Pin);

/** The pinned keys of a role. With no `url`, the role `gate` gives the keys of every gate. */
export async function trustedKeys(
  home: Home,
  role: TrustedRole,
  url?: string,
): Promise<PublicKey[]> {
  const found = url === undefined ? await listPins(home, role) : await gatePins(home, url);
  return Promise.all(
    found.map(({ jwk, id }) =>
      importPublicKey(jwk).catch(() => {
        const advice = `Remove it with "acle trust remove --role ${role} --kid ID".`;
        throw new AcleError('input_invalid', `The pinned key ${quote(id)} is damaged. ${advice}`);
      }),
    ),
  );
}

/** Those for a server's URL, and those for its whole gate: that URL without `/mcp` or `/NAME/mcp`. */
export async function gatePins(home: Home, url: string): Promise<Pin[]> {
  const own = gateName(url);
  const places = [own, own.replace(/\/mcp$/, ''), own.replace(/(?<!\/)\/[^/]+\/mcp$/, '')];
  return (await listPins(home, 'gate')).filter((pin) => places.includes(pin.url ?? ''));
}

export async function listPins(home: Home, role?: TrustedRole, url?: string): Promise<Pin[]> {
  const gate = url === undefined ? undefined : gateName(url);
  return (await pins.list(home))
    .filter((pin) => pin.role === (role ?? pin.role) && pin.url === (gate ?? pin.url))
    .sort((a, b) => keyOf(a).localeCompare(keyOf(b), 'en'));
}

/** Adds to the keys pinned so far, so what a rotated key signed can still be verified. */
export async function pinKeys(
  home: Home,
  role: TrustedRole,
  keys: readonly PublicKey[],
  url?: string,
): Promise<Pin[]> {
  if (role === 'gate' && url === undefined) {
    throw new AcleError('usage', "A gate's keys are pinned for its URL. Add --url URL.");
  }
  if (role !== 'gate' && url !== undefined) {
    throw new AcleError('usage', "Only a gate's keys are pinned for a URL. Leave out --url.");
  }
  const scope = url === undefined ? { role } : { role, url: gateName(url) };
  const added = keys.map(({ id, jwk }) => ({ ...scope, id, jwk }));
  for (const pin of added) await pins.put(home, keyOf(pin), pin);
  return added;
}

export async function unpinKey(home: Home, pin: Pin): Promise<void> {
  await pins.remove(home, keyOf(pin));
}

/** The keys of a JWKS that state this role, or none. A `kid` is computed, never believed. */
export async function keysForRole(
  jwks: Json,
  role: TrustedRole,
  source: string,
): Promise<PublicKey[]> {
  const refuse = (why: string): AcleError =>
    new AcleError('input_invalid', `${source} ${why}. Use what "acle key show --gate" prints.`);
  const { keys } = objectOf(jwks);
  if (!isArray(keys)) throw refuse('is not a JWKS: it has no list "keys"');
  if (keys.some((key) => 'd' in objectOf(key))) throw refuse('holds a private key');
  const fitting = keys.filter((key) =>
    STATED_ROLES[role].includes(objectOf(key)['acle_role'] ?? role),
  );
  if (fitting.length === 0) throw refuse(`holds no key for the role ${role}`);
  return Promise.all(fitting.map(importPublicKey)).catch(() => {
    throw refuse('holds a key that is not a valid P-256 key');
  });
}

/** The gate's keys in a file that a user named. */
export async function readGateKeys(path: string): Promise<PublicKey[]> {
  return keysForRole(await parseUserJson(await readUserText(path, 'key set'), path), 'gate', path);
}

export function describePin({ role, url, id }: Pin): string {
  return `${role} key ${id}${url === undefined ? '' : ` for ${url}`}`;
}

function gateName(url: string): string {
  if (/^https?:\/\//i.test(url) && URL.canParse(url)) return serverName(new URL(url));
  const advice = 'Write it like https://gate.example.com/mcp.';
  throw new AcleError('usage', `${quote(url)} is not a gate's URL. ${advice}`);
}

function keyOf({ role, url, id }: Pin): string {
  return canonicalJson([role, url ?? '', id]);
}

const REREAD_MS = 1000;

/** A role's pinned keys in a long-running process, which follows `acle trust` with no restart. */
export class PinnedKeys implements KeySet {
  #keys: readonly PublicKey[] = [];
  #reading: { readonly at: number; readonly done: Promise<void> } | undefined;

  /** @throws `usage` if no key is pinned, since then nothing could ever be accepted */
  static async open(home: Home, role: TrustedRole, clock: Clock): Promise<PinnedKeys> {
    const pinned = new PinnedKeys(home, role, clock);
    await pinned.refresh();
    if (pinned.all.length > 0) return pinned;
    const owner = role === 'client' ? 'gate' : role;
    const save = `Save "acle key show --role ${owner} --jwks" from the ${owner}'s home as FILE`;
    const advice = `${save}, and run "acle trust add --role ${role} FILE" here.`;
    throw new AcleError('usage', `This home trusts no ${role} key. ${advice}`);
  }

  private constructor(
    private readonly home: Home,
    private readonly role: TrustedRole,
    private readonly clock: Clock,
  ) {}

  get all(): readonly PublicKey[] {
    return this.#keys;
  }

  get(id: string): PublicKey | undefined {
    return this.#keys.find((key) => key.id === id);
  }

  /** Call it before each use. If the pins can't be read, it throws and no key is trusted. */
  refresh(): Promise<void> {
    const now = this.clock();
    if (!this.#reading || Math.abs(now - this.#reading.at) >= REREAD_MS) {
      this.#reading = { at: now, done: this.#read() };
    }
    return this.#reading.done;
  }

  /** For keys that are used where nothing can wait for {@link refresh}. Gives a way to stop. */
  follow(): () => void {
    const timer = setInterval(() => void this.refresh().catch(() => undefined), REREAD_MS).unref();
    return () => clearInterval(timer);
  }

  async #read(): Promise<void> {
    try {
      this.#keys = await trustedKeys(this.home, this.role);
    } catch (error) {
      this.#keys = [];
      throw error;
    }
  }
}
