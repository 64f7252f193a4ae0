import { cpSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { expect, it } from 'vitest';

import { generateKey, toJwks } from '../../../src/core/identity/keys.js';
import { keysForRole, pinKeys, trustedKeys } from '../../../src/core/identity/trusted-keys.js';
import { Home } from '../../../src/core/storage/home.js';
import { ROOT, scratch, User } from '../../support/cli.js';

const [gate, issuer, verifier, next] = [
  await generateKey(),
  await generateKey(),
  await generateKey(),
  await generateKey(),
];
const jwks = toJwks({ gate: [gate], issuer: [issuer], verifier: [verifier] });
const GATE = 'https://gate.example.com/mcp';
const ids = (keys: { id: string }[]) => keys.map(({ id }) => id).sort();

it.each([
  ['gate', [gate]],
  ['issuer', [issuer]],
  ['verifier', [verifier]],
  ['client', [gate, issuer]],
] as const)('takes from a JWKS only the keys that fit the role %s', async (role, wanted) => {
  expect(ids(await keysForRole(jwks, role, 'f'))).toEqual(ids([...wanted]));
  const unstated = { keys: [{ ...next.jwk, kid: gate.id }] };
  expect(ids(await keysForRole(unstated, role, 'f'))).toEqual([next.id]);
});

it.each([
  [gate.jwk, /not a JWKS/],
  [{ keys: [{ ...gate.jwk, d: 'secret' }] }, /private key/],
  [{ keys: [{ ...gate.jwk, acle_role: 'issuer' }] }, /no key for the role gate/],
  [{ keys: [gate.jwk, { ...gate.jwk, x: next.jwk.x }] }, /not a valid P-256/],
])('refuses a file of keys: %#', async (value, message) => {
  await expect(keysForRole(value, 'gate', 'f')).rejects.toThrow(message);
});

it('keeps roles and gates apart, and old keys beside new ones', async () => {
  const home = await Home.open(scratch());
  await pinKeys(home, 'gate', [gate], GATE);
  await pinKeys(home, 'gate', [next], 'https://GATE.example.com:443/mcp/');
  await pinKeys(home, 'issuer', [issuer]);
  expect(ids(await trustedKeys(home, 'gate', GATE))).toEqual(ids([gate, next]));
  expect(await trustedKeys(home, 'gate', 'https://gate.example.com/other/mcp')).toEqual([]);
  expect(ids(await trustedKeys(home, 'issuer'))).toEqual([issuer.id]);
  expect(await trustedKeys(home, 'verifier')).toEqual([]);
  await expect(pinKeys(home, 'gate', [gate])).rejects.toThrow(/Add --url/);
  await expect(pinKeys(home, 'issuer', [gate], GATE)).rejects.toThrow(/Leave out --url/);
  await expect(pinKeys(home, 'gate', [gate], 'gate:80')).rejects.toThrow(/not a gate's URL/);
});

it('opens a pin of format 1', async () => {
  const root = scratch();
  cpSync(join(ROOT, 'test/vectors/trusted-keys'), root, { recursive: true });
  expect(ids(await trustedKeys(await Home.open(root), 'gate', GATE))).toEqual([
    'Vnofd9OHanQxsbfyDpiSPIDDhWSRK0s5arnE-a5kRds',
  ]);
});

it('adds, lists and removes keys from the command line', async () => {
  const user = new User();
  writeFileSync(user.path('gate.jwks'), JSON.stringify(jwks));
  await user.must(['trust', 'add', '--role', 'gate', '--url', GATE, 'gate.jwks']);
  await user.must(['trust', 'add', '--role', 'client', 'gate.jwks']);
  await user.must(['trust', 'remove', '--role', 'client', `--kid=${gate.id}`]);
  expect((await user.must(['trust', 'list'])).keys).toMatchObject([
    { role: 'client', id: issuer.id },
    { role: 'gate', id: gate.id, url: GATE },
  ]);
});
