import { join } from 'node:path';

import { Type } from '@sinclair/typebox';

import { readUserText } from '../../src/core/config/user-file.js';
import { AcleError } from '../../src/core/errors/errors.js';
import { deriveSecret, homeKey } from '../../src/core/identity/keys.js';
import { own } from '../../src/core/json/json.js';
import type { Ledger } from '../../src/core/ledger/ledger.js';
import type { RedisLedger } from '../../src/core/ledger/redis/ledger.js';
import type { Manifest } from '../../src/core/manifest/format.js';
import type { Home } from '../../src/core/storage/home.js';
import { Records } from '../../src/core/storage/records.js';
import { createFile } from '../../src/core/storage/write-file.js';
import { quote, suggest } from '../../src/core/text/text.js';
import { type SealedStore, UserSecrets } from '../calls/user-secrets.js';
import { checkSecretValue } from './secrets.js';
import type { ServerSettings } from './settings.js';

/** Redis keeps nothing without an expiry. */
const KEPT_MS = 20 * 365 * 86_400_000;

const files = new Records(['secrets'], Type.Object({ sealed: Type.String() }));

export async function openUserSecrets(
  route: string,
  settings: ServerSettings,
  manifest: Manifest,
  url: string,
  { state: home, ledger }: { readonly state: Home; readonly ledger: Ledger | RedisLedger },
): Promise<UserSecrets> {
  const conflict = (['shareInstances', 'unconfined', 'url'] as const).find((key) => settings[key]);
  if (conflict !== undefined) {
    const cause = "perUser needs each caller's own instance, in a sandbox.";
    throw new AcleError('usage', `${cause} It can't be combined with ${conflict}.`);
  }
  const declared = manifest.server?.secrets ?? {};
  const endpoints = new Map<string, readonly string[]>();
  for (const name of settings.perUser?.secrets ?? []) {
    const secret = own(declared, name);
    if (secret === undefined) {
      const advice = suggest(name, Object.keys(declared)) || ' Declare it under server.secrets.';
      throw new AcleError(
        'usage',
        `perUser names ${quote(name)}, and ${manifest.name} has no such secret.${advice}`,
      );
    }
    endpoints.set(name, secret.endpoints);
  }
  const store = 'board' in ledger ? inRedis(ledger) : inHome(home);
  return new UserSecrets({
    url,
    server: [route, manifest.name],
    endpoints,
    store,
    key: await sealingKey(home),
    check: checkSecretValue,
  });
}

/** Derived once, so that replicas with one gate key agree on it, and then kept, so that it outlasts a rotation. */
async function sealingKey(home: Home): Promise<Buffer> {
  const path = join(await home.folder('keys'), 'secrets.key');
  await createFile(
    path,
    `${deriveSecret(await homeKey(home, 'gate'), 'user secrets').toString('hex')}\n`,
    0o600,
  );
  const key = Buffer.from((await readUserText(path, 'key')).trim(), 'hex');
  if (key.length === 32) return key;
  throw new AcleError(
    'input_invalid',
    `${path} is damaged. Restore it, or remove it and have each user store their secrets again.`,
  );
}

function inHome(home: Home): SealedStore {
  return {
    get: async (id) => (await files.get(home, id))?.sealed,
    async put(id, sealed) {
      await (sealed === undefined ? files.remove(home, id) : files.put(home, id, { sealed }));
    },
  };
}

function inRedis({ board }: RedisLedger): SealedStore {
  return {
    get: async (id) => (await board.read(`secret:${id}`, id))?.body,
    async put(id, body) {
      await (body === undefined
        ? board.take(`secret:${id}`, id)
        : board.post(`secret:${id}`, { id, body, expiresAt: Date.now() + KEPT_MS }));
    },
  };
}
