import { cpSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

import { beforeAll, expect, test } from 'vitest';

import { verifyExtract } from '../../gate-runtime/audit/extract.js';
import { openUserSecrets } from '../../gate-runtime/process/user-secrets.js';
import { joined } from '../../src/core/host/joined.js';
import { endorsedKeys, endorsementsOf } from '../../src/core/identity/endorsement.js';
import { keySet, type KeySet } from '../../src/core/identity/jws.js';
import { generateKey, homeKey } from '../../src/core/identity/keys.js';
import { readGateKeys } from '../../src/core/identity/trusted-keys.js';
import { Home } from '../../src/core/storage/home.js';
import { ROOT, scratch } from '../support/cli.js';

const vector = (name: string) => join(ROOT, 'test/vectors/team', name);
let home: Home;
let old: KeySet;

beforeAll(async () => {
  const folder = scratch();
  cpSync(vector('throwaway-home'), folder, { recursive: true });
  [home, old] = [await Home.open(folder), keySet(...(await readGateKeys(vector('old.jwks'))))];
});

test('an endorsement, which counts only for those who trust its signer', async () => {
  const key = await homeKey(home, 'gate');
  const chain = await endorsementsOf(home, key);
  expect(await endorsedKeys(chain, old)).toMatchObject([{ key: { id: key.id } }]);
  const stranger = await generateKey();
  expect(await endorsedKeys(chain, keySet(stranger))).toEqual([]);
  const [header, , signature] = chain[0].split('.');
  const claims = Buffer.from(JSON.stringify({ format: 1, next: stranger.jwk })).toString(
    'base64url',
  );
  expect(await endorsedKeys([`${header}.${claims}.${signature}`], old)).toEqual([]);
});

test('a joined gate, and an extract', async () => {
  expect(await joined.get(home, 'https://gate.test/mcp')).toMatchObject({ follow: true });
  const extract = JSON.parse(readFileSync(vector('extract-1.json'), 'utf8'));
  expect(verifyExtract(extract, old).entries).toMatchObject([{ approver: 'lea' }]);
});

test("a user's secret, after the gate's key was rotated", async () => {
  const manifest = {
    name: 'com.example/api',
    server: { secrets: { KEY: { endpoints: ['api.test:443'] } } },
  };
  const stored = await openUserSecrets('api', { perUser: { secrets: ['KEY'] } }, manifest, '', {
    state: home,
    ledger: {},
  });
  const secrets = [{ name: 'KEY', value: '' }];
  (await stored.of({ id: 'ben' }))({ secrets });
  expect(secrets[0].value).toBe('a-throwaway-value');
});
