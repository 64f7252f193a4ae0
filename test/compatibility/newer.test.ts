import { appendFileSync, copyFileSync, readFileSync, rmSync } from 'node:fs';
import { utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import Connection from 'libsql';
import { describe, expect, test } from 'vitest';

import { CHECKPOINT } from '../../gate-runtime/audit/format.js';
import { latestCheckpoints } from '../../gate-runtime/audit/history.js';
import { openChains } from '../../gate-runtime/audit/recovery.js';
import { readConfig } from '../../gate-runtime/process/config.js';
import { readCalls } from '../../src/authoring/learn/calls-file.js';
import {
  approveEnrolment,
  awaitingApproval,
} from '../../src/core/attestation/tpm/enrolment-file.js';
import { silentLog } from '../../src/core/errors/log.js';
import { keySet } from '../../src/core/identity/jws.js';
import { generateKey } from '../../src/core/identity/keys.js';
import { logIn, logOut } from '../../src/core/identity/oauth/login.js';
import { loginPath } from '../../src/core/identity/oauth/login-file.js';
import { listPins, pinKeys, unpinKey } from '../../src/core/identity/trusted-keys.js';
import { LEASE } from '../../src/core/lease/lease.js';
import { RECEIPT } from '../../src/core/receipt/receipt.js';
import { RegistryStore } from '../../src/core/registry/store.js';
import { attestWithKey } from '../../src/core/signing/attest.js';
import { checkSignature, MANIFEST_PREDICATE } from '../../src/core/signing/bundle.js';
import { Home } from '../../src/core/storage/home.js';
import { readOauthSettings } from '../../src/ui/flags/oauth.js';
import { auditLog } from '../support/audit.js';
import { scratch } from '../support/cli.js';
import { loopback } from '../support/loopback.js';
import { filesIn, sampleHome, vector, vectorJson, vectorText } from '../support/vectors.js';

/* What a newer acle wrote is refused in those words, and no byte of it changes. */

const NEWER = '{ "format": 2, "novelty": true }\n';
const key = await generateKey();

async function expectRefused(path: string, ...attempts: (() => unknown)[]) {
  const before = readFileSync(path);
  for (const attempt of attempts) {
    await expect(async () => attempt()).rejects.toThrow(/newer acle.*Upgrade acle/);
  }
  expect(readFileSync(path)).toEqual(before);
}

function saved(text: string, path = join(scratch(), 'file')) {
  writeFileSync(path, text);
  return path;
}

test('a record is not read, replaced or removed', async () => {
  const home = await Home.open(scratch());
  const [pin] = await pinKeys(home, 'issuer', [key]);
  await expectRefused(
    saved(NEWER, filesIn(home.root, 'trust')[0]),
    () => listPins(home),
    () => pinKeys(home, 'issuer', [key]),
    () => unpinKey(home, pin),
  );
});

test('a login is not replaced or removed, but a damaged one is', async () => {
  const [home, { url }] = [await Home.open(scratch()), await loopback(() => [404, {}])];
  const server = new URL('/mcp', url);
  await home.folder('logins');
  await expectRefused(
    saved(NEWER, loginPath(home, server)),
    () => logIn(home, { server, flow: 'device' }),
    () => logOut(home, server, silentLog),
  );
  saved('{', loginPath(home, server));
  await logOut(home, server, silentLog);
  expect(filesIn(home.root, 'logins')).toEqual([]);
});

test('an enrolment is not replaced by an approval', async () => {
  const home = await sampleHome();
  const [{ id }] = await awaitingApproval(home);
  const path = join(home.root, 'tpm', `${vectorJson('tpm/quote-1.json').id}.json`);
  await expectRefused(saved(NEWER.replace('2', '3'), path), () => approveEnrolment(home, id));
});

test('acle.yaml, for a gate and for an Issuer', async () => {
  const path = saved(vectorText('config/fleet-1.yaml').replace('format: 1', 'format: 2'));
  await expectRefused(
    path,
    () => readConfig(path),
    () => readOauthSettings(path),
  );
});

test('a file of calls', async () => {
  const path = saved(NEWER);
  await expectRefused(path, () => readCalls(path));
});

test('a database, whatever its journal', async () => {
  const path = join(scratch(), 'registry.db');
  copyFileSync(vector('manifest/registry.db'), path);
  const connection = new Connection(path);
  connection.exec('PRAGMA journal_mode = DELETE; PRAGMA user_version = 99');
  connection.close();
  await expectRefused(path, () => RegistryStore.open(path));
});

test.each([LEASE, RECEIPT, CHECKPOINT])('a token of the type $typ', (kind) => {
  const check = (format: number) => () => kind.verify(kind.sign({ format }, key), keySet(key));
  expect(check(2)).toThrow('was written by a newer acle. Upgrade acle.');
  expect(check(1)).toThrow("can't read");
});

test.each([
  ['urn:acle:manifest:v2', 'newer acle'],
  ['urn:acle:notice:v2', '--type'],
])('a bundle that attests %s says "%s"', async (predicateType, words) => {
  const bytes = Buffer.from('{}');
  const bundle = await attestWithKey(key)({ name: 'm.json', bytes, predicateType });
  const checked = checkSignature({ bytes, bundle, source: 'm.json' }, MANIFEST_PREDICATE, []);
  await expect(checked).rejects.toThrow(words);
});

test('a damaged home is not taken for a newer one', async () => {
  const root = scratch();
  saved('{}', join(root, 'home.json'));
  await expect(Home.open(root)).rejects.toThrow('home.json is damaged');
});

describe('an audit chain', () => {
  /** A chain of two files that ends in half a line, and whose writer is long gone. */
  async function crashed(format: number) {
    const log = await auditLog();
    const chain = await log.open({ segmentBytes: 1 });
    chain.append('launch', {});
    await chain.close();
    const [first, last] = await log.segments();
    await log.edit((lines) => lines.with(0, lines[0].replace('"format":1', `"format":${format}`)));
    appendFileSync(last, '{"seq":');
    writeFileSync(join(log.folder, 'open', chain.id), 'another-machine 1\n');
    utimesSync(join(log.folder, 'open', chain.id), 1, 1);
    return { ...log, id: chain.id, first, last };
  }

  test('is not shown, and does not verify', async () => {
    const log = await crashed(2);
    await expectRefused(log.first, log.rows, () => latestCheckpoints(log.folder));
    expect((await log.verify()).faults).toEqual([expect.stringContaining('newer acle')]);
  });

  test('is known by a checkpoint, once its first file is archived', async () => {
    const log = await crashed(1);
    rmSync(log.first);
    const jws = CHECKPOINT.sign({ format: 2 }, log.key);
    await expectRefused(saved(`${JSON.stringify({ jws })}\n`, log.last), log.rows);
  });

  test.each([
    [2, true],
    [1, false],
  ])('of format %i is left as it crashed: %s', async (format, isLeft) => {
    const log = await crashed(format);
    await (await log.open()).close();
    expect(readFileSync(log.last, 'utf8').endsWith('{"seq":')).toBe(isLeft);
    expect((await openChains(log.folder)).has(log.id)).toBe(isLeft);
  });
});
