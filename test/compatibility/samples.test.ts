import { copyFileSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';

import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { parse as parseYaml } from 'yaml';

import { latestCheckpoints, readAudit } from '../../gate-runtime/audit/history.js';
import { readWitnesses } from '../../gate-runtime/audit/witnesses.js';
import { readConfig } from '../../gate-runtime/process/config.js';
import { wrappedPaths } from '../../gate-runtime/sandbox/wrapped-configs.js';
import { added } from '../../src/authoring/add/entries.js';
import { readCalls } from '../../src/authoring/learn/calls-file.js';
import { entriesOf } from '../../src/authoring/wrap/configs.js';
import { readChoices } from '../../src/authoring/wrap/flows.js';
import { emptyRecord, needRecords, readRecord } from '../../src/authoring/wrap/need-record.js';
import { readWrapped, unwrapped } from '../../src/authoring/wrap/route.js';
import { idOf, manifestPathOf, originalOf, policyPathOf } from '../../src/authoring/wrap/store.js';
import { awaitingApproval, Enrolments } from '../../src/core/attestation/tpm/enrolment-file.js';
import { marksInMemory } from '../../src/core/flows/marks.js';
import { HostFlows } from '../../src/core/host/flows.js';
import { keySet } from '../../src/core/identity/jws.js';
import { homeKey, publishedKeys, toJwks } from '../../src/core/identity/keys.js';
import { readLogin } from '../../src/core/identity/oauth/login-file.js';
import { keysForRole, listPins } from '../../src/core/identity/trusted-keys.js';
import { LEASE } from '../../src/core/lease/lease.js';
import { loadManifest } from '../../src/core/manifest/load.js';
import { parseManifest } from '../../src/core/manifest/parse.js';
import {
  accepted,
  acceptedCopies,
  pulled,
  revocations,
  standings,
} from '../../src/core/manifest/reference.js';
import { trustedSigners } from '../../src/core/manifest/trust.js';
import { compileBoundary } from '../../src/core/policy/compile.js';
import { intersectBoundaries } from '../../src/core/policy/intersect.js';
import { loadPolicy } from '../../src/core/policy/load.js';
import { guardModes, recordsFiles, scanSettings } from '../../src/core/policy/settings.js';
import { verifyNested } from '../../src/core/receipt/receipt.js';
import { requirePointer } from '../../src/core/registry/entry.js';
import { RegistryStore } from '../../src/core/registry/store.js';
import { Home } from '../../src/core/storage/home.js';
import { verifyManifest, verifyReceipt } from '../../src/index.js';
import { readServers } from '../../src/services/registry/read-api.js';
import { readOauthSettings } from '../../src/ui/flags/oauth.js';
import { readLeaseFile } from '../../src/ui/lease-file.js';
import { auditLog } from '../support/audit.js';
import { scratch } from '../support/cli.js';
import { caller, callOf, outcome } from '../support/policy.js';
import {
  claimsOf,
  filesIn,
  sampleHome,
  vector,
  vectorJson,
  vectorText,
} from '../support/vectors.js';

/* Each sample goes through acle's reader, and must come out with all that a plain parser sees. */

// Long after every certificate and lease in the samples has expired.
vi.setSystemTime('2060-01-01');

const [home, older] = [await sampleHome(), await sampleHome('manifest/home')];
const text = (path: string) => readFileSync(path, 'utf8');
const jwks = vectorJson('desk/gate.jwks');

describe('a manifest', () => {
  test.each([
    ["with the home's key", 'desk/manifest.json', home],
    ["with a trusted author's key", 'manifest/fx.json', older],
    ['keyless, with every field', 'manifest/keyless.json', home],
  ])('signed %s', async (_, name, own) => {
    expect((await loadManifest(vector(name), own)).manifest).toEqual(vectorJson(name));
  });

  test('that was accepted, by its name', async () => {
    const { manifest } = await loadManifest('com.example/fx@2.0.0', home);
    expect(manifest).toEqual(vectorJson('manifest/keyless.json'));
  });
});

test.each([
  ['manifests/accepted', home, accepted.list.bind(accepted)],
  ['manifests/earlier', await sampleHome('add'), acceptedCopies],
  ['added', await sampleHome('add'), added.list.bind(added)],
  ['manifests/pulled', older, pulled.list.bind(pulled)],
  ['manifests/standing', older, standings.list.bind(standings)],
  ['manifests/revoked', older, revocations.list.bind(revocations)],
  ['trust/signers', older, trustedSigners],
  ['trust/signers', home, trustedSigners],
  ['trust/keys', home, listPins],
  ['trust/keys', await sampleHome('trusted-keys'), listPins],
  ['tpm/waiting', home, awaitingApproval],
])('the records in %s', async (folder, own, list) => {
  const stored = filesIn(own.root, folder).map((path) => JSON.parse(text(path)));
  expect(stored).toHaveLength(1);
  expect((await list(own)).map((record) => ({ format: 1, ...record }))).toEqual(stored);
});

test("a wrapped server's needs, and a manifest of format 2", async () => {
  const [own, name] = [await Home.open(scratch()), 'local.wrap/notes-8afca937'];
  await needRecords.put(own, name, emptyRecord('notes'));
  copyFileSync(vector('wrap/needs-1.json'), filesIn(own.root, 'wrap/needs')[0]!);
  expect({ format: 1, ...(await readRecord(own, name)) }).toEqual(vectorJson('wrap/needs-1.json'));
  const bytes = readFileSync(vector('wrap/manifest-2.json'));
  expect(await parseManifest(bytes, 'a')).toEqual(vectorJson('wrap/manifest-2.json'));
});

test("each role's key, and a retired one", async () => {
  const kept = filesIn(vector('desk/throwaway-home/keys')).filter((it) => !it.includes('retired'));
  expect(kept).toHaveLength(7);
  for (const path of kept) {
    const { privateKey } = await homeKey(home, basename(path, '.pem'));
    expect(privateKey.export({ type: 'pkcs8', format: 'pem' })).toBe(text(path));
  }
  const roles = ['gate', 'issuer', 'verifier'].map(async (it) => [
    it,
    await publishedKeys(home, it),
  ]);
  expect(toJwks(Object.fromEntries(await Promise.all(roles)))).toEqual(jwks);
});

test('a login and a TPM enrolment', async () => {
  expect(await readLogin(vector('login/login-1.json'))).toEqual(vectorJson('login/login-1.json'));
  const [enrolments, { id }] = [await Enrolments.open(home), vectorJson('tpm/quote-1.json')];
  copyFileSync(vector('tpm/enrolment-1.json'), join(enrolments.folder, `${id}.json`));
  expect(await enrolments.get(id)).toEqual(vectorJson('tpm/enrolment-1.json'));
});

test.each([
  ['call/lease-1.jws', 'call/gate.jwks'],
  ['desk/lease.jws', 'desk/gate.jwks'],
])('the lease %s', async (name, keys) => {
  const { jws, claims } = await readLeaseFile(vector(name));
  expect(claims).toEqual(claimsOf(vectorText(name)));
  const issuers = await keysForRole(vectorJson(keys), 'issuer', keys);
  expect(LEASE.verify(jws, keySet(...issuers))).toEqual(claims);
});

describe('a receipt', () => {
  test.each([
    ['call/receipt-1.json', { outcome: 'ok' }],
    ['desk/receipt-requests.json', { requests: { secrets: ['DESK_TOKEN'], sent: [{ count: 1 }] } }],
    ['desk/receipt-findings.json', { files: { read: ['/srv/desk/data/in.txt'] }, findings: [{}] }],
    ['desk/receipt-refused.json', { requests: { refused: [{ code: 'data_flow_violation' }] } }],
    ['desk/receipt-nested.json', { upstream: {} }],
  ])('in %s', async (name, notable) => {
    const receipt = await verifyReceipt(vectorText(name), vectorJson(join(name, '../gate.jwks')));
    expect(receipt).toEqual(claimsOf(vectorJson(name).receipt));
    expect(receipt).toMatchObject(notable);
  });

  test('inside another', async () => {
    const outer = await verifyReceipt(vectorText('desk/receipt-nested.json'), jwks);
    const hops = await verifyNested(outer, () => publishedKeys(home, 'gate'));
    expect(hops).toEqual([{ key: 'pinned', receipt: claimsOf(outer.upstream.receipt) }]);
  });
});

describe("a Host's and a provider's policy", async () => {
  const signed = await loadManifest(vector('desk/manifest.json'), home);
  const [host, provider] = await Promise.all(
    ['host', 'provider'].map((it) =>
      loadPolicy(vector(`desk/${it}-policy.yaml`), it, signed.manifest),
    ),
  );
  const lease = claimsOf(vectorText('desk/lease.jws'));
  const boundary = (policy, tool: string, args: object) =>
    compileBoundary(policy, signed.manifest, callOf(tool, { steps: [], ...args }, caller('local')));

  test('are read whole, and keep the digests that a lease names', () => {
    for (const { owner, document, ref } of [host, provider]) {
      expect(document).toEqual(parseYaml(vectorText(`desk/${owner}-policy.yaml`)));
      expect(ref).toEqual(lease.policies[owner]);
    }
  });

  test('give a call the terms that its lease has', () => {
    const [asked, given] = [host, provider].map((it) =>
      boundary(it, 'comment', vectorJson('desk/args.json')),
    );
    // How a rule is cited is wording, which may change.
    const terms = (value: object) =>
      JSON.parse(
        JSON.stringify(value, (key, it) => (['rule', 'why'].includes(key) ? undefined : it)),
      );
    expect(terms(intersectBoundaries(asked, given))).toMatchObject(terms(lease.boundary));
  });

  test('refuse oversharing, and a wider reach after reading', async () => {
    const text = `ghp_${'a1B2c3'.repeat(6)}`;
    expect(await outcome(() => boundary(host, 'lookup', { text }))).toBe('data_flow_violation');
    expect(await outcome(() => boundary(provider, 'lookup', { more: 1 }))).toBe('out_of_bounds');
    expect(await outcome(() => boundary(provider, 'quiet', { more: 1, text }))).toBe('ok');

    const terms = { signed, policy: host, caveats: [] };
    const flows = new HostFlows(marksInMemory(), () => terms, Date.now, {});
    const reach = (endpoint: string) =>
      outcome(() => flows.begin({ tool: 'comment', downstream: [endpoint] }, {}, caller('local')));
    const args = { issue: 17 };
    await (await flows.begin(boundary(host, 'lookup', args), args, caller('local'))).mark();
    expect(await reach('stats.test:443')).toBe('ok');
    expect(await reach('other.test:443')).toBe('data_flow_violation');
  });

  test('set the guards by tool and risk', () => {
    const guards = (tool: string, risk: string) => ({
      ...guardModes(provider, tool, risk),
      ...scanSettings(provider, tool, risk),
      files: recordsFiles(provider, tool, risk),
    });
    expect(guards('comment', 'high')).toEqual({
      ...{ discovery: 'enforce', egress: 'enforce', output: 'enforce' },
      ...{ action: 'withhold', waived: ['credential.jwt'], files: true },
    });
    expect(guards('quiet', 'low')).toEqual({
      ...{ discovery: 'observe', egress: 'observe', output: 'observe' },
      ...{ action: 'redact', waived: [], files: false },
    });
  });
});

describe('acle.yaml', () => {
  const written = (name: string) => ({ ...parseYaml(vectorText(name)), format: undefined });

  test('of a fleet', async () => {
    const [path, settings] = [vector('config/fleet-1.yaml'), written('config/fleet-1.yaml')];
    // A server gets these as text.
    Object.assign(settings.servers.fx, { command: ['fx-server', '--port', '3000', 'true'] });
    Object.assign(settings.servers.fx.env, { RETRIES: '3' });
    expect(await readConfig(path)).toEqual(settings);
    expect(await readOauthSettings(path)).toEqual(settings.oauth);
  });

  test('of one server, with paths that start at its folder', async () => {
    expect(await readConfig(vector('config/single-1.yaml'))).toEqual({
      ...written('config/single-1.yaml'),
      cwd: vector('config'),
      manifest: vector('config/manifest.json'),
      policy: vector('config/provider-policy.yaml'),
      hostPolicy: vector('config/host-policy.yaml'),
      vars: { data: vector('config/data') },
      written: written('config/single-1.yaml').vars,
      secretFiles: { DESK_TOKEN: vector('secrets/desk-token.txt') },
    });
  });
});

test.each(['calls/list-1.json', 'calls/lines-1.jsonl'])('the calls in %s', async (name) => {
  expect(await readCalls(vector(name))).toEqual([
    { name: 'lookup', arguments: { issue: 17, text: 'Café' } },
    { name: 'quiet', arguments: {} },
  ]);
});

describe('an audit log with a crash and a rotated key', async () => {
  const log = await auditLog(home.root);

  test('verifies against the checkpoints and the receipt that were kept', async () => {
    const keys = keySet(...(await publishedKeys(home, 'gate')));
    const witnesses = [
      ...(await readWitnesses(vector('desk/checkpoints.txt'), 'checkpoint', keys)),
      ...(await readWitnesses(vector('desk/receipt-requests.json'), 'receipt', keys)),
    ];
    expect(witnesses).toHaveLength(5);
    expect(await log.verify({ keys, witnesses })).toMatchObject({
      // The crashed chain's last entry has neither a checkpoint nor a MAC.
      ...{ chains: 4, entries: 50, unsigned: 1, unknown: 1, faults: [] },
      notes: [expect.stringContaining('.0001.jsonl.torn'), expect.any(String)],
    });
    const kept = vectorText('desk/checkpoints.txt').trim().split('\n');
    expect(await latestCheckpoints(log.folder)).toEqual(kept);
  });

  test('gives every entry, and how each call ended', async () => {
    const files = filesIn(log.folder).filter((path) => path.endsWith('.jsonl'));
    const lines = files.flatMap((path) => text(path).trim().split('\n'));
    const entries = [];
    for await (const entry of readAudit(home)) entries.push(entry);
    expect(entries).toMatchObject(lines.map((line) => JSON.parse(line)));
    const calls = await log.rows({ event: 'call' });
    expect(calls.map(({ tool, outcome }) => `${tool} ${outcome}`)).toEqual([
      ...['lookup ok', 'comment ok', 'lookup ok', 'comment data_flow_violation'],
      ...['lookup ok', 'lookup ok', 'bulk unknown'],
    ]);
  });
});

test("wrap's choices about flows", async () => {
  const own = await sampleHome('flows/home');
  const { format, ...stored } = JSON.parse(text(filesIn(own.root, 'wrap/flows')[0]));
  expect([format, await readChoices(own)]).toEqual([1, stored]);
  const { manifest } = await loadManifest(vector('desk/manifest.json'), home);
  const { document } = await loadPolicy(join(own.root, 'wrap/flows.yaml'), 'host', manifest);
  expect(document.flows).toMatchObject([{ else: 'ask', except: 'reads' }]);
});

test("a wrapped client's entry, with its backup, manifest and policy", async () => {
  const [config, wrapped] = [
    { path: '/srv/user/.cursor/mcp.json' },
    vectorText('desk/wrapped-mcp.json'),
  ];
  const backup = text(filesIn(home.root, 'wrap/backups')[0]);
  expect(await wrappedPaths(home)).toEqual([config.path]);
  expect(await originalOf(config, wrapped, home)).toBe(backup);

  const [entry] = entriesOf(config, wrapped);
  expect(unwrapped(entry.fields)).toEqual(JSON.parse(backup).mcpServers.notes);
  const { route, isEdited } = readWrapped(entry.fields);
  expect({ ...route, isEdited }).toMatchObject({
    ...{ home: '/srv/home', expand: ['LOG_LEVEL'], vars: ['arg2=/srv/desk/data'] },
    isEdited: false,
  });

  const paths = [manifestPathOf(idOf(entry), home), policyPathOf('observe', home)];
  const moved = [route.manifest, route.policy].map((it) => it.replace(route.home, home.root));
  expect(paths).toEqual(moved);
  const { manifest } = await loadManifest(paths[0], home);
  expect(manifest).toEqual(JSON.parse(text(paths[0])));
  const policy = await loadPolicy(paths[1], 'provider', manifest);
  expect(guardModes(policy, 'lookup', 'high').egress).toBe('observe');
});

test("a registry's database", async () => {
  const path = join(scratch(), 'registry.db');
  copyFileSync(vector('manifest/registry.db'), path);
  const store = await RegistryStore.open(path);
  onTestFinished(() => store.close());
  const list = (query: string) => readServers(store, [], new URLSearchParams(query)).servers;

  const [active, revoked, ...others] = list('include_deleted=true');
  expect([active.server.version, revoked.server.version, others]).toEqual(['1.0.0', '1.1.0', []]);
  expect(Object.values(revoked._meta)).toMatchObject([
    { status: 'deleted', statusMessage: 'Leaks its key.', isLatest: false },
    vectorJson('manifest/notice.json'),
  ]);
  for (const query of ['search=exchange', 'search=fx&version=latest']) {
    expect(list(query)).toEqual([active]);
  }
  const [{ publicKey: key }] = await trustedSigners(older);
  for (const entry of [active, revoked]) {
    const { digest, size } = requirePointer(entry);
    const { manifest, bundle } = store.files(digest);
    const [bytes, signature] = [manifest, bundle].map((it) => Buffer.from(it, 'base64'));
    expect(bytes).toHaveLength(size);
    expect(await verifyManifest(bytes, `${signature}`, { key })).toMatchObject({ digest });
  }
});
